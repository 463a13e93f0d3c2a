package backup

import (
	"bufio"
	"context"
	"io"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// ExportOptions says what a backup holds. Its zero value is the whole database and nothing else.
type ExportOptions struct {
	// Project confines it to one project, with that project's tokens and enrollments.
	Project proto.UID
	Files
	// Progress, if set, is told now and then how much is done, from 0 to 1.
	Progress func(done float64)
}

const linesPerProgress = 4096

// Export writes one consistent snapshot. It holds a read transaction meanwhile,
// so in a daemon w should be a file rather than a client.
func Export(ctx context.Context, store *fold.Store, w io.Writer, opts ExportOptions) (summary proto.BackupSummary, err error) {
	out, sum := bufio.NewWriterSize(w, 1<<18), newTally()
	write := func(k kind, data []byte) error {
		// The writer keeps its first error for every later call.
		_, _ = out.WriteString(`{"kind":"`)
		_, _ = out.WriteString(string(k))
		_, _ = out.WriteString(`","data":`)
		_, _ = out.Write(data)
		_, err := out.WriteString("}\n")
		return err
	}
	if err := store.View(func(v *fold.View) error {
		s, lines := &source{v: v, opts: opts}, int64(0)
		s.put = func(k kind, data []byte) error {
			if lines++; lines%linesPerProgress == 0 {
				s.must(ctx.Err())
				if opts.Progress != nil {
					// The records are one half and the events the other; there are no more of the first than of the second.
					events, done := v.Log().Len(), lines
					if k == kindEvent {
						done = events + s.summary.Events
					}
					opts.Progress(float64(done) / float64(2*events))
				}
			}
			sum.add(k, data)
			return write(k, data)
		}
		s.lines()
		summary = s.summary
		return write(kindEnd, s.encode(sum.end()))
	}); err != nil {
		return summary, err
	}
	return summary, out.Flush()
}
