package jobfile

import (
	"bytes"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"github.com/katacron/katacron/proto"
)

// Format returns a record as short YAML, from which Read makes the same definition. It works on the definition's
// JSON, so it writes a field that it has never heard of.
func Format[D proto.Definition](c Catalog, record *proto.Record[D]) ([]byte, error) {
	var f formatter
	switch d := any(&record.Definition).(type) {
	case *proto.JobDefinition:
		f.leftOut, f.byName = defaultsInJob(d), c.fieldsByName(d)
	case *proto.WorkflowDefinition:
		f.leftOut = defaultsInWorkflow(d)
	}
	full, err := proto.Encode(proto.DefinitionRequest[D]{Name: record.Name, Definition: &record.Definition})
	if err != nil {
		return nil, err
	}
	root, err := f.node(jsontext.NewDecoder(bytes.NewReader(full)))
	if err != nil {
		return nil, err
	}
	return encodeYAML(root)
}

// namedField is a field with names, which is written in place of one with UIDs.
type namedField struct {
	key   string
	value *yaml.Node
}

func (c Catalog) fieldsByName(d *proto.JobDefinition) map[jsontext.Pointer]*namedField {
	fields := map[jsontext.Pointer]*namedField{}
	if names := c.workflows.namesOf(d.Action.WorkflowUID); names != nil {
		fields["/definition/action/workflow_uid"] = &namedField{"workflow", stringNode(names[0])}
	}
	if names := c.jobs.namesOf(d.Trigger.Upstream()...); names != nil {
		var items []*yaml.Node
		for _, name := range names {
			items = append(items, stringNode(name))
		}
		fields["/definition/trigger/after/job_uids"] = &namedField{"jobs", sequenceNode(items)}
	}
	return fields
}

// formatter turns JSON into YAML nodes.
type formatter struct {
	leftOut fieldSet
	byName  map[jsontext.Pointer]*namedField
}

func (f formatter) node(in *jsontext.Decoder) (*yaml.Node, error) {
	token, err := in.ReadToken()
	switch {
	case err != nil:
		return nil, err
	case token.Kind() == '{':
		return f.mapping(in)
	case token.Kind() == '[':
		return f.sequence(in)
	case token.Kind() == '"':
		return stringNode(token.String()), nil
	default:
		// Without a tag, a number is written just as it was spelled.
		return &yaml.Node{Kind: yaml.ScalarNode, Value: token.String()}, nil
	}
}

// mapping returns nil if the object has fields and all of them are left out.
func (f formatter) mapping(in *jsontext.Decoder) (*yaml.Node, error) {
	n := &yaml.Node{Kind: yaml.MappingNode}
	hasFields := in.PeekKind() != '}'
	for in.PeekKind() != '}' {
		key, err := f.node(in)
		if err != nil {
			return nil, err
		}
		field := in.StackPointer()
		value, err := f.node(in)
		if err != nil {
			return nil, err
		}
		if named := f.byName[field]; named != nil {
			key, value = stringNode(named.key), named.value
		}
		if value != nil && !f.leftOut[field] {
			n.Content = append(n.Content, key, value)
		}
	}
	_, err := in.ReadToken()
	if hasFields && len(n.Content) == 0 {
		return nil, err
	}
	return n, err
}

func (f formatter) sequence(in *jsontext.Decoder) (*yaml.Node, error) {
	var items []*yaml.Node
	for in.PeekKind() != ']' {
		item, err := f.node(in)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	_, err := in.ReadToken()
	return sequenceNode(items), err
}

// sequenceNode puts a short list of words on one line.
func sequenceNode(items []*yaml.Node) *yaml.Node {
	const mostBytes = 80
	n := &yaml.Node{Kind: yaml.SequenceNode, Content: items, Style: yaml.FlowStyle}
	size := 0
	for _, item := range items {
		size += len(item.Value) + len(", ")
		if item.Kind != yaml.ScalarNode || strings.Contains(item.Value, "\n") || size > mostBytes {
			n.Style = 0
		}
	}
	return n
}

// typedInYAML11 matches what the library leaves without quotes, but a reader of YAML 1.1 would not take for text.
var typedInYAML11 = regexp.MustCompile(`^((?i:y|n|yes|no|on|off)|=|<<|[-+]?\d[\d_]*(:[0-5]?\d)+(\.[\d_]*)?)$`)

// stringNode leaves the style to the library, which writes several lines as a block if one can hold them. It asks for
// quotes where the library's own choice would be read back as something else.
func stringNode(text string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	// The library gives a block no indentation mark for a tab, and passes YAML's other line breaks unescaped.
	breaksBlock := strings.HasPrefix(text, "\t") || strings.ContainsAny(text, "\u0085\u2028\u2029")
	if breaksBlock || jsonNumber.MatchString(text) || typedInYAML11.MatchString(text) {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}

func encodeYAML(root *yaml.Node) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(root); err != nil {
		return nil, err
	}
	err := encoder.Close()
	return out.Bytes(), err
}
