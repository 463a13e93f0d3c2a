package federation

import (
	"crypto/ed25519"
	"encoding/base64"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/proto"
)

const codePrefix = "kata1_"

// joinCode is all that a spoke needs to find its hub, trust it, and be let in: once or, with a machine code,
// as often as the hub allows. The hub keeps only the public half of Seed.
type joinCode struct {
	Hub         proto.HubAddress       `json:"hub"`
	Enrollment  proto.UID              `json:"enrollment"`
	Project     proto.UID              `json:"project"`
	ProjectName string                 `json:"name"`
	Terms       proto.Terms            `json:"terms"`
	Adopt       bool                   `json:"adopt,omitzero"`
	ForMachines bool                   `json:"machines,omitzero"`
	Seed        [ed25519.SeedSize]byte `json:"seed"`
}

func (c *joinCode) key() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(c.Seed[:]) }

// proof shows that the holder of the code wants this spoke enrolled, without
// showing the code to whoever carries the message.
func (c *joinCode) proof(spoke proto.PublicKey) []byte {
	return forInvite.sign(c.key(), c.Enrollment[:], spoke[:])
}

// enrollment returns the hub's record of the code.
func (c *joinCode) enrollment() proto.Enrollment {
	return proto.Enrollment{
		UID: c.Enrollment, ProjectUID: c.Project, Terms: c.Terms, Hub: c.Hub,
		InviteKey: public(c.key()), Adopt: c.Adopt,
	}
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
		why := "it has been cut short or changed"
		if !ok {
			why = "one starts with " + codePrefix
		}
		return nil, proto.Errorf(proto.CodeValidation, "code: this is not a whole join code; %s", why).
			WithHint("copy all of what `kata machine invite` or `kata federation invite` printed on the hub; " +
				"a cluster's code is for `kata cluster join`")
	}
	return &code, nil
}

// CodeInfo is what a join code says of itself. None of it is secret.
type CodeInfo struct {
	ID, Project proto.UID
	ProjectName string
	// ForMachines says that it is from `kata machine invite`, and so not made for one spoke.
	ForMachines bool
}

// DescribeCode reads a join code, without asking its hub.
func DescribeCode(text string) (CodeInfo, error) {
	code, err := parseCode(text)
	if err != nil {
		return CodeInfo{}, err
	}
	return CodeInfo{code.Enrollment, code.Project, code.ProjectName, code.ForMachines}, nil
}
