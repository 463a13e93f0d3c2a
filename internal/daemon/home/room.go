package home

import (
	"os"
	"syscall"
)

// MinFreeBytes is the least room that a daemon needs, since its database grows by up to 16 MiB at a time.
const MinFreeBytes = 64 << 20

// Room is the space on a home's disk, in bytes.
type Room struct{ Free, Total, Database int64 }

// Room measures the home's disk.
func (h Dir) Room() (Room, error) {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(string(h), &disk); err != nil {
		return Room{}, err
	}
	block := int64(disk.Bsize) //nolint:unconvert // the types differ between systems
	room := Room{Free: int64(disk.Bavail) * block, Total: int64(disk.Blocks) * block}
	if info, err := os.Stat(h.Path(DatabaseFile)); err == nil {
		room.Database = info.Size()
	}
	return room, nil
}

// Wanted returns the room below which the disk is nearly full. A backup, a restore or a compaction needs the
// database's size again, and other programs can fill the last twentieth of a small disk in moments.
func (r Room) Wanted() int64 { return max(MinFreeBytes+r.Database, min(r.Total/20, 1<<30)) }
