package channel

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"
)

// webhook is a service that takes each message as one post, and needs nothing remembered.
type webhook struct {
	*endpoint
	format func(*Message) (post, error)
}

func (w webhook) send(ctx context.Context, m *Message) (string, error) {
	p, err := w.format(m)
	if err != nil {
		return "", errorf(Refused, "cannot word the message: %s", w.secrets.quote(err.Error()))
	}
	return w.post(ctx, m.ID, p)
}

// plainFormats are those that need nothing from the config but the endpoint.
var plainFormats = map[string]func(*Message) (post, error){
	"slack":      slackPost,
	"discord":    discordPost,
	"teams":      teamsPost,
	"googlechat": googleChatPost,
	"mattermost": mattermostPost,
}

func (c *Channel) setUpWebhook(config Webhook, dir string) error {
	format := cmp.Or(keyword(config.Format), "standard")
	switch {
	case config.Template != "" && format != "standard":
		return errors.New("needs either format or template, not both")
	case (config.RoutingKey != "" || config.RoutingKeyFile != "") && format != "pagerduty":
		return errors.New(`a routing key is only for format = "pagerduty"`)
	case config.Template != "":
		return c.setUpTemplate(config, dir)
	case format == "standard":
		e, err := newEndpoint(config, dir, true)
		c.service, c.PerRecipient = webhook{e, standardPost}, true
		return err
	case format == "ntfy":
		return c.setUpNtfy(config, dir)
	case format == "alertmanager":
		return c.setUpAlertmanager(config, dir)
	case format == "pagerduty":
		return c.setUpPagerDuty(config, dir)
	case plainFormats[format] != nil:
		e, err := newEndpoint(config, dir, false)
		c.service = webhook{e, plainFormats[format]}
		return err
	default:
		return errors.New(
			"format must be standard, slack, discord, teams, googlechat, mattermost, ntfy, alertmanager or pagerduty")
	}
}

// newEndpoint checks what all formats have in common. The further secrets are those in the format's bodies.
func newEndpoint(config Webhook, dir string, mustSign bool, further ...string) (*endpoint, error) {
	u, err := url.Parse(strings.TrimSpace(config.URL))
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("url must start with http:// or https://")
	}
	e := &endpoint{url: u, client: newHTTPClient()}
	if e.headers, err = parseHeaders(config.Headers); err != nil {
		return nil, err
	}
	secret, err := readSecret("secret", config.Secret, config.SecretFile, dir)
	if err != nil {
		return nil, err
	}
	if secret != "" || mustSign {
		if e.key, err = parseSigningKey(secret); err != nil {
			return nil, err
		}
	}
	signing := []string{inBase64(string(e.key))}
	e.secrets, err = newRedactor(slices.Concat(urlSecrets(u), headerSecrets(e.headers), signing, further))
	return e, err
}
