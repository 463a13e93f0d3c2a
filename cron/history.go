package cron

import (
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/jsondiff"
	"github.com/katacron/katacron/proto"
)

// History returns every version of a job or workflow, each with what it changed.
func History[D proto.Definition](v *fold.View, project, uid proto.UID) (proto.History, error) {
	var history proto.History
	if _, err := Get[D](v, project, uid); err != nil {
		return history, err
	}
	var before jsontext.Value
	for _, event := range fold.Versions[D](v, project, uid) {
		changes := slices.DeleteFunc(jsondiff.Changes(before, event.Payload), func(c proto.FieldChange) bool {
			return c.Field == "uid" || c.Field == "author" || c.Field == "created_at"
		})
		history.Versions = append(history.Versions, proto.Version{
			EventUID:  event.UID,
			Type:      event.Type,
			Author:    event.Actor,
			Origin:    event.Origin,
			CreatedAt: event.CreatedAt,
			Changes:   changes,
		})
		before = event.Payload
	}
	return history, nil
}
