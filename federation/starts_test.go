package federation

import (
	"testing"
	"time"

	"github.com/katacron/katacron/proto"
)

// contest is a hub that hears the starts of one spoke, and cannot see their connections.
type contest struct {
	*testing.T
	starts *starts
	now    time.Time
}

func newContest(t *testing.T) *contest {
	c := &contest{T: t, now: time.Now()}
	c.restartHub()
	return c
}

func (c *contest) restartHub()           { c.starts = newStarts(func() time.Time { return c.now }) }
func (c *contest) pass(by time.Duration) { c.now = c.now.Add(by) }
func (c *contest) newStart() *ownStart   { return &ownStart{claim: startClaim{ID: proto.NewUID(c.now)}} }

func (c *contest) judge(claim startClaim) verdict {
	return c.starts.judge("spoke", new(proto.Enrollment), claim, func(proto.UID) bool { return true })
}

// ask makes one exchange for each verdict that it wants.
func (c *contest) ask(who *ownStart, verdicts ...verdict) {
	c.Helper()
	for _, want := range verdicts {
		got := c.judge(who.get())
		if got != want {
			c.Fatalf("the verdict is %d, want %d", got, want)
		}
		refusals := map[verdict]*proto.Error{undecided: {}, refuseCopy: proto.AsError(errCloned("spoke"))}
		who.note(&reply{Ticket: c.starts.newTicket(), Error: refusals[got]})
	}
}

func (c *contest) wantCopies(want int) {
	c.Helper()
	got := 0
	for _, spoke := range c.starts.cloned() {
		got += spoke.Refused
	}
	if got != want {
		c.Fatalf("the hub tells of %d copies, want %d", got, want)
	}
}

// withCopy returns a start that is served, and one that is refused.
func (c *contest) withCopy() (original, copied *ownStart) {
	c.Helper()
	original, copied = c.newStart(), c.newStart()
	c.ask(original, serveStart)
	c.ask(copied, undecided)
	c.ask(original, serveStart, serveStart)
	c.ask(copied, refuseCopy)
	c.wantCopies(1)
	return original, copied
}

func TestALateMessageOfADeadStartMakesNoCopyOfItsRestart(t *testing.T) {
	c := newContest(t)
	dead, restarted := c.newStart(), c.newStart()
	c.ask(dead, serveStart, serveStart)
	late := dead.get()
	c.ask(restarted, undecided)
	c.judge(late)
	c.ask(restarted, undecided, undecided)
	c.pass(restartPatience)
	c.ask(restarted, serveStart)
	for range 2 {
		if got := c.judge(late); got != undecided {
			t.Fatalf("the verdict on the late message is %d", got)
		}
		c.ask(restarted, serveStart, serveStart)
	}
	c.wantCopies(0)
}

func TestARestartAfterACleanStopIsServedAtOnceAndACopyIsNot(t *testing.T) {
	c := newContest(t)
	original, copied := c.withCopy()
	last := original.get()
	last.Stopping = true
	c.starts.hearServed("spoke", last)
	c.ask(copied, refuseCopy)
	c.ask(c.newStart(), serveStart)
}

func TestACopyTakesOverOnlyOnceTheOtherHasStayedAway(t *testing.T) {
	c := newContest(t)
	original, copied := c.withCopy()
	// An outage in which nobody could ask is not the original's absence.
	c.pass(time.Hour)
	for range copyPatience / copyRetry {
		c.ask(copied, refuseCopy)
		c.pass(copyRetry)
	}
	c.ask(copied, serveStart)
	c.wantCopies(0)
	c.ask(original, undecided)
	c.ask(copied, serveStart, serveStart)
	c.ask(original, refuseCopy)
}

func TestARestartOfTheOriginalComesBeforeItsCopy(t *testing.T) {
	c := newContest(t)
	_, copied := c.withCopy()
	c.pass(copyRetry)
	c.ask(copied, refuseCopy)
	c.ask(c.newStart(), serveStart)
	c.pass(copyRetry)
	c.ask(copied, refuseCopy)
}

func TestTheStartThatWasThereGoesOnAfterTheHubsRestart(t *testing.T) {
	c := newContest(t)
	original, copied := c.withCopy()
	c.restartHub()
	booted := c.newStart()
	c.ask(copied, refuseCopy)
	c.ask(booted, serveStart)
	c.pass(lastRetry)
	c.ask(booted, serveStart)
	c.ask(original, undecided, serveStart)
	c.ask(booted, undecided)
	c.ask(original, serveStart, serveStart)
	c.ask(booted, refuseCopy)
	c.ask(copied, refuseCopy, refuseCopy)
	c.wantCopies(2)
	c.pass(askerGoneAfter + time.Second)
	c.wantCopies(0)
}

func TestACopyOfASpokeThatNamesNoStartIsFoundToo(t *testing.T) {
	c := newContest(t)
	copied := c.newStart()
	c.judge(startClaim{})
	c.ask(copied, undecided)
	c.judge(startClaim{})
	c.ask(copied, undecided)
	c.judge(startClaim{})
	c.ask(copied, refuseCopy)
}
