package ledger_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/proto"
)

// runIn runs the job a minute later with a store, stores next unless it is empty, and returns the cursor it got.
func (b *fixture) runIn(store, next string) string {
	b.job.Definition.Action.Function.State.Store.Name = store
	n := int(b.Now.Sub(created).Minutes()) + 1
	b.Now = minute(n)
	claim := b.claim(n)
	got := b.do(claim, proto.VerdictDone).Cursor
	if next != "" {
		b.do(advance(claim, next), proto.VerdictDone)
	}
	b.do(settle(claim, proto.FireSucceeded), proto.VerdictDone)
	return string(got)
}

func (b *fixture) replaceJob(name string) {
	now := b.Now
	b.newJob()
	b.Now, b.job.Name = now, name
}

func TestAJobsOwnStoreIsTheOneWithItsDefaultName(t *testing.T) {
	withFixture(t, func(b *fixture) {
		b.job.Name = "digest"
		b.runIn("", "1")
		b.want("once it is named", b.runIn("digest-state", "2"), "1")
		b.want("once it is not", b.runIn("", "3"), "2")
		b.want("another store", b.runIn("other", ""), "")
		b.replaceJob("digest")
		b.want("a new job of the name", b.runIn("", ""), "")
		b.replaceJob("reader")
		b.want("a job that names it", b.runIn("digest-state", "4"), "3")
		b.replaceJob("digest")
		b.want("a new job, after it was named", b.runIn("digest-state", ""), "4")
	})
}

func TestACursorOfTheFirstReleaseIsFoundUnderEitherName(t *testing.T) {
	withFixture(t, func(b *fixture) {
		put := func(of proto.UID, name string, ticket int) {
			row := fmt.Appendf(nil, `{"value":%d,"ticket":%[1]d,"updated_at":"2026-01-01T00:00:00Z"}`, ticket)
			b.Tx.Put(eventlog.Table{Name: "ledger.cursors"}, slices.Concat(of[:], []byte(name+"/cursor")), row)
		}
		for i, c := range []struct{ own, named int }{{1, 0}, {0, 1}, {1, 2}, {2, 1}} {
			b.replaceJob(fmt.Sprint("job", i))
			if c.own > 0 {
				put(b.job.UID, "", c.own)
			}
			if c.named > 0 {
				put(b.project, b.job.Name+"-state", c.named)
			}
			latest := fmt.Sprint(max(c.own, c.named))
			b.want(fmt.Sprint(c, " without a name"), b.runIn("", ""), latest)
			b.want(fmt.Sprint(c, " by name"), b.runIn(b.job.Name+"-state", ""), latest)
		}
	})
}
