package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// plan returns the faults in the order that the seed gives them.
// Roles take turns, so that even a short plan has each fault in each role.
func (s *soak) plan(kills int) (faults []func()) {
	roles := [][]*member{{s.hub}, s.spokes, s.runners}
	add := func(n int, among [][]*member, fault func(*member)) {
		for i := range max(n, len(among)) {
			role := among[i%len(among)]
			m := role[s.random.IntN(len(role))]
			faults = append(faults, func() { fault(m) })
		}
	}
	add(kills, roles, s.crash)
	add(kills/3, roles[1:], s.cut)
	add(kills/4, roles[1:], s.stall)
	add(kills/20, roles, s.outage)
	add(kills/8, roles[2:], s.restart)
	add(kills/12, roles[:2], s.backUp)
	for range kills / 8 {
		faults = append(faults, func() { s.setFailing(s.oneIn(2)) })
	}
	add(kills/20, roles[:2], s.restore)
	if canFillDisks {
		add(kills/12, roles, s.fill)
	}
	s.random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	if canFillDisks {
		// Later on, a runner's file may have more free pages than a fill lasts for.
		faults = slices.Insert(faults, 0, func() { s.fill(s.runners[0]) })
	}
	return faults
}

func (s *soak) upTo(d time.Duration) time.Duration { return time.Duration(s.random.Int64N(int64(d))) }

func (s *soak) oneIn(n int) bool { return s.random.IntN(n) == 0 }

// note counts a fault, and adds it to the timeline that a failure leaves.
func (s *soak) note(fault string, m *member) {
	s.tally[fault+" "+string(m.role)]++
	s.addToTimeline(fault, m.name)
}

func (s *soak) addToTimeline(words ...string) {
	s.appendTo("faults", fmt.Sprintln(time.Now().UTC().Format("15:04:05.000"), strings.Join(words, " ")))
}

// kill strikes at any time, or at one of the two that are worst for a daemon's clients.
func (s *soak) kill(m *member) {
	switch moment := s.random.IntN(3); {
	case m.apiProxy == nil:
	case moment == 0: // just after an acknowledgement, when a write that is not yet in the file would be lost
		select {
		case <-m.acknowledged:
		case <-time.After(4 * writerPause):
		}
	case moment == 1: // with writes done and their answers still on the way, so that they are sent again
		m.apiProxy.stall(patience, false)
		time.Sleep(writerPause)
		defer func() { m.apiProxy.cut(0); m.apiProxy.clearFaults() }()
	}
	s.stop(m, syscall.SIGKILL)
	s.note("kill", m)
}

// crash sometimes takes a second member down with the first.
func (s *soak) crash(m *member) {
	victims := []*member{m}
	if other := s.members()[s.random.IntN(len(s.members()))]; s.oneIn(6) && other != m {
		victims = append(victims, other)
	}
	for _, m := range victims {
		s.kill(m)
	}
	time.Sleep(s.upTo(400 * time.Millisecond))
	for _, m := range victims {
		s.start(m)
	}
}

// A cut or a stall lasts into the faults that follow it.
func (s *soak) cut(m *member) {
	s.note("cut", m)
	m.uplink.cut(s.upTo(2 * time.Second))
}

// The longest stalls outlast a lock, and the timeouts of spokes and runners.
func (s *soak) stall(m *member) {
	s.note("stall", m)
	longest := 2 * time.Second
	if s.oneIn(3) {
		longest = 10 * time.Second
	}
	m.uplink.stall(s.upTo(longest), s.oneIn(2))
}

// outage keeps the hub down, or a link cut, for longer than a lock lasts.
func (s *soak) outage(m *member) {
	s.note("outage", m)
	length := soakLock + time.Second + s.upTo(2*time.Second)
	if m != s.hub {
		m.uplink.cut(length)
		time.Sleep(length)
		return
	}
	s.stop(m, syscall.SIGTERM)
	time.Sleep(length)
	s.start(m)
}

// restart replaces a runner as systemd does, or with a new one beside it while it drains.
func (s *soak) restart(r *member) {
	s.note("restart", r)
	if s.oneIn(2) {
		s.stop(r, syscall.SIGUSR1)
		s.start(r)
		return
	}
	old := r.process
	s.check(old.cmd.Process.Signal(syscall.SIGTERM))
	// The new runner's log must not replace this one's.
	s.check(os.Rename(s.path(r.name+".log"), s.path(r.name+".draining")))
	s.start(r)
	s.retire(r, old, true, ".draining")
}

func (s *soak) fill(m *member) {
	s.note("fill", m)
	if m == s.hub {
		s.watch.hubIsFull.Store(true)
		defer s.watch.hubIsFull.Store(false)
	}
	s.check(m.disk.setFull(true, m.process))
	if m.role == roleRunner {
		s.awaitDiskComplaint(m)
	} else {
		s.expectRefusal(m)
		time.Sleep(500*time.Millisecond + s.upTo(time.Second))
		s.expectReads(m)
	}
	// A commit that failed halfway must leave a file that opens.
	if s.oneIn(2) {
		s.kill(m)
		if m.role != roleRunner && m.disk.mounted {
			s.start(m)
			s.expectReads(m)
		}
	}
	if m.process != nil || m.disk.mounted {
		s.check(m.disk.setFull(false, m.process))
	}
	if m.process == nil {
		s.start(m)
	}
	if m.role != roleRunner {
		s.await(m.name+" to take writes again", func() bool { return s.write(m, issueWrite("")) == nil })
	}
}

// awaitDiskComplaint waits a while for a runner to say that it cannot write.
func (s *soak) awaitDiskComplaint(r *member) {
	complaints := func() int { return strings.Count(contents(s.path(r.name+".log")), "the disk is full") }
	before := complaints()
	for end := time.Now().Add(4 * time.Second); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		if complaints() > before {
			s.tally["starved"]++
			time.Sleep(s.upTo(time.Second))
			return
		}
	}
}

// expectRefusal writes until a database has used up its free pages.
func (s *soak) expectRefusal(d *member) {
	var err error
	s.await(d.name+" to refuse a write", func() bool {
		err = s.write(d, issueWrite(strings.Repeat("x", 64<<10)))
		return err != nil
	})
	if e := proto.AsError(err); e.Code != proto.CodeStorageFull || !strings.Contains(e.Message, "the disk is full") {
		s.Errorf("on a full disk, %s answers %s: %v", d.name, e.Code, err)
	}
}

func (s *soak) expectReads(d *member) {
	if page, err := d.project().Issues(s.Context(), client.IssuesOptions{}); err != nil || len(page.Issues) == 0 {
		s.Errorf("on a full disk, %s lists %d issues: %v", d.name, len(page.Issues), err)
	}
}

func (s *soak) backUp(d *member) {
	s.note("backup", d)
	file := s.path(fmt.Sprintf("%s-%d.jsonl.zst", d.name, len(d.backups)))
	s.kata(d, "export", "--with-keys", "--output", file)
	d.backups = append(d.backups, file)
}

// restore destroys a daemon's home, and imports one of its last two backups.
//
// That may lose exactly the events that the destroyed database held, and neither the
// backup nor a peer does. A write that had gone missing before is not among them.
func (s *soak) restore(d *member) {
	// Mostly the fleet has got over the last restore, so that little has only one copy.
	if !s.oneIn(4) {
		for _, spoke := range s.spokes {
			spoke.uplink.clearFaults()
			s.await(spoke.name+" to sync", func() bool { return errorOf(spoke.project().Sync(s.Context())) == nil })
		}
		time.Sleep(s.upTo(500 * time.Millisecond))
	}
	s.kill(d)
	s.note("restore", d)
	if d == s.hub {
		s.appendTo(spansFile, "restore - - -\n")
	}
	only := s.eventsOnDisk(d)
	s.wipe(d)
	s.kata(d, "import", "--input", d.backups[max(len(d.backups)-1-s.random.IntN(2), 0)])
	for uid := range s.eventsOnDisk(d) {
		delete(only, uid)
	}
	s.tally["rolled back"] += len(only)
	for _, peer := range s.daemons() {
		if peer != d {
			for _, e := range s.events(peer) {
				delete(only, e.UID)
			}
		}
	}
	for _, data := range only {
		var e proto.Content
		s.check(proto.Decode(data, &e))
		s.ledger.lost = append(s.ledger.lost, e)
	}
	s.start(d)
}

func (s *soak) wipe(d *member) {
	for _, file := range must(os.ReadDir(d.disk.path)) {
		s.check(os.RemoveAll(filepath.Join(d.disk.path, file.Name())))
	}
}

func (s *soak) eventsOnDisk(d *member) map[proto.UID][]byte {
	events := map[proto.UID][]byte{}
	s.check(home.Dir(d.disk.path).WithStore(s.Context(), func(store *fold.Store) error {
		return store.View(func(v *fold.View) error {
			for r := range v.ProjectRecords(s.projectUID, 0) {
				events[r.UID] = slices.Clone(r.Data)
			}
			return nil
		})
	}))
	return events
}

func (s *soak) events(d *member) (all []proto.Event) {
	for opts := (client.EventsOptions{Limit: proto.MaxPageSize}); ; {
		page, err := d.project().Events(s.Context(), opts)
		s.check(err)
		if len(page.Events) == 0 {
			return all
		}
		all = append(all, page.Events...)
		opts.AfterID = page.NextAfterID
	}
}
