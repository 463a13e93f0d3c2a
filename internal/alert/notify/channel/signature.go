package channel

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/katacron/katacron/proto"
)

const (
	secretPrefix             = "whsec_"
	minKeyBytes, maxKeyBytes = 24, 64
)

// signingKey signs posts as Standard Webhooks specifies.
type signingKey []byte

func parseSigningKey(secret string) (signingKey, error) {
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(strings.TrimSpace(secret), secretPrefix))
	if err != nil || len(key) < minKeyBytes || len(key) > maxKeyBytes {
		return nil, proto.Errorf(proto.CodeValidation,
			"needs either secret or secret_file, with %s and %d to %d bytes in base64",
			secretPrefix, minKeyBytes, maxKeyBytes).
			WithHint(`make one with: echo "%s$(head -c 32 /dev/urandom | base64)"`, secretPrefix)
	}
	return key, nil
}

func (k signingKey) sign(header http.Header, id string, body []byte) {
	// The timestamp is from the machine's clock and not the daemon's, since the receiver compares it with its own.
	now := time.Now().Unix()
	mac := hmac.New(sha256.New, k)
	_, _ = fmt.Fprintf(mac, "%s.%d.%s", id, now, body) // writing to a hash cannot fail
	header.Set("Webhook-Id", id)
	header.Set("Webhook-Timestamp", strconv.FormatInt(now, 10))
	header.Set("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
}
