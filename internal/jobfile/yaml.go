package jobfile

import (
	"bytes"
	"errors"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"github.com/katacron/katacron/proto"
)

const (
	// maxDepth leaves room for the deepest input that a definition may hold.
	maxDepth = 100
	// Aliases may grow a file to maxGrowth times its size, within these bounds.
	maxGrowth        = 100
	minExpandedBytes = 1 << 20
	maxExpandedBytes = 2 * MaxFileBytes
	// The parser builds a whole tree before anything can look at it, at 150 bytes a node. Each of
	// these characters makes at most three nodes, so counting them bounds the tree beforehand.
	marks    = ",:-?[{"
	maxMarks = 2_000_000
)

// converter writes YAML as JSON with each value on its own line of the file,
// so that one decoder reads both and its errors point at what was typed.
type converter struct {
	file string
	out  []byte
	line int
	// merged counts the work of merge keys, which may write nothing, against limit.
	merged, limit int
	// expanded holds the part of out that an alias has been written as, to be copied the next time.
	expanded map[anchorUse][2]int
	dialect  dialect
	// kubectlRead holds what Kubernetes's library has made of a line.
	kubectlRead map[string]map[string]jsontext.Value
}

// anchorUse is an anchor at a depth, since one that fits at one depth may not at another, and in a dialect.
type anchorUse struct {
	anchor  *yaml.Node
	depth   int
	dialect dialect
}

// version12 matches a %YAML 1.2 directive up to the start of its document, which no text inside a value can hold.
var version12 = regexp.MustCompile(`((?:^|[\r\n])%YAML[ \t]+1\.)2((?:[ \t][^\r\n]*)?` +
	`(?:[\r\n][ \t]*(?:[#%][^\r\n]*)?)*[\r\n]---)`)

func yamlToJSON(file string, text []byte) ([]byte, error) {
	found := 0
	for _, mark := range []byte(marks) {
		found += bytes.Count(text, []byte{mark})
	}
	if found > maxMarks {
		return nil, fileError(file, 0, "has more than the limit of %d of the characters %s", maxMarks, marks).
			WithHint("split it into several files")
	}
	c := &converter{
		file:        file,
		line:        1,
		expanded:    map[anchorUse][2]int{},
		kubectlRead: map[string]map[string]jsontext.Value{},
		limit:       min(max(maxGrowth*len(text), minExpandedBytes), maxExpandedBytes),
	}
	if bytes.Contains(text, []byte("%YAML")) {
		// The parser reads both versions alike, but refuses the line that names the later.
		text = version12.ReplaceAll(text, []byte("${1}1${2}"))
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return c.out, nil
		} else if err != nil {
			return nil, malformedYAML(file, err)
		}
		for _, root := range document.Content {
			if err := c.value(root, 0); err != nil {
				return nil, err
			}
			c.out = append(c.out, ' ')
		}
	}
}

var yamlMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

func malformedYAML(file string, err error) error {
	parts := yamlMessage.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	e := fileError(file, line, "malformed YAML: %s", parts[2])
	if strings.Contains(e.Message, "incompatible YAML document") {
		e.Hint = "a %YAML line must name version 1.1 or 1.2, and be followed by ---"
	}
	if strings.Contains(e.Message, "cannot start any token") || strings.Contains(e.Message, "alphabetic or numeric") {
		e.Hint = `quote a value that starts with * or @, as in cron: "@hourly", and indent with spaces`
	}
	return e
}

func (c *converter) errorAt(n *yaml.Node, format string, args ...any) *proto.Error {
	return fileError(c.file, n.Line, format, args...)
}

func (c *converter) checkBounds(depth int) error {
	switch {
	case depth > maxDepth:
		return fileError(c.file, c.line, "nests deeper than %d levels, or an alias holds itself", maxDepth)
	case len(c.out)+c.merged > c.limit:
		return fileError(c.file, c.line, "its aliases expand to more than the limit of %d bytes", c.limit)
	default:
		return nil
	}
}

// moveTo never goes back, so what an alias stands for lands on the alias's line.
func (c *converter) moveTo(n *yaml.Node) {
	for ; c.line < n.Line; c.line++ {
		c.out = append(c.out, '\n')
	}
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func (c *converter) value(n *yaml.Node, depth int) error {
	c.moveTo(n)
	if err := c.checkBounds(depth); err != nil {
		return err
	}
	switch {
	case n.Kind == yaml.AliasNode:
		return c.alias(anchorUse{n.Alias, depth, c.dialect})
	case n.Kind == yaml.ScalarNode && c.dialect == kubectlYAML:
		return c.kubectlScalar(n)
	case n.Kind == yaml.ScalarNode:
		return c.scalar(n)
	case n.Kind == yaml.MappingNode && n.ShortTag() == "!!map":
		return c.mapping(n, depth)
	case n.Kind == yaml.SequenceNode && n.ShortTag() == "!!seq":
		return c.sequence(n, depth)
	default:
		return c.errorAt(n, "the tag %.40q is not allowed in a definition", n.Tag)
	}
}

func (c *converter) alias(u anchorUse) error {
	if span, ok := c.expanded[u]; ok {
		c.out = append(c.out, c.out[span[0]:span[1]]...)
		return c.checkBounds(u.depth)
	}
	start := len(c.out)
	err := c.value(u.anchor, u.depth)
	c.expanded[u] = [2]int{start, len(c.out)}
	return err
}

func (c *converter) sequence(n *yaml.Node, depth int) error {
	c.out = append(c.out, '[')
	for i, item := range n.Content {
		if i > 0 {
			c.out = append(c.out, ',')
		}
		if err := c.value(item, depth+1); err != nil {
			return err
		}
	}
	c.out = append(c.out, ']')
	return nil
}

func (c *converter) mapping(n *yaml.Node, depth int) error {
	members, err := c.members(n, depth)
	outer, own := c.dialect, c.dialect
	defer func() { c.dialect = outer }()
	if err == nil && outer == undecided {
		own = dialectOf(members)
	}
	if own == kubectlYAML && own != outer {
		c.dialect = own
		members, err = c.members(n, depth)
	}
	if err != nil {
		return err
	}
	c.out = append(c.out, '{')
	for i, m := range members {
		if i > 0 {
			c.out = append(c.out, ',')
		}
		c.moveTo(m.key)
		c.quote(m.name)
		c.out = append(c.out, ':')
		c.dialect = own
		if m.name == triggerAnnotation {
			c.dialect = requestYAML // kubectl takes only text here, and an ID must keep its spelling
		}
		if err := c.value(m.value, depth+1); err != nil {
			return err
		}
	}
	c.out = append(c.out, '}')
	return nil
}

type member struct {
	name       string
	key, value *yaml.Node
}

// members lists a mapping's own members, and then those that a merge key (<<) adds.
func (c *converter) members(n *yaml.Node, depth int) ([]member, error) {
	members := make([]member, 0, len(n.Content)/2)
	lines := map[string]int{}
	var merged []*yaml.Node
	// To kubectl, a merge key also replaces the members that come before it.
	replaceable := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := resolve(pair[0]), pair[1]
		if key.Kind != yaml.ScalarNode {
			return nil, c.errorAt(pair[0], "a key must be text; quote a value that starts with { or [")
		}
		name, err := c.keyName(key)
		if err != nil {
			return nil, err
		}
		if first, twice := lines[name]; twice {
			return nil, c.errorAt(pair[0], "duplicate key %.80q, which line %d has too; "+
				"each may appear once, and --- goes between documents", name, first)
		}
		lines[name] = pair[0].Line
		switch {
		case key.ShortTag() != "!!merge":
			if _, afterMerge := lines["<<"]; c.dialect == kubectlYAML && !afterMerge {
				replaceable[name] = len(members)
			}
			members = append(members, member{name, pair[0], value})
		case resolve(value).Kind == yaml.SequenceNode:
			merged = resolve(value).Content
		default:
			merged = pair[1:]
		}
	}
	for _, from := range merged {
		if resolve(from).Kind != yaml.MappingNode {
			return nil, c.errorAt(from, "<< takes a mapping or a list of mappings")
		}
		if err := c.checkBounds(depth); err != nil {
			return nil, err
		}
		more, err := c.members(resolve(from), depth+1)
		if err != nil {
			return nil, err
		}
		c.merged += 1 + len(more)
		for _, m := range more {
			if i, ok := replaceable[m.name]; ok {
				members[i].value = m.value
				delete(replaceable, m.name)
			} else if _, overridden := lines[m.name]; !overridden {
				members = append(members, m)
				lines[m.name] = m.key.Line
			}
		}
	}
	return members, nil
}

func (c *converter) keyName(key *yaml.Node) (string, error) {
	if c.dialect == kubectlYAML {
		return c.kubectlKey(key)
	}
	return key.Value, nil
}

// quote cannot fail, since the parser refuses invalid UTF-8.
func (c *converter) quote(text string) { c.out, _ = jsontext.AppendQuote(c.out, text) }

var (
	jsonNumber  = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$`)
	leadingZero = regexp.MustCompile(`^[-+]?0[\d_]+$`)
)

func (c *converter) scalar(n *yaml.Node) error {
	tag := n.ShortTag()
	number := tag == "!!int" || tag == "!!float"
	switch {
	// The parser takes a plain number for a string if no float can hold it.
	case (number || n.Style == 0) && jsonNumber.MatchString(n.Value):
		c.out = append(c.out, n.Value...)
	case number && leadingZero.MatchString(n.Value):
		return c.errorAt(n, "%.40s is octal in one version of YAML and decimal in another; "+
			"drop the leading zero, or quote it", n.Value)
	case number || tag == "!!bool" || tag == "!!null":
		var value any
		err := n.Decode(&value)
		if f, ok := value.(float64); err != nil || ok && (math.IsInf(f, 0) || math.IsNaN(f)) {
			return c.errorAt(n, "%.40q is not allowed as a %s in a definition; quote it if it is text", n.Value, tag)
		}
		encoded, err := proto.Encode(value)
		c.out = append(c.out, encoded...)
		return err
	case tag == "!!str" || tag == "!!timestamp" || tag == "!!merge":
		c.quote(n.Value)
	default:
		return c.errorAt(n, "the tag %.40q is not allowed in a definition; quote a value that starts with !", n.Tag)
	}
	return nil
}
