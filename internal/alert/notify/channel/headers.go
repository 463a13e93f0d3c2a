package channel

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var (
	headerName = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")
	// reservedHeaders are set by the transport or by the signature.
	reservedHeaders = []string{
		"Connection", "Content-Length", "Trailer", "Transfer-Encoding", "Upgrade",
		"Webhook-Id", "Webhook-Signature", "Webhook-Timestamp",
	}
)

func parseHeaders(typed map[string]string) (http.Header, error) {
	headers := http.Header{}
	for _, key := range slices.Sorted(maps.Keys(typed)) {
		name, value := http.CanonicalHeaderKey(strings.TrimSpace(key)), strings.TrimSpace(typed[key])
		switch {
		case !headerName.MatchString(name):
			// The name is not shown, because a whole header with its secret may have been typed there.
			return nil, errors.New("headers: a name may hold only letters, digits and marks such as - and _")
		case slices.Contains(reservedHeaders, name):
			return nil, fmt.Errorf("headers: %s cannot be set", name)
		case headers[name] != nil:
			return nil, fmt.Errorf("headers: %s is given twice", name)
		case strings.ContainsFunc(value, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }):
			return nil, fmt.Errorf("headers: the value of %s must be one line without control characters", name)
		}
		headers.Set(name, value)
	}
	return headers, nil
}

// headerSecrets returns the values, and each word in them, such as the token after "Bearer".
func headerSecrets(headers http.Header) (secrets []string) {
	for name := range headers {
		if name != "Content-Type" {
			value := headers.Get(name)
			words := strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(" \t,;=\"", r) })
			secrets = append(append(secrets, value), words...)
		}
	}
	return secrets
}
