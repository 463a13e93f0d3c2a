package supervisor

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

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
	name  string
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

// Ended counts a run's log, if it has one, among those that make room for new ones.
func (l *Logs) Ended(run proto.UID) {
	name := logName(run)
	info, err := os.Stat(filepath.Join(l.dir, name))
	if err != nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	size := max(info.Size(), blockBytes)
	l.ended = append(l.ended, logFile{name, size})
	l.total += size
	for ; l.total > l.keepBytes && len(l.ended) > 1; l.ended = l.ended[1:] {
		_ = os.Remove(filepath.Join(l.dir, l.ended[0].name)) // someone may have already
		l.total -= l.ended[0].bytes
	}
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

// ReadLog copies a run's log from a directory and, with follow, goes on until the run has ended.
func ReadLog(ctx context.Context, dir string, run proto.UID, follow bool, w io.Writer) error {
	file, err := os.Open(filepath.Join(dir, logName(run)))
	if err != nil {
		return err
	}
	defer file.Close()
	for {
		live := follow && syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != nil
		if _, err := io.Copy(w, file); err != nil || !live {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
}
