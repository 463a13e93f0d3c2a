package federation

import (
	"testing"
	"time"

	"github.com/katacron/katacron/internal/dispatch"
)

func TestOnlyTheTimeInWhichAMachineCouldBeHeardIsItsAbsence(t *testing.T) {
	deafAt := time.Now()
	offline := func(lastSeen time.Duration) dispatch.Presence {
		return dispatch.Presence{State: dispatch.Offline, LastSeen: deafAt.Add(lastSeen), Ephemeral: 10 * time.Second}
	}
	const never = -1
	for name, c := range map[string]struct {
		at   func(second time.Duration) dispatch.Presence
		want time.Duration
	}{
		"it left": {func(time.Duration) dispatch.Presence { return offline(time.Second) }, 10 * time.Second},
		"it was away for as long as the hub": {
			func(time.Duration) dispatch.Presence { return offline(-time.Hour) }, returnGrace + 9*time.Second,
		},
		"it comes and goes": {
			func(second time.Duration) dispatch.Presence { return offline(second.Truncate(5 * time.Second)) }, never,
		},
		"it is there, and refused": {func(time.Duration) dispatch.Presence {
			p := offline(time.Second)
			p.LastError = "it needs an upgrade"
			return p
		}, never},
		"it is not ephemeral": {
			func(time.Duration) dispatch.Presence { return dispatch.Presence{State: dispatch.Offline} }, never,
		},
	} {
		a, got := absences{deafAt: deafAt}, time.Duration(never)
		for second := time.Duration(0); second < time.Hour && got == never; second += time.Second {
			if len(a.count([]dispatch.Presence{c.at(second)}, time.Second)) > 0 {
				got = second
			}
		}
		if got != c.want {
			t.Errorf("%s: removed after %s, want %s", name, got, c.want)
		}
	}
}
