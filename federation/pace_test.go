package federation

import (
	"testing"
	"time"
)

// pacedLine is a link on a clock of its own, over which both sides always have more to send.
type pacedLine struct {
	pace
	now      time.Time
	up, down int // bytes a second; zero sends next to nothing that way
	distance time.Duration
}

func (l *pacedLine) exchange() (onLine time.Duration) {
	sent, received := l.rooms(l.now)
	carry := func(bytes *int, rate int) {
		if rate == 0 {
			*bytes = 700
		} else {
			onLine += time.Duration(*bytes) * time.Second / time.Duration(rate)
		}
	}
	carry(&sent, l.up)
	carry(&received, l.down)
	l.now = l.now.Add(onLine + l.distance)
	l.record(l.now, sent, received, onLine+l.distance)
	return onLine
}

func newPacedLine(up, down int, distance time.Duration) *pacedLine {
	return &pacedLine{pace: pace{roundTrip: distance}, now: time.Unix(1e9, 0), up: up, down: down, distance: distance}
}

func TestExchangeOnASlowLinkHoldsItForAboutHalfASecond(t *testing.T) {
	for _, rates := range [][2]int{{30e3, 0}, {0, 30e3}, {0, 100e3}, {30e3, 30e3}, {30e3, 1e6}} {
		for _, distance := range []time.Duration{time.Millisecond, 700 * time.Millisecond} {
			l := newPacedLine(rates[0], rates[1], distance)
			for i := range 20 {
				took := l.exchange()
				if took > 1100*time.Millisecond || i > 2 && (took-targetTransfer).Abs() > 50*time.Millisecond {
					t.Errorf("at %v and %s away, exchange %d takes %s", rates, distance, i, took)
				}
			}
		}
	}
}

func TestFastLinkHasFullMessagesAfterThreeExchangesUntilItIsIdle(t *testing.T) {
	l := newPacedLine(100e6, 100e6, 700*time.Millisecond)
	for range 3 {
		l.exchange()
	}
	if push, pull := l.rooms(l.now); push != 1<<20 || pull != 1<<20 {
		t.Errorf("the rooms are %d and %d", push, pull)
	}
	l.up, l.down = 0, 0
	for range 20 {
		l.exchange()
	}
	if push, pull := l.rooms(l.now); push != 16<<10 || pull != 16<<10 {
		t.Errorf("after polls alone, the rooms are %d and %d", push, pull)
	}
}

// A link that is fast but loses every large message must not be tried with large ones for ever.
func TestTimeoutsLowerTheCeilingUntilTheyAreReported(t *testing.T) {
	l := newPacedLine(100e6, 0, time.Millisecond)
	quiet := 0
	for ; quiet < 100; quiet++ {
		for range 5 {
			l.exchange()
		}
		if !l.timedOut(l.now) {
			break
		}
	}
	if push, _ := l.rooms(l.now); quiet != 6 || push != 4<<10 {
		t.Errorf("%d timeouts went unreported, and left a room of %d", quiet, push)
	}
}

func TestDistanceIsNotTakenForASlowLink(t *testing.T) {
	for _, c := range []struct{ before, after time.Duration }{
		{40 * time.Millisecond, 560 * time.Millisecond},
		{40 * time.Millisecond, 700 * time.Millisecond},
		{40 * time.Millisecond, 3 * time.Second},
		{1600 * time.Millisecond, 1600 * time.Millisecond},
	} {
		for _, earlierExchanges := range []int{0, 10} {
			l := newPacedLine(0, 900e3, c.before)
			for range earlierExchanges {
				l.exchange()
			}
			l.distance = c.after
			for range 8 {
				l.exchange()
			}
			if took := l.exchange(); (took - targetTransfer).Abs() > 100*time.Millisecond {
				t.Errorf("from %s to %s away, an exchange uses the link for %s", c.before, c.after, took)
			}
		}
	}
}

func TestLinkThatSlowsDownIsSoonHeldForHalfASecondAgain(t *testing.T) {
	l := newPacedLine(0, 200e3, 40*time.Millisecond)
	for range 10 {
		l.exchange()
	}
	l.down = 30e3
	for i := range 10 {
		if took := l.exchange(); i > 0 && took >= firstTimeout/2 || i > 3 && took > 600*time.Millisecond {
			t.Errorf("exchange %d takes %s", i, took)
		}
	}
}
