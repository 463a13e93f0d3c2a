package federation

import (
	"crypto/ed25519"
	"encoding/base64"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/proto"
)

const codePrefix = "kata1_"

// joinCode is all that a spoke needs to find its hub, trust it, and be let in
// once. The hub keeps only the public half of Seed.
type joinCode struct {
	Hub         proto.HubAddress       `json:"hub"`
	Enrollment  proto.UID              `json:"enrollment"`
	Project     proto.UID              `json:"project"`
	ProjectName string                 `json:"name"`
	Terms       proto.Terms            `json:"terms"`
	Adopt       bool                   `json:"adopt,omitzero"`
	Seed        [ed25519.SeedSize]byte `json:"seed"`
}

func (c *joinCode) key() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(c.Seed[:]) }

// proof shows that the holder of the code wants this spoke enrolled, without
// showing the code to whoever carries the message.
func (c *joinCode) proof(spoke proto.PublicKey) []byte {
	return forInvite.sign(c.key(), c.Enrollment[:], spoke[:])
}

func (c *joinCode) complete() bool {
	hasHub := c.Hub.URL != "" && !c.Hub.Instance.IsZero() && c.Hub.Key != proto.PublicKey{}
	return hasHub && !c.Enrollment.IsZero() && !c.Project.IsZero()
}

func (c *joinCode) encode() (string, error) {
	data, err := json.Marshal(c)
	return codePrefix + base64.RawURLEncoding.EncodeToString(data), err
}

// parseCode ignores white space, which mail and terminals wrap a long line
// with. Its error never shows the text, which may be a live secret.
func parseCode(text string) (*joinCode, error) {
	encoded, ok := strings.CutPrefix(strings.Join(strings.Fields(text), ""), codePrefix)
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	var code joinCode
	if !ok || err != nil || json.Unmarshal(data, &code) != nil || !code.complete() {
		return nil, proto.Errorf(proto.CodeValidation,
			"code: this is not a whole join code; one starts with %s", codePrefix).
			WithHint("copy all of what `kata federation invite` printed on the hub")
	}
	return &code, nil
}
