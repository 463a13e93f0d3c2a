package alert

import (
	"context"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/proto"
)

// This file keeps the alerts about the daemon itself. They are no issues: they belong to no project that
// the daemon could write to, and must be sent when its disk is full.

const ownCheckEvery = time.Second

// OwnTrouble is something that is wrong with the daemon itself.
type OwnTrouble struct {
	// Alert needs no Since. Without Machines, it is about the daemon's host.
	proto.Alert
	// ProjectUID is set if the trouble is about one project.
	ProjectUID proto.UID
	// Patience is how long the trouble must last before it is an alert.
	Patience time.Duration
	// Unproven says that the trouble may be there. That keeps its alert open, and opens none.
	Unproven bool
}

// Own watches the daemon itself. Its zero value has no checks.
type Own struct {
	mu     sync.Mutex
	found  []OwnTrouble
	isOpen map[string]bool
}

// Chore returns the agenda's chore that runs the checks.
func (o *Own) Chore(now func() time.Time, checks ...func() []OwnTrouble) agenda.Chore {
	// Several daemons may share a channel, so each says where it runs, if its host has a name.
	machines := []string{}
	if host, err := os.Hostname(); err == nil {
		machines = append(machines, host)
	}
	return agenda.Chore{Name: "alerts", Run: func(context.Context) (time.Duration, error) {
		var found []OwnTrouble
		for _, check := range checks {
			found = append(found, check()...)
		}
		for i := range found {
			if found[i].Machines == nil {
				found[i].Machines, found[i].MachineCount = machines, len(machines)
			}
		}
		o.update(found, now().UTC().Truncate(time.Millisecond))
		return ownCheckEvery, nil
	}}
}

func (o *Own) update(found []OwnTrouble, now time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	isOpen := map[string]bool{}
	for i := range found {
		t := &found[i]
		t.Since = now
		before := slices.IndexFunc(o.found, func(old OwnTrouble) bool { return old.Ref == t.Ref })
		if before >= 0 && (!o.found[before].Unproven || o.isOpen[t.Ref]) {
			t.Since = o.found[before].Since
		}
		if t.Unproven && o.isOpen[t.Ref] {
			t.Alert = o.found[before].Alert
		}
		isOpen[t.Ref] = o.isOpen[t.Ref] || !t.Unproven && now.Sub(t.Since) >= t.Patience
	}
	o.found, o.isOpen = found, isOpen
}

// Open returns the daemon's open alerts, and the refs of the troubles that are not alerts yet.
func (o *Own) Open() (open []OwnTrouble, pending []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, t := range o.found {
		if o.isOpen[t.Ref] {
			open = append(open, t)
		} else {
			pending = append(pending, t.Ref)
		}
	}
	return open, pending
}

// Shown returns the trouble's alert. A detail that may hold a path or a channel's answer is only for an admin of the
// whole daemon, whom the daemon's status tells of that too.
func (t *OwnTrouble) Shown(toDaemonAdmin bool) proto.Alert {
	shown := t.Alert
	if t.ProjectUID.IsZero() && !toDaemonAdmin {
		shown.Detail = ""
	}
	return shown
}

// Causes returns the causes of the daemon's open alerts.
func (o *Own) Causes() (causes []proto.AlertCause) {
	open, _ := o.Open()
	for _, t := range open {
		if !slices.Contains(causes, t.Cause) {
			causes = append(causes, t.Cause)
		}
	}
	return causes
}
