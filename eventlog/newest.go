package eventlog

import (
	"iter"

	"github.com/katacron/katacron/proto"
)

// Newest yields one stream's events before the given sequence number, from the latest back.
func (t *Tx) Newest(stream proto.UID, before int64) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		for key := range t.Descend(streamsTable, stream[:], seqKey(before)) {
			if !yield(t.indexed(key)) {
				return
			}
		}
	}
}
