package daemon

import (
	"fmt"
	"strings"
	"time"

	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
)

// This file holds the checks that a daemon makes of itself.

// A hub may be out of a spoke's reach for this long, as during a restart.
const hubPatience = time.Minute

type check = func() []alert.OwnTrouble

func checkDisk(h home.Dir) check {
	return func() []alert.OwnTrouble {
		room, err := h.Room()
		// The alert ends only with some room to spare, so that a disk at the limit does not flap.
		if err != nil || room.Total == 0 || room.Free >= room.Wanted()+room.Wanted()/4 {
			return nil
		}
		return []alert.OwnTrouble{{
			Alert: proto.Alert{
				Ref:   "daemon/disk",
				Cause: proto.AlertDisk,
				Title: "The daemon's disk is nearly full",
				Detail: fmt.Sprintf("%d MiB are free, and it should have %d MiB. On a full disk, no run is recorded.",
					room.Free>>20, (room.Wanted()+room.Wanted()/4)>>20),
				Command: "kata doctor",
			},
			Unproven: room.Free >= room.Wanted(),
		}}
	}
}

// checkAddressSpace warns before a limit on address space stops all writes. maxSize is zero if there is none.
func checkAddressSpace(h home.Dir, maxSize int64) check {
	return func() []alert.OwnTrouble {
		room, err := h.Room()
		if err != nil || maxSize == 0 || room.Database < maxSize-max(maxSize/8, home.MinFreeBytes/4) {
			return nil
		}
		return []alert.OwnTrouble{{Alert: proto.Alert{
			Ref:   "daemon/address-space",
			Cause: proto.AlertDisk,
			Title: "The database has nearly filled its address space",
			Detail: fmt.Sprintf("It has %d MiB, and may have %d MiB under this process's limit. "+
				"Beyond that, no run is recorded. Raise ulimit -v, or LimitAS under systemd, and start again.",
				room.Database>>20, maxSize>>20),
			Command: "kata doctor",
		}}}
	}
}

func checkBackups(status func() proto.BackupStatus, now func() time.Time) check {
	return func() []alert.OwnTrouble {
		s := status()
		underWay := !s.NextAt.IsZero() && !s.NextAt.After(now())
		if s.LastError == "" && !underWay {
			return nil
		}
		return []alert.OwnTrouble{{
			Alert: proto.Alert{
				Ref:     "daemon/backup",
				Cause:   proto.AlertBackup,
				Title:   "The scheduled backup has failed",
				Detail:  "It failed with: " + s.LastError,
				Command: "kata status",
			},
			Unproven: s.LastError == "",
		}}
	}
}

// checkSync finds the projects in which this daemon is a spoke that cannot sync. Its hub may be down, and
// then nobody else can say so.
func checkSync(store *fold.Store, node *federation.Node) check {
	return func() (found []alert.OwnTrouble) {
		for uid, failure := range node.SyncFailures() {
			var project proto.Project
			// If the store is damaged, the sync's own error says so.
			_ = store.View(func(v *fold.View) error { project, _ = v.Project(uid); return nil })
			t := alert.OwnTrouble{ProjectUID: uid, Patience: hubPatience, Alert: proto.Alert{
				Ref:     "daemon/sync/" + uid.String(),
				Project: project.Name,
				Cause:   proto.AlertSync,
				Title:   "This spoke cannot sync with its hub",
				Detail:  "Its latest sync failed with: " + failure.LastError,
				Command: textio.ShellLine("kata", "federation", "status", "--project", project.Name),
			}}
			if failure.State == proto.StateRefused {
				t.Cause, t.Patience = proto.AlertRefused, 0
			}
			if copied := node.CheckNotCopy(uid); copied != nil {
				why := proto.AsError(copied)
				t.Cause, t.Patience, t.Title = proto.AlertCloned, 0, "This spoke is a copy of another, and runs no jobs"
				t.Detail = fmt.Sprintf("Its syncs fail with: %s. To go on, %s.", why.Message, why.Hint)
			}
			found = append(found, t)
		}
		return found
	}
}

// checkClones tells of the spokes whose homes were copied, and run more than once.
func checkClones(store *fold.Store, node *federation.Node) check {
	return func() (found []alert.OwnTrouble) {
		for _, spoke := range node.ClonedSpokes() {
			var project proto.Project
			// If the store is damaged, every request says so.
			_ = store.View(func(v *fold.View) error { project, _ = v.Project(spoke.ProjectUID); return nil })
			found = append(found, alert.OwnTrouble{ProjectUID: spoke.ProjectUID, Alert: proto.Alert{
				Ref:          "daemon/cloned/" + spoke.UID.String(),
				Project:      project.Name,
				Cause:        proto.AlertCloned,
				Title:        fmt.Sprintf("Spoke %s was cloned, and runs more than once", spoke.Name),
				Machines:     []string{spoke.Name},
				MachineCount: 1,
				Detail: fmt.Sprintf("%d daemons run on copies of its home, as from one disk image. "+
					"The hub serves one of them, and the rest run no jobs and show the state cloned. Stop those, "+
					"or run `kata up --join CODE` on each with a machine code, and they join as new machines. "+
					"Make images before the machine has joined.", spoke.Refused+1),
				Command: textio.ShellLine("kata", "machine", "invite", "--project", project.Name),
			}})
		}
		return found
	}
}

// checkServing tells of a hub that NATS keeps from its spokes. Their own alerts cannot say why.
func checkServing(node *federation.Node) check {
	return func() []alert.OwnTrouble {
		failure := node.ServingFailure()
		if failure == "" {
			return nil
		}
		return []alert.OwnTrouble{{Patience: hubPatience, Alert: proto.Alert{
			Ref:     "daemon/nats",
			Cause:   proto.AlertSync,
			Title:   "This hub cannot serve its spokes",
			Detail:  "Its connection to NATS failed with: " + failure,
			Command: "kata doctor",
		}}}
	}
}

// checkReplaced tells of a hub that has stopped, since a restored copy of it has taken over.
func checkReplaced(store *fold.Store) check {
	return func() (found []alert.OwnTrouble) {
		// If the store is damaged, every request says so.
		_ = store.View(func(v *fold.View) error {
			for _, replaced := range v.Replacements() {
				why := proto.AsError(v.CheckNotReplaced(replaced.ProjectUID))
				found = append(found, alert.OwnTrouble{ProjectUID: replaced.ProjectUID, Alert: proto.Alert{
					Ref:     "daemon/replaced/" + replaced.ProjectUID.String(),
					Project: replaced.Project,
					Cause:   proto.AlertReplaced,
					Title:   "This hub was replaced, and has stopped",
					Detail:  fmt.Sprintf("Writes fail with: %s. To go on, %s.", why.Message, why.Hint),
					Command: "kata status",
				}})
			}
			return nil
		})
		return found
	}
}

// What a revoked token or spoke did cannot be told from other work, so its alert asks someone to look, and then ends.
const lateRevocationAlertLasts = time.Hour

func checkLateRevocations(store *fold.Store, node *federation.Node) check {
	return func() []alert.OwnTrouble {
		const maxNamed = 20
		late := node.LateRevocations()
		if len(late.Names) == 0 || store.Now().Sub(late.At) > lateRevocationAlertLasts {
			return nil
		}
		return []alert.OwnTrouble{{Alert: proto.Alert{
			Ref:   "daemon/late-revocations",
			Cause: proto.AlertRestore,
			Title: "A revoked token or spoke had access again after a restore",
			Detail: fmt.Sprintf("A spoke has handed back the revocation of %s, at %s. "+
				"Whatever that did since the restore stays. Look for new tokens, spokes and jobs; "+
				"`kata cron revert` undoes changes to jobs.",
				strings.Join(late.Names[:min(len(late.Names), maxNamed)], ", "), late.At.Format(time.RFC3339)),
			Command: "kata tokens list",
		}}}
	}
}
