package supervisor

import (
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
	info, err := os.Stat(filepath.Join(l.dir, logName(run)))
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
