package cron

import (
	"crypto/sha256"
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

			PausedByFile: event.UID == markPausedByFile(event.UID),
		})
		before = event.Payload
	}
	return history, nil
}

// markPausedByFile returns the UID for a version with which a file pauses its job. Such a version has the same payload
// as a person's pause, and one more field would shut out the peers that do not know it. So the mark is in the UID: five
// of its random bytes are replaced by a hash of the last four, which a random UID has by a chance of one in 2^40.
func markPausedByFile(uid proto.UID) proto.UID {
	const markStart, markEnd = 7, 12
	sum := sha256.Sum256(append([]byte("paused by file"), uid[markEnd:]...))
	copy(uid[markStart:markEnd], sum[:])
	return uid
}
