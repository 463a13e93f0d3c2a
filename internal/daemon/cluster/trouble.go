package cluster

import (
	"errors"
	"fmt"
	"math"
	"time"
)

// This file says what is wrong with a member, as far as it can tell by itself.

const (
	// A member that has failed to store an entry may get no other to try, so that failure is forgotten after this long.
	storageFailureLasts = 30 * time.Second
	// No write to a disk that works takes this long.
	hungAfter = 10 * time.Second
)

var errDiskHangs = errors.New("a write to its disk has not returned for " + hungAfter.String())

// checkDisk fails while a write hangs. A leader then sends no heartbeat. Those touch no disk, so it would otherwise
// stay the leader, and take no write.
func (m *Member) checkDisk() error {
	if m.storage.entries.storing.isPast(hungAfter) || m.machine.storing.isPast(hungAfter) {
		return errDiskHangs
	}
	return nil
}

// storageTrouble returns why the member cannot keep up with its cluster, or nil.
func (m *Member) storageTrouble() error {
	if err := m.checkDisk(); err != nil {
		return err
	}
	for _, f := range []*failure{&m.machine.failure, &m.storage.entries.failure, &m.snapshots.failure} {
		if err := f.within(storageFailureLasts); err != nil {
			return fmt.Errorf("it cannot store what the cluster commits: %w", err)
		}
	}
	return nil
}

// cannotLead keeps a member from winning an election that it could make no use of.
func (m *Member) cannotLead() error {
	const briefly = 4 * electionTimeout // all the others may be no better off
	return errors.Join(
		m.running.Err(),
		m.checkDisk(),
		m.machine.failure.within(briefly),
		m.storage.entries.failure.within(briefly),
		m.leadFailure.within(briefly),
	)
}

// trouble returns what is wrong with this member, as far as it can tell by itself, or "".
func (m *Member) trouble() string {
	if err := m.storageTrouble(); err != nil {
		return err.Error()
	}
	if err := m.leadFailure.within(leadFailureLasts); err != nil {
		return "it could not run the hub when it was elected: " + err.Error()
	}
	return m.opts.Trouble()
}

// room returns how large a database the member could be sent. After a failure to store one, it asks for a pause.
func (m *Member) room() int64 {
	if m.snapshots.failure.within(storageFailureLasts) != nil {
		return 0
	}
	if room, err := m.db.Home.Room(); err == nil && room.Total > 0 {
		return room.Free
	}
	return math.MaxInt64
}
