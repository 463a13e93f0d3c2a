package supervisor

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/katacron/katacron/proto"
)

// Logs is a directory with one file for each run. The oldest make room for new ones.
type Logs struct {
	dir string

	mu        sync.Mutex
	keepBytes int64
	ended     []logFile // oldest first
	total     int64
}

type logFile struct {
	run   proto.UID
	bytes int64
}

// blockBytes is the least room that a file takes, and so also bounds their number.
const blockBytes = 4096

// creatingSuffix ends the name of a log that is being created.
const creatingSuffix = ".new"

// keptOpenSuffix ends the name of an empty file beside a log that may grow although no supervisor holds it.
const keptOpenSuffix = ".open"

func logName(run proto.UID) string { return run.String() + ".log" }

// OpenLogs keeps keepBytes of the logs of runs that have ended.
func OpenLogs(dir string, keepBytes int64, inFlight map[proto.UID]bool) (*Logs, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	l := &Logs{dir: dir, keepBytes: keepBytes}
	files, err := os.ReadDir(dir)
	for _, file := range files {
		if run, err := proto.ParseUID(strings.TrimSuffix(file.Name(), ".log")); err == nil && !inFlight[run] {
			l.Ended(run)
		} else if filepath.Ext(file.Name()) == creatingSuffix {
			_ = os.Remove(filepath.Join(dir, file.Name())) // it is empty
		}
	}
	return l, err
}

// Keep changes how much is kept, from the end of the next run on.
func (l *Logs) Keep(keepBytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.keepBytes = keepBytes
}

// Has reports whether a run's log is there.
func (l *Logs) Has(run proto.UID) bool { return exists(filepath.Join(l.dir, logName(run))) }

// Ended counts a run's log among those that make room for new ones. It returns the runs whose logs have done so,
// or this run if it has none.
func (l *Logs) Ended(run proto.UID) (gone []proto.UID) {
	path := filepath.Join(l.dir, logName(run))
	_ = os.Remove(path + keptOpenSuffix) // most logs have none
	info, err := os.Stat(path)
	if err != nil {
		return []proto.UID{run}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	size := max(info.Size(), blockBytes)
	l.ended = append(l.ended, logFile{run, size})
	l.total += size
	for ; l.total > l.keepBytes && len(l.ended) > 1; l.ended = l.ended[1:] {
		_ = os.Remove(filepath.Join(l.dir, logName(l.ended[0].run))) // someone may have already
		l.total -= l.ended[0].bytes
		gone = append(gone, l.ended[0].run)
	}
	return gone
}

// Create starts a run's log. It is locked for as long as it is open, by which a reader knows that more may come.
func (l *Logs) Create(run proto.UID) (*os.File, error) {
	// It gets its name once it is locked, or a reader could take it for one that has ended.
	path := filepath.Join(l.dir, logName(run))
	file, err := os.OpenFile(path+creatingSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = file.Close()
		_ = os.Remove(file.Name())
		return nil, err
	}
	return file, nil
}

// KeepOpen starts the log of a run that may have several supervisors. It has not ended until Ended is called.
func (l *Logs) KeepOpen(run proto.UID) error {
	path := filepath.Join(l.dir, logName(run))
	return cmp.Or(os.WriteFile(path+keptOpenSuffix, nil, 0o600), os.WriteFile(path, nil, 0o600))
}

// Continue opens a log that is kept open, at the start of a line, and returns how much it holds.
func (l *Logs) Continue(run proto.UID) (file *os.File, size int64, err error) {
	file, err = os.OpenFile(filepath.Join(l.dir, logName(run)), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, 0, err
	}
	// A full disk must not keep the run from going on, so what cannot be read or written is left out.
	size, _ = file.Seek(0, io.SeekEnd)
	last := []byte{'\n'}
	if _, _ = file.ReadAt(last, max(size-1, 0)); last[0] != '\n' {
		_, _ = file.WriteString("\n")
	}
	return file, size, nil
}

// RoomAfter returns how much one more supervisor may add to a log of maxBytes that holds size already. Each gets half
// of what is left of twice that, and at least as much as a daemon keeps, so that the last attempt's end is there.
func RoomAfter(size, maxBytes int64) int64 {
	return max(maxBytes-size/2, min(maxBytes, proto.MaxOutputEndBytes))
}

// Note adds a line of the runner's own to a log that is kept open.
func (l *Logs) Note(run proto.UID, format string, args ...any) error {
	file, _, err := l.Continue(run)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "[kata] %s\n", fmt.Sprintf(format, args...))
	return cmp.Or(err, file.Close())
}
