package channeltest

import (
	"cmp"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

const signingSecret = "whsec_c3RhbmQtaW4gc3RhbmQtaW4gc3RhbmQtaW4h" //nolint:gosec // only the stand-in takes it

// checkStandard verifies the signature with the specification's own library.
func checkStandard(p *Post) error {
	verifier, err := standardwebhooks.NewWebhook(signingSecret)
	if err != nil {
		return err
	}
	var body struct {
		Text string `json:"text"`
	}
	err = cmp.Or(verifier.Verify(p.Body, p.Header), p.decode(&body))
	p.Text = body.Text
	return err
}
