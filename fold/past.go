package fold

import (
	"time"

	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// PastVersion is a version of a job or workflow, with its times.
type PastVersion[D proto.Definition] struct {
	proto.Document[D]
	// WrittenAt is when its author made it, as far as that can be told, and ReceivedAt when it reached this daemon.
	WrittenAt, ReceivedAt time.Time
}

// DefinitionAsOf returns the version of a job or workflow that wins among those written up to an instant.
// If there is none, it returns the lowest version, and false.
//
// A version counts from when it was written, not from when it arrived. The time of arrival differs between replicas,
// and for what a spoke hands back to a restored hub it is the time of the restore.
func DefinitionAsOf[D proto.Definition](v *View, project, uid proto.UID, at time.Time) (PastVersion[D], bool) {
	load := func(seq int64) PastVersion[D] {
		event := eventAt[proto.Document[D]](v, seq)
		// An edit was made after the version that it replaces, and before it arrived, whatever its author's clock said.
		written := instant.Latest(event.CreatedAt, stampOf(&event.Content).time())
		written = v.WrittenAt(event.UID, instant.Earliest(written, event.received))
		return PastVersion[D]{Document: event.Payload, WrittenAt: written, ReceivedAt: event.received}
	}
	row, ok := v.documentRow(project, kindOf[D](), uid)
	if !ok {
		return PastVersion[D]{}, false
	}
	version := load(row.Seq)
	if version.WrittenAt.After(at) {
		events := Versions[D](v, project, uid)
		for i := len(events) - 2; i >= 0 && version.WrittenAt.After(at); i-- {
			version = load(events[i].ID)
		}
	}
	return version, !version.WrittenAt.After(at)
}

// ProjectWrittenAt returns when a project was created. That is earlier than its date if a clock ran ahead.
func (v *View) ProjectWrittenAt(project proto.UID) time.Time {
	row := v.projectRow(project)
	return v.WrittenAt(v.record(row.ID).UID, row.CreatedAt)
}
