package cron

import (
	"fmt"
	"maps"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// History returns every version of a job or workflow, each with what it changed.
func History[D proto.Definition](v *fold.View, project, uid proto.UID) (proto.History, error) {
	var history proto.History
	if _, err := Get[D](v, project, uid); err != nil {
		return history, err
	}
	var before map[string]string
	for _, event := range fold.Versions[D](v, project, uid) {
		after := map[string]string{}
		flatten("", event.Payload, after)
		for _, constant := range []string{"uid", "author", "created_at"} {
			delete(after, constant)
		}
		history.Versions = append(history.Versions, proto.Version{
			EventUID: event.UID, Type: event.Type, Author: event.Actor, Origin: event.Origin,
			CreatedAt: event.CreatedAt, Changes: diff(before, after),
		})
		before = after
	}
	return history, nil
}

// flatten lists the leaves of a canonical JSON value by their paths.
func flatten(path string, value jsontext.Value, leaves map[string]string) {
	var members map[string]jsontext.Value
	var items []jsontext.Value
	switch {
	case value.Kind() == '{' && proto.Decode(value, &members) == nil && len(members) > 0:
		if path != "" {
			path += "."
		}
		for name, member := range members {
			flatten(path+name, member, leaves)
		}
	case value.Kind() == '[' && proto.Decode(value, &items) == nil && len(items) > 0:
		for i, item := range items {
			flatten(fmt.Sprintf("%s[%d]", path, i), item, leaves)
		}
	default:
		leaves[path] = string(value)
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
