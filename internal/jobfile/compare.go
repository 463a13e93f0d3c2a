package jobfile

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/internal/jsondiff"
	"github.com/katacron/katacron/proto"
)

// Changes returns how the name and the definition differ between two versions.
func Changes[D proto.Definition](from, to *proto.Document[D]) []proto.FieldChange {
	// A definition that was decoded has a JSON form.
	before, _ := canonical(from.Definition)
	after, _ := canonical(to.Definition)
	changes := jsondiff.Changes(before, after)
	if from.Name != to.Name {
		changes = append(changes, proto.FieldChange{
			Field: "name", From: strconv.Quote(from.Name), To: strconv.Quote(to.Name),
		})
	}
	return changes
}

// canonical spells a valid definition so that two which mean the same are equal.
// Decoding has done that for every field but those that are carried unread.
func canonical(definition any) (jsontext.Value, error) {
	switch d := definition.(type) {
	case proto.JobDefinition:
		d.Options = orNone(d.Options, true)
		d.Trigger.At, d.PausedUntil = d.Trigger.At.UTC(), d.PausedUntil.UTC()
		if d.Action.Function != nil {
			f := *d.Action.Function
			d.Action.Function = &f
			f.Input = orNone(f.Input, true)
			if f.State != nil {
				f.State = new(*f.State)
				f.State.Initial = orNone(f.State.Initial, false)
			}
		}
		definition = d
	case proto.WorkflowDefinition:
		d.Options = orNone(d.Options, true)
		d.Input = orNone(d.Input, false)
		d.Steps = slices.Clone(d.Steps)
		for i := range d.Steps {
			d.Steps[i].Options = orNone(d.Steps[i].Options, true)
		}
		definition = d
	}
	data, err := proto.Encode(map[string]any{"definition": definition})
	if err != nil {
		return nil, err
	}
	return proto.Canonical(data)
}

// orNone drops a null and, where only an object may stand, an empty one.
func orNone(value jsontext.Value, onlyObject bool) jsontext.Value {
	if value.Kind() == 'n' || onlyObject && len(bytes.Trim(value, "{} \t\r\n")) == 0 {
		return nil
	}
	return value
}
