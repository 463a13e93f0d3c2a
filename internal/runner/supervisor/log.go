package supervisor

import (
	"bytes"
	"fmt"
	"os"
	"sync"
	"syscall"
)

// Log is one run's output. Past its bound it keeps the start and the end. A
// write never fails: a full disk must not break the job's pipe.
type Log struct {
	mu   sync.Mutex
	file *os.File
	room int64
	end  tail
	// step is the step that wrote last, and midLine says that its line has not ended.
	step    string
	midLine bool
	// marked is kept between writes only so that they make no garbage.
	marked []byte
}

// StartBytes returns how much of a log of maxBytes is written as it comes. The rest is for the end of the output.
func StartBytes(maxBytes int64) int64 { return maxBytes - maxBytes/4 }

// newLog keeps about maxBytes in a file that Logs.Create has made.
func newLog(file *os.File, maxBytes int64) *Log {
	room := StartBytes(maxBytes)
	return &Log{file: file, room: room, end: tail{limit: int(maxBytes - room)}}
}

// write marks each line with its step, if there is one, since steps write at once.
func (l *Log) write(step string, p []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	out := l.marked[:0]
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
	l.marked = out
	if n := min(l.room, int64(len(out))); n > 0 {
		_, _ = l.file.Write(out[:n])
		out = out[n:]
		l.room -= n
	}
	_, _ = l.end.Write(out)
}

// Note adds a line of the supervisor's own.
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

// Close ends the log. The file stays open, since it is the supervisor's standard error too.
func (l *Log) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	end := l.end.trim()
	if l.end.dropped > 0 {
		_, _ = fmt.Fprintf(l.file, "\n[kata] %d bytes of output are left out here\n", l.end.dropped)
	}
	_, _ = l.file.Write(end)
	_ = syscall.Flock(int(l.file.Fd()), syscall.LOCK_UN)
}
