package channel

import (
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

func (c *Channel) setUpWebhook(config Webhook, dir string) error {
	e, err := newEndpoint(config, dir, true)
	c.service, c.PerRecipient = webhook{e, standardPost}, true
	return err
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
