package channel

import (
	"cmp"
	"errors"
	"net/url"
	"strings"
)

const (
	// ntfy takes a body that reaches its limit of 4,096 bytes for a file to attach.
	maxNtfyBytes      = 4095
	maxNtfyTitleBytes = 1024
)

func (c *Channel) setUpNtfy(config Webhook, dir string) error {
	e, err := newEndpoint(config, dir, false)
	if err != nil {
		return err
	}
	e.url.Path, e.url.RawPath = strings.TrimRight(e.url.Path, "/"), ""
	if e.url.Path == "" {
		return errors.New("url must end with the ntfy topic")
	}
	c.service = webhook{e, ntfyPost}
	return nil
}

func ntfyPost(m *Message) (post, error) {
	w := wordingOf(m)
	return post{
		contentType: "text/plain; charset=utf-8",
		// ntfy would show "triggered" for an empty body.
		body: []byte(cmp.Or(w.render(wording.body, maxNtfyBytes, utf8Bytes), w.subject)),
		// A query carries any Unicode, which a header does not. These are the short names of title, tags and
		// priority. ntfy looks at them last, so a user's own header or parameter wins under any of its names.
		query: url.Values{
			"t":  {cut(w.headline(), maxNtfyTitleBytes, utf8Bytes)},
			"ta": {w.ntfyTag},
			"p":  {w.ntfyPriority},
		},
	}, nil
}
