package textio

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/katacron/katacron/proto"
)

// TOML is a config file. Its errors name a line and a key, and quote no text, which may be a secret.
type TOML struct {
	Values map[string]any

	path string
	text []byte
	// offsets says where each key first stands. Keys are spelled as in mail[0].port.
	offsets map[string]int
}

// ParseTOML reads a file's text. The path goes into errors.
func ParseTOML(path string, text []byte) (*TOML, error) {
	t := &TOML{path: path, text: text, offsets: map[string]int{}}
	if err := toml.Unmarshal(text, &t.Values); err != nil {
		return nil, t.malformed(err)
	}
	t.findKeys()
	return t, nil
}

var keyOfLine = regexp.MustCompile(`^\s*([\w.-]{1,200})\s*=\s*(.?)`)

func (t *TOML) malformed(err error) error {
	cause, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "toml: "), ": strconv.")
	at, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return proto.Errorf(proto.CodeValidation, "%s: malformed TOML: %s", t.path, cause)
	}
	line, _ := at.Position()
	key, hint := "", "each setting is written once, as key = value, with text in double quotes"
	lines := bytes.SplitN(t.text, []byte("\n"), line+1)
	if found := keyOfLine.FindSubmatch(lines[min(line, len(lines))-1]); found != nil {
		key = string(found[1]) + ": "
		if string(found[2]) == `"` && strings.Contains(cause, "escape") {
			hint = "put text that has a backslash in single quotes"
		}
	}
	return proto.Errorf(proto.CodeValidation, "%s, line %d: %smalformed TOML: %s", t.path, line, key, cause).
		WithHint("%s", cmp.Or(NoBreakSpaceHint(t.text), hint))
}

func joinKey(table, name string) string {
	if table == "" {
		return name
	}
	return table + "." + name
}

func itemKey(list string, i int) string { return fmt.Sprintf("%s[%d]", list, i) }

// findKeys fills in the offsets, which the decoder does not keep.
func (t *TOML) findKeys() {
	var parser unstable.Parser
	parser.Reset(t.text)
	table, items := "", map[string]int{}
	for parser.NextExpression() {
		node := parser.Expression()
		if node.Kind == unstable.KeyValue {
			t.findKeysIn(node, table)
			continue
		}
		table = ""
		for parts := node.Key(); parts.Next(); {
			table = t.note(joinKey(table, string(parts.Node().Data)), parts.Node())
			if parts.IsLast() && node.Kind == unstable.ArrayTable {
				items[table]++
			}
			if items[table] > 0 {
				table = t.note(itemKey(table, items[table]-1), parts.Node())
			}
		}
	}
}

func (t *TOML) findKeysIn(node *unstable.Node, key string) {
	switch children := node.Children(); node.Kind {
	case unstable.KeyValue:
		for parts := node.Key(); parts.Next(); {
			key = t.note(joinKey(key, string(parts.Node().Data)), parts.Node())
		}
		t.findKeysIn(node.Value(), key)
	case unstable.InlineTable:
		for children.Next() {
			t.findKeysIn(children.Node(), key)
		}
	case unstable.Array:
		for i := 0; children.Next(); i++ {
			t.findKeysIn(children.Node(), itemKey(key, i))
		}
	default:
		// A plain value has no keys.
	}
}

func (t *TOML) note(key string, node *unstable.Node) string {
	if _, known := t.offsets[key]; !known {
		t.offsets[key] = int(node.Raw.Offset)
	}
	return key
}

// Line returns the line of a key or, if it is missing, of the nearest table around it. It is 0 if there is none.
func (t *TOML) Line(key string) int {
	for ; key != ""; key = key[:max(strings.LastIndexAny(key, ".["), 0)] {
		if offset, ok := t.offsets[key]; ok {
			return 1 + bytes.Count(t.text[:offset], []byte("\n"))
		}
	}
	return 0
}

func (t *TOML) place(key string) string {
	if line := t.Line(key); line > 0 {
		return fmt.Sprintf("%s, line %d", t.path, line)
	}
	return t.path
}

// Errorf returns an error that starts with the place of a key.
func (t *TOML) Errorf(key, format string, args ...any) *proto.Error {
	return proto.Errorf(proto.CodeValidation, "%s: %s", t.place(key), fmt.Sprintf(format, args...))
}

// Blame adds the place to an error whose message starts with a key, or with a table and then a key within it.
// It leaves alone a nil error, and the errors of a config that came from no file.
func (t *TOML) Blame(err error) error {
	if t == nil || err == nil {
		return err
	}
	e := *proto.AsError(err)
	table, rest, _ := strings.Cut(e.Message, ": ")
	key, _, _ := strings.Cut(rest, " ")
	e.Message = t.place(joinKey(table, strings.TrimSuffix(key, ":"))) + ": " + e.Message
	return &e
}
