package clock_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/runner/clock"
)

func TestOutagePausesStayShortForSixSeconds(t *testing.T) {
	const want = "[100ms 200ms 400ms 500ms 500ms 500ms 500ms 500ms 500ms 500ms 500ms 500ms 500ms 500ms 1s 2s 3s 3s]"
	pauses := clock.OutagePauses(100*time.Millisecond, 3*time.Second)
	for range 2 {
		var got []time.Duration
		for range 18 {
			got = append(got, pauses.NextBackOff())
		}
		if fmt.Sprint(got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
		pauses.Reset()
	}
}
