package jobfile

import (
	"regexp"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"
)

// A manifest must mean what it means to kubectl, which reads YAML 1.1 with sigs.k8s.io/yaml. That library keeps no
// lines, so the converter walks the document and asks it about each word.

// dialect is a way to read unquoted words and merge keys.
type dialect int

const (
	undecided dialect = iota // outside any document
	requestYAML
	kubectlYAML
)

// dialectOf returns the dialect of a mapping that no document holds. The items of a list decide for themselves.
func dialectOf(members []member) dialect {
	has := func(name string) bool {
		return slices.ContainsFunc(members, func(m member) bool { return m.name == name })
	}
	switch {
	case has("items"):
		return undecided
	case has("apiVersion"):
		return kubectlYAML
	default:
		return requestYAML
	}
}

var (
	// typedWord matches all that could be a number or a boolean. Such a word reads the same out of its context.
	typedWord = regexp.MustCompile(`^([-+]?[\d._][\w.+-]*|(?i:y|n|yes|no|on|off|true|false))$`)
	typeTags  = []string{"!!bool", "!!int", "!!float"}
)

// wordForKubectl returns a scalar as YAML of its own, or "" if it is text or null to every reader.
func wordForKubectl(n *yaml.Node) string {
	switch {
	case !typedWord.MatchString(n.Value):
		return ""
	case n.Style&yaml.TaggedStyle != 0 && slices.Contains(typeTags, n.ShortTag()):
		return n.ShortTag() + " " + n.Value
	case n.Style == 0:
		return n.Value
	default:
		return ""
	}
}

// kubectlMember returns the name and the value that kubectl makes of one member of a mapping.
func (c *converter) kubectlMember(n *yaml.Node, line string) (name string, value jsontext.Value, err error) {
	members, known := c.kubectlRead[line]
	if !known {
		data, err := kubeyaml.YAMLToJSON([]byte(line))
		if err != nil || json.Unmarshal(data, &members) != nil {
			return "", nil, c.errorAt(n, "Kubernetes cannot take %.40q here; quote it if it is text", n.Value)
		}
		c.kubectlRead[line] = members
	}
	for name, value = range members {
		break
	}
	return name, value, nil
}

func (c *converter) kubectlKey(n *yaml.Node) (string, error) {
	word := wordForKubectl(n)
	if word == "" {
		return n.Value, nil
	}
	name, _, err := c.kubectlMember(n, word+": 0")
	return name, err
}

func (c *converter) kubectlScalar(n *yaml.Node) error {
	word := wordForKubectl(n)
	if word == "" {
		return c.scalar(n)
	}
	_, value, err := c.kubectlMember(n, "key: "+word)
	if string(value) == "-0" {
		value = value[1:] // kubectl reads the library's output again, and takes this for a whole number
	}
	c.out = append(c.out, value...)
	return err
}
