package supervisor

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/katacron/katacron/proto"
)

// Logs is a directory with one file for each run. The oldest make room for new ones.
type Logs struct {
	dir                 string
	runBytes, keepBytes int64

	mu    sync.Mutex
	ended []logFile // oldest first
	total int64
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

// OpenLogs keeps about runBytes of each run's output, and keepBytes of all that have ended.
func OpenLogs(dir string, runBytes, keepBytes int64) (*Logs, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	l := &Logs{dir: dir, runBytes: runBytes, keepBytes: keepBytes}
	files, err := os.ReadDir(dir)
	for _, file := range files {
		if info, err := file.Info(); err == nil && filepath.Ext(file.Name()) == ".log" {
			l.add(file.Name(), info.Size())
		} else if filepath.Ext(file.Name()) == creatingSuffix {
			_ = os.Remove(filepath.Join(dir, file.Name())) // it is empty
		}
	}
	return l, err
}

func (l *Logs) add(name string, size int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	size = max(size, blockBytes)
	l.ended = append(l.ended, logFile{name, size})
	l.total += size
	for ; l.total > l.keepBytes && len(l.ended) > 1; l.ended = l.ended[1:] {
		_ = os.Remove(filepath.Join(l.dir, l.ended[0].name)) // someone may have already
		l.total -= l.ended[0].bytes
	}
}

// Log is one run's output. Past its bound it keeps the start and the end. A
// write never fails: a full disk must not break the job's pipe.
type Log struct {
	logs *Logs
	name string

	mu   sync.Mutex
	file *os.File
	room int64
	end  tail
	// step is the step that wrote last, and midLine says that its line has not ended.
	step    string
	midLine bool
}

// Create starts a run's log. It stays locked until Close, by which a reader knows that more may come.
func (l *Logs) Create(run proto.UID) (*Log, error) {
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
	endBytes := l.runBytes / 4
	return &Log{
		logs: l,
		name: logName(run),
		file: file,
		room: l.runBytes - endBytes,
		end:  tail{limit: int(endBytes)},
	}, nil
}

// write marks each line with its step, if there is one, since steps write at once.
func (l *Log) write(step string, p []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var out []byte
	for line := range bytes.Lines(p) {
		if l.midLine && l.step != step {
			out = append(out, '\n')
			l.midLine = false
		}
		if !l.midLine && step != "" {
			out = append(append(append(out, '['), step...), "] "...)
		}
		out = append(out, line...)
		l.step = step
		l.midLine = line[len(line)-1] != '\n'
	}
	if n := min(l.room, int64(len(out))); n > 0 {
		_, _ = l.file.Write(out[:n])
		out = out[n:]
		l.room -= n
	}
	_, _ = l.end.Write(out)
}

// Note adds a line of the runner's own.
func (l *Log) Note(format string, args ...any) {
	l.write("kata", fmt.Appendf(nil, format+"\n", args...))
}

type stepWriter struct {
	log  *Log
	step string
}

func (w stepWriter) Write(p []byte) (int, error) {
	w.log.write(w.step, p)
	return len(p), nil
}

// Close ends the log.
func (l *Log) Close() {
	end := l.end.trim()
	if l.end.dropped > 0 {
		_, _ = fmt.Fprintf(l.file, "\n[kata] %d bytes of output are left out here\n", l.end.dropped)
	}
	_, _ = l.file.Write(end)
	size, _ := l.file.Seek(0, io.SeekEnd)
	// Closing alone may not unlock, because a child that is being started shares the descriptor for a moment.
	_ = syscall.Flock(int(l.file.Fd()), syscall.LOCK_UN)
	_ = l.file.Close()
	l.logs.add(l.name, size)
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
