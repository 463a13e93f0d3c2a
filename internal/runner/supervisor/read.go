package supervisor

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/katacron/katacron/proto"
)

// LogPoll is how often whoever follows a log looks for more.
const LogPoll = 50 * time.Millisecond

// mayGrow reports whether a log is kept open, or its supervisor still holds it. A reader asks before it reads, or it
// could miss the end.
func mayGrow(log *os.File) bool {
	return exists(log.Name()+keptOpenSuffix) || syscall.Flock(int(log.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != nil
}

// ReadLog copies a run's log from a directory and, with follow, goes on until the run has ended.
func ReadLog(ctx context.Context, dir string, run proto.UID, follow bool, w io.Writer) error {
	file, err := os.Open(filepath.Join(dir, logName(run)))
	if err != nil {
		return err
	}
	defer file.Close()
	for {
		live := follow && mayGrow(file)
		if _, err := io.Copy(w, file); err != nil || !live {
			return err
		}
		if !sleep(ctx, LogPoll) {
			return ctx.Err()
		}
	}
}

// Read returns at most maxBytes of a run's log, from an offset on.
func (l *Logs) Read(run proto.UID, offset, maxBytes int64) (proto.OutputPiece, error) {
	return l.read(run, func(int64) int64 { return offset }, maxBytes)
}

func (l *Logs) read(
	run proto.UID, offsetIn func(size int64) int64, maxBytes int64,
) (piece proto.OutputPiece, err error) {
	file, err := os.Open(filepath.Join(l.dir, logName(run)))
	if err != nil {
		return piece, err
	}
	defer file.Close()
	piece.Ended = !mayGrow(file)
	if piece.Size, err = file.Seek(0, io.SeekEnd); err != nil {
		return piece, err
	}
	piece.Offset = offsetIn(piece.Size)
	piece.Data = make([]byte, max(min(piece.Size-max(piece.Offset, 0), maxBytes), 0))
	_, err = file.ReadAt(piece.Data, piece.Offset)
	return piece, err
}

// End returns as much of the end of a run's log as a daemon keeps. It starts with a whole line, unless that would
// lose much of it.
func (l *Logs) End(run proto.UID) (proto.OutputEnd, error) {
	const most = proto.MaxOutputEndBytes
	piece, err := l.read(run, func(size int64) int64 { return max(size-most, 0) }, most)
	end := proto.OutputEnd{RunUID: run, Offset: piece.Offset, Data: piece.Data}
	if partial := bytes.IndexByte(end.Data, '\n') + 1; end.Offset > 0 && partial < most/8 {
		end.Offset, end.Data = end.Offset+int64(partial), end.Data[partial:]
	}
	return end, err
}
