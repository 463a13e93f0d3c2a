package jobfile

import (
	"bytes"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/proto"
)

// canonical spells a valid definition so that two which mean the same are equal.
// Decoding has done that for every field but those that are carried unread.
func canonical(definition any) (jsontext.Value, error) {
	switch d := definition.(type) {
	case proto.JobDefinition:
		d.Options, d.Trigger.At = orNone(d.Options, true), d.Trigger.At.UTC()
		if d.Action.Function != nil {
			f := *d.Action.Function
			if f.Input, d.Action.Function = orNone(f.Input, true), &f; f.State != nil {
				f.State = new(*f.State)
				f.State.Initial = orNone(f.State.Initial, false)
			}
		}
		definition = d
	case proto.WorkflowDefinition:
		d.Options, d.Input, d.Steps = orNone(d.Options, true), orNone(d.Input, false), slices.Clone(d.Steps)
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
