package channel

import (
	"cmp"
	"errors"
	"fmt"
	"mime"
	"net/url"
	"regexp"
	"strings"
	"text/template"
	"text/template/parse"

	"github.com/go-json-experiment/json/jsontext"
)

const maxTemplateBytes = 1 << 20

// tokenLike matches what may be a secret in a template, since some services want theirs in the body.
var tokenLike = regexp.MustCompile(`[\w-]{20,}`)

// bodyTemplate makes a body of the user's own design.
type bodyTemplate struct {
	template *template.Template
	isJSON   bool
}

// The results of the functions json and urlquery have types of their own, so that they are not escaped twice.
type (
	jsonEncoded string
	urlEncoded  string
)

func (c *Channel) setUpTemplate(config Webhook, dir string) error {
	e, err := newEndpoint(config, dir, false, tokenLike.FindAllString(config.Template, -1)...)
	if err != nil {
		return err
	}
	t, err := parseBodyTemplate(config.Template, cmp.Or(e.headers.Get("Content-Type"), jsonType))
	if err != nil {
		return errors.New(e.secrets.quote(err.Error()))
	}
	for _, sample := range templateSamples() {
		if _, err := t.post(&sample.message); err != nil {
			return fmt.Errorf("the template fails on %s: %s", sample.name, e.secrets.quote(err.Error()))
		}
	}
	c.service = webhook{e, t.post}
	return nil
}

func parseBodyTemplate(source, contentType string) (*bodyTemplate, error) {
	mediaType, _, err := mime.ParseMediaType(contentType)
	if err != nil {
		return nil, errors.New("headers: Content-Type must be a media type such as text/plain")
	}
	t := &bodyTemplate{isJSON: strings.HasSuffix(mediaType, "/json") || strings.HasSuffix(mediaType, "+json")}
	escape := func(value any) (string, error) { return fmt.Sprint(value), nil }
	switch {
	case t.isJSON:
		escape = escapeForJSON
	case mediaType == "application/x-www-form-urlencoded":
		escape = escapeForForm
	case strings.HasSuffix(mediaType, "/xml") || strings.HasSuffix(mediaType, "+xml") || mediaType == "text/html":
		escape = func(value any) (string, error) { return template.HTMLEscaper(value), nil }
	}
	t.template, err = template.New("body").Funcs(template.FuncMap{
		"json": func(value any) (jsonEncoded, error) {
			encoded, err := encodeJSON(value)
			return jsonEncoded(encoded), err
		},
		"urlquery": func(values ...any) urlEncoded { return urlEncoded(template.URLQueryEscaper(values...)) },
		"cut":      func(limit int, text string) string { return cut(text, limit, characters) },
		"join":     func(separator string, names []string) string { return strings.Join(names, separator) },
		"escape":   escape,
	}).Parse(source)
	if err != nil {
		return nil, err
	}
	for _, defined := range t.template.Templates() {
		escapeActions(defined.Root)
	}
	return t, nil
}

// escapeActions pipes every value that a template prints through the function escape.
func escapeActions(list *parse.ListNode) {
	if list == nil {
		return
	}
	for _, node := range list.Nodes {
		var branch parse.BranchNode
		switch n := node.(type) {
		case *parse.ActionNode:
			if len(n.Pipe.Decl) == 0 {
				escape := &parse.CommandNode{
					NodeType: parse.NodeCommand, Pos: n.Pos, Args: []parse.Node{parse.NewIdentifier("escape")},
				}
				n.Pipe.Cmds = append(n.Pipe.Cmds, escape)
			}
		case *parse.IfNode:
			branch = n.BranchNode
		case *parse.RangeNode:
			branch = n.BranchNode
		case *parse.WithNode:
			branch = n.BranchNode
		}
		escapeActions(branch.List)
		escapeActions(branch.ElseList)
	}
}

// escapeForJSON returns a value as it is written between the quotes of a JSON string.
func escapeForJSON(value any) (string, error) {
	if encoded, ok := value.(jsonEncoded); ok {
		return string(encoded), nil
	}
	quoted, err := encodeJSON(fmt.Sprint(value))
	if err != nil {
		return "", err
	}
	return string(quoted[1 : len(quoted)-1]), nil
}

func escapeForForm(value any) (string, error) {
	if encoded, ok := value.(urlEncoded); ok {
		return string(encoded), nil
	}
	return url.QueryEscape(fmt.Sprint(value)), nil
}

func (t *bodyTemplate) post(m *Message) (post, error) {
	var body boundedBody
	if err := t.template.Execute(&body, templateFieldsOf(m)); err != nil {
		return post{}, err
	}
	if t.isJSON && !jsontext.Value(body).IsValid() {
		return post{}, errors.New("the body is not valid JSON, and headers sets no other Content-Type")
	}
	return post{contentType: jsonType, body: body}, nil
}

type boundedBody []byte

func (b *boundedBody) Write(more []byte) (int, error) {
	if len(*b)+len(more) > maxTemplateBytes {
		return 0, fmt.Errorf("the body is larger than the limit of %d bytes", maxTemplateBytes)
	}
	*b = append(*b, more...)
	return len(more), nil
}
