// Package jsondiff says how two JSON documents differ, leaf by leaf.
package jsondiff

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/proto"
)

// Changes compares two canonical documents, in the order of their paths. Either may be empty.
// Two documents that differ have at least one change.
//
// A path reads as in steps[0].command. A name that could be mistaken for
// part of a path is quoted, as in options["log.level"]. The root's path is empty.
func Changes(from, to jsontext.Value) []proto.FieldChange {
	before, after := map[string]string{}, map[string]string{}
	flatten("", from, before)
	flatten("", to, after)
	return diff(before, after)
}

// flatten lists the leaves of a canonical JSON value by their paths.
func flatten(path string, value jsontext.Value, leaves map[string]string) {
	var members map[string]jsontext.Value
	var items []jsontext.Value
	switch {
	case value.Kind() == '{' && proto.Decode(value, &members) == nil && len(members) > 0:
		for name, member := range members {
			flatten(memberPath(path, name), member, leaves)
		}
	case value.Kind() == '[' && proto.Decode(value, &items) == nil && len(items) > 0:
		for i, item := range items {
			flatten(fmt.Sprintf("%s[%d]", path, i), item, leaves)
		}
	default:
		leaves[path] = string(value)
	}
}

// memberPath returns the path of an object's member. No two places in a document have the same path.
func memberPath(object, name string) string {
	quoted := strconv.Quote(name)
	needsEscapes := quoted[1:len(quoted)-1] != name
	switch {
	case name == "" || needsEscapes || strings.ContainsAny(name, ".[]"):
		return object + "[" + quoted + "]"
	case object == "":
		return name
	default:
		return object + "." + name
	}
}

func diff(before, after map[string]string) []proto.FieldChange {
	fields := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(fields)
	var changes []proto.FieldChange
	for _, field := range slices.Compact(fields) {
		if before[field] != after[field] {
			changes = append(changes, proto.FieldChange{Field: field, From: before[field], To: after[field]})
		}
	}
	return changes
}
