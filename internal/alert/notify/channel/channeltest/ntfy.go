package channeltest

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"unicode/utf8"
)

var ntfyPriorities = []string{"", "1", "2", "3", "4", "5", "min", "low", "default", "high", "max", "urgent"}

// checkNtfy follows the source of a server without attachments, which is how one starts out.
func checkNtfy(p *Post) error {
	if len(p.Body) >= 4096 || !utf8.Valid(p.Body) {
		return errors.New("the body would be an attachment, and those are not allowed")
	}
	if !slices.Contains(ntfyPriorities, p.ntfyParameter("x-priority", "priority", "prio", "p")) {
		return errors.New("the priority is not valid")
	}
	p.Text = p.ntfyParameter("x-title", "title", "t") + "\n" + cmp.Or(string(p.Body), "triggered")
	isMarkdown := strings.HasPrefix(p.Header.Get("Content-Type"), "text/markdown")
	if isMarkdown || p.ntfyParameter("x-markdown", "markdown", "md") != "" {
		p.Markup = string(p.Body)
	}
	return nil
}

// ntfyParameter looks among the headers first, and then in the query.
func (p *Post) ntfyParameter(names ...string) (value string) {
	for _, get := range []func(string) string{p.Header.Get, p.Query.Get} {
		for _, name := range names {
			value = cmp.Or(value, get(name))
		}
	}
	return value
}
