package ledger_test

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/proto"
)

var created = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func minute(n int) time.Time { return created.Add(time.Duration(n) * time.Minute) }

// fixture is a ledger with one job, which is due every minute and carries a cursor.
type fixture struct {
	ledger.Ledger
	t       *testing.T
	project proto.UID
	job     proto.Job
	// skipped holds what the ledger has told its caller to record.
	skipped []proto.SkippedSpan
}

func withFixture(t *testing.T, test func(b *fixture)) {
	t.Parallel()
	log, err := eventlog.Open(filepath.Join(t.TempDir(), "db"), eventlog.Options{Scratch: true})
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	if err := log.Update(t.Context(), func(tx *eventlog.Tx) error {
		b := &fixture{Ledger: ledger.Ledger{Tx: tx}, t: t, project: proto.NewUID(created)}
		b.newJob()
		test(b)
		return nil
	}); err != nil {
		t.Fatal(err)
	}
}

func (b *fixture) newJob() {
	b.skipped = nil
	b.Now = minute(10)
	b.job.UID = proto.NewUID(created)
	b.job.DefinitionEventUID = proto.NewUID(created)
	b.job.CreatedAt = created
	b.job.Definition = proto.JobDefinition{
		Enabled: true,
		Trigger: proto.Trigger{Kind: proto.TriggerInterval, IntervalSeconds: 60},
		Overlap: proto.OverlapForbid,
		Catchup: schedule.CatchupSkip,
		Action:  proto.Action{Function: &proto.Function{State: new(proto.FunctionState)}},
	}
}

func (b *fixture) claim(n int) proto.ClaimOp {
	return proto.ClaimOp{
		Kind: proto.OpClaim, DefinitionEventUID: b.job.DefinitionEventUID, Due: proto.Due{At: minute(n)},
		RunUID: proto.NewUID(b.Now), Run: proto.RunIdentity{JobUID: b.job.UID}, LockSeconds: 30,
	}
}

func (b *fixture) skip(first, last int, reason proto.FireSkipReason, runner string) proto.ClaimOp {
	return proto.ClaimOp{
		Kind: proto.OpSkip, DefinitionEventUID: b.job.DefinitionEventUID,
		Skip: &proto.FireSkip{
			First:  minute(first),
			Last:   minute(last),
			Count:  int64(last - first + 1),
			Reason: reason,
			Runner: runner,
		},
	}
}

func on(claim proto.ClaimOp, kind proto.ClaimKind) proto.ClaimOp { claim.Kind = kind; return claim }

func settle(claim proto.ClaimOp, outcome proto.FireOutcome) proto.ClaimOp {
	claim.Kind, claim.Outcome = proto.OpSettle, outcome
	return claim
}

func advance(claim proto.ClaimOp, cursor string) proto.ClaimOp {
	claim.Kind, claim.Cursor = proto.OpAdvance, []byte(cursor)
	return claim
}

func (b *fixture) as(actor string, op proto.ClaimOp) proto.ClaimResult {
	result := b.Apply(b.project, &b.job, actor, &op)
	if result.Skipped != nil {
		b.skipped = append(b.skipped, *result.Skipped)
	}
	return result.ClaimResult
}

func (b *fixture) do(op proto.ClaimOp, verdict proto.Verdict) proto.ClaimResult {
	b.t.Helper()
	result := b.as("a", op)
	b.want("the verdict on "+string(op.Kind), result.Verdict, verdict)
	return result
}

func (b *fixture) want(what string, got, want any) {
	b.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		b.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (b *fixture) inFlight() int {
	var state proto.FireState
	b.AddLocksAndCursor(&state, b.project, &b.job)
	return state.InFlightCount
}

func TestAClaimBindsAnOccurrenceToOneRunAndActor(t *testing.T) {
	withFixture(t, func(b *fixture) {
		claim := b.claim(1)
		b.do(claim, proto.VerdictDone)
		b.do(claim, proto.VerdictDone)
		b.do(b.claim(1), proto.VerdictTaken)
		b.want("another actor's claim", b.as("b", claim).Verdict, proto.VerdictTaken)
		ops := []proto.ClaimOp{on(claim, proto.OpRenew), advance(claim, "1"), settle(claim, proto.FireFailed)}
		for _, op := range ops {
			b.want("another actor's "+string(op.Kind), b.as("b", op).Verdict, proto.VerdictLost)
		}
		b.do(settle(claim, proto.FireFailed), proto.VerdictDone)
		b.do(settle(claim, proto.FireFailed), proto.VerdictLost)
		b.do(claim, proto.VerdictTaken)
		b.want("in flight", b.inFlight(), 0)
	})
}

func TestNothingEarlyOrStaleIsGranted(t *testing.T) {
	withFixture(t, func(b *fixture) {
		b.do(b.claim(11), proto.VerdictEarly)
		b.do(b.skip(1, 11, proto.MissedDeadline, ""), proto.VerdictEarly)
		old := b.claim(1)
		b.job.DefinitionEventUID = proto.NewUID(b.Now)
		b.do(old, proto.VerdictStale)
		b.job.Definition.Enabled = false
		b.do(b.claim(1), proto.VerdictStale)
		b.job.Definition.Enabled = true
		b.Now = minute(11)
		b.do(b.claim(11), proto.VerdictDone)
	})
}

func TestALockLastsWhileItIsRenewed(t *testing.T) {
	withFixture(t, func(b *fixture) {
		first := b.claim(1)
		b.do(first, proto.VerdictDone)
		b.Now = b.Now.Add(29 * time.Second)
		b.do(on(first, proto.OpRenew), proto.VerdictDone)
		b.Now = b.Now.Add(29 * time.Second)
		b.do(b.claim(2), proto.VerdictForbidden)
		b.do(b.claim(2), proto.VerdictTaken)
		b.job.Definition.Catchup = schedule.CatchupAll
		b.do(b.claim(3), proto.VerdictBusy)
		b.Now = b.Now.Add(time.Second)
		b.do(on(first, proto.OpRenew), proto.VerdictLost)
		b.do(first, proto.VerdictTaken)
		b.do(b.claim(3), proto.VerdictDone)
	})
}

func TestAnAbandonedLockIsRememberedUntilItsRunnerSettlesIt(t *testing.T) {
	withFixture(t, func(b *fixture) {
		claim := b.claim(1)
		b.do(claim, proto.VerdictDone)
		b.Abandon(&slices.Collect(b.Locks())[0])
		b.want("abandoned", []any{len(slices.Collect(b.Abandoned())), b.inFlight()}, "[1 0]")
		b.do(on(claim, proto.OpRenew), proto.VerdictLost)
		b.do(settle(claim, proto.FireSucceeded), proto.VerdictDone)
		b.want("settled", len(slices.Collect(b.Abandoned())), 0)
	})
}

func TestTheRunThatBeganLastDecidesTheCursor(t *testing.T) {
	withFixture(t, func(b *fixture) {
		b.job.Definition.Overlap = proto.OverlapAllow
		older, newer := b.claim(1), b.claim(2)
		for _, op := range []proto.ClaimOp{
			older, newer,
			advance(newer, "2"), settle(newer, proto.FireSucceeded),
			advance(older, "1"), settle(older, proto.FireFailed),
		} {
			b.do(op, proto.VerdictDone)
		}
		b.want("the cursor of a refused claim", string(b.do(b.claim(2), proto.VerdictTaken).Cursor), "")
		b.want("the cursor", string(b.do(b.claim(3), proto.VerdictDone).Cursor), "2")
	})
}

func TestANamedCursorFollowsAMerge(t *testing.T) {
	withFixture(t, func(b *fixture) {
		b.job.Definition.Action.Function.State.Store.Name = "marks"
		claim, target := b.claim(1), proto.NewUID(created)
		for _, op := range []proto.ClaimOp{claim, advance(claim, "7"), settle(claim, proto.FireSucceeded)} {
			b.do(op, proto.VerdictDone)
		}
		b.MoveCursors(b.project, target)
		b.project, b.Now = target, minute(11)
		b.want("the cursor", string(b.do(b.claim(11), proto.VerdictDone).Cursor), "7")
	})
}

func TestOneRunnersSkipLeavesTheOccurrenceToOthers(t *testing.T) {
	withFixture(t, func(b *fixture) {
		b.do(b.skip(1, 3, proto.Unmapped, "edge"), proto.VerdictDone)
		span := b.skipped[0]
		b.want("the span", []any{span.Machine, span.LeftToOthers, span.Count}, "[edge true 3]")
		b.do(b.claim(1), proto.VerdictDone)
	})
}

// Three runners, each with its own idea of how far the schedule is, work within the same instant and across many.
func TestEveryOccurrenceIsFiredOnceOrInExactlyOneSpan(t *testing.T) {
	withFixture(t, func(b *fixture) {
		const last = 40
		for seed := range uint64(100) {
			rng := rand.New(rand.NewPCG(seed, 0))
			b.newJob()
			b.job.Definition.Overlap = []proto.Overlap{proto.OverlapForbid, proto.OverlapAllow}[rng.IntN(2)]
			b.job.Definition.Catchup = []schedule.Catchup{schedule.CatchupSkip, schedule.CatchupAll}[rng.IntN(2)]
			var through [3]int
			var flying []proto.ClaimOp
			accounts := map[int]int{}
			for slices.Max(through[:]) < last {
				b.Now = b.Now.Add(time.Duration(rng.IntN(2)*rng.IntN(20)) * time.Second)
				mine := &through[rng.IntN(3)]
				op := b.claim(*mine + 1)
				switch choice := rng.IntN(3); {
				case choice == 0 && len(flying) > 0:
					i := rng.IntN(len(flying))
					op, flying = settle(flying[i], proto.FireSucceeded), slices.Delete(slices.Clone(flying), i, i+1)
					if rng.IntN(2) == 0 {
						op.Skip = &proto.FireSkip{Reason: proto.DispatchStartFailed}
						accounts[int(op.Due.At.Sub(created).Minutes())]--
					}
				case choice == 1:
					op = b.skip(*mine+1, min(*mine+1+rng.IntN(3), last), proto.MissedDeadline, "")
				}
				result := b.as("a", op)
				if op.Kind == proto.OpClaim && result.Verdict == proto.VerdictDone {
					flying = append(flying, op)
					accounts[*mine+1]++
				}
				*mine = max(int(result.Through.Sub(created).Minutes()), 0)
			}
			for _, skip := range b.skipped {
				b.want("a span's count", skip.Count, skip.Last.Sub(skip.First).Minutes()+1)
				for at := skip.First; !at.After(skip.Last); at = at.Add(time.Minute) {
					accounts[int(at.Sub(created).Minutes())]++
				}
			}
			for n := 1; n <= last; n++ {
				b.want(fmt.Sprintf("seed %d: accounts of minute %d", seed, n), accounts[n], 1)
			}
		}
	})
}
