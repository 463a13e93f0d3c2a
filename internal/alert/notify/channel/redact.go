package channel

import (
	"encoding/base64"
	"errors"
	"net/url"
	"regexp"
	"strings"
)

const (
	maxQuoteCharacters = 200
	// A secret shorter than this is blanked only as a whole word, or a header such as "Priority: 5" would
	// make every error code unreadable.
	shortSecretBytes = 4
	// anyEscape matches one character as a URL, JSON or HTML escapes it.
	anyEscape = `(?:%[0-9a-f]{2})+|(?:\\u[0-9a-f]{4})+|&#?\w+;|\+`
)

// redactor makes what a service has said safe to show. Services echo paths and headers, often escaped.
type redactor struct{ secrets *regexp.Regexp }

func newRedactor(secrets []string) (*redactor, error) {
	var patterns []string
	for _, secret := range secrets {
		if secret = oneLine(secret); strings.Trim(secret, "/") != "" {
			patterns = append(patterns, secretPattern(secret))
		}
	}
	if len(patterns) == 0 {
		return &redactor{}, nil
	}
	compiled, err := regexp.Compile("(?i)" + strings.Join(patterns, "|"))
	if err != nil {
		return nil, errors.New("a value is too long") // err would quote the secrets
	}
	compiled.Longest()
	return &redactor{compiled}, nil
}

func secretPattern(secret string) string {
	var pattern strings.Builder
	for _, r := range secret {
		if isAlphanumeric(r) {
			pattern.WriteRune(r)
		} else {
			pattern.WriteString(`(?:\\?` + regexp.QuoteMeta(string(r)) + "|" + anyEscape + ")")
		}
	}
	isWord := !strings.ContainsFunc(secret, func(r rune) bool { return !isAlphanumeric(r) })
	if isWord && len(secret) < shortSecretBytes {
		return `\b` + pattern.String() + `\b`
	}
	return pattern.String()
}

func isAlphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}

// quote returns the start of a text, on one line and without the secrets. It cuts last, so that no
// half of a secret is left.
func (r *redactor) quote(text string) string {
	text = oneLine(text)
	if r.secrets != nil {
		text = r.secrets.ReplaceAllLiteralString(text, "***")
	}
	return cut(text, maxQuoteCharacters, characters)
}

// urlSecrets returns every part of a URL but its scheme and host, whole and in pieces.
func urlSecrets(u *url.URL) []string {
	secrets := append(strings.Split(u.Path, "/"), u.Path, u.RawQuery)
	for pair := range strings.SplitSeq(u.RawQuery, "&") {
		value := pair[strings.Index(pair, "=")+1:]
		decoded, _ := url.QueryUnescape(value) // a malformed value can only be echoed as it is
		secrets = append(secrets, value, decoded)
	}
	if u.User != nil {
		password, _ := u.User.Password()
		secrets = append(secrets, u.User.Username(), password, inBase64(u.User.Username()+":"+password))
	}
	return secrets
}

func inBase64(text string) string { return base64.RawStdEncoding.EncodeToString([]byte(text)) }
