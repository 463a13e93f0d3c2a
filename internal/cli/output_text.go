package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/proto"
)

// This file prints a run's output as it arrives, so that a log of any size takes little memory.

// textWriter converts output that comes in pieces. It holds back an end that the next piece may complete: part of
// a character, or the first half of CR LF.
type textWriter struct {
	w       io.Writer
	convert func(string) string
	held    []byte
}

func (w *textWriter) Write(p []byte) (int, error) {
	text := append(w.held, p...) //nolint:gocritic // held is replaced below
	end := len(text)
	for i := max(end-utf8.UTFMax+1, 0); i < end; i++ {
		if utf8.RuneStart(text[i]) && !utf8.FullRune(text[i:]) || i == len(text)-1 && text[i] == '\r' {
			end = i
		}
	}
	_, err := io.WriteString(w.w, w.convert(string(text[:end])))
	w.held = text[end:]
	return len(p), err
}

// Close writes what is held back.
func (w *textWriter) Close() error {
	_, err := io.WriteString(w.w, w.convert(string(w.held)))
	return err
}

type unconverted struct{ io.Writer }

func (unconverted) Close() error { return nil }

// terminalSafe keeps a job's output from driving the terminal that shows it. Anything else gets its bytes.
func terminalSafe(w io.Writer) io.WriteCloser {
	if !isTerminal(w) {
		return unconverted{w}
	}
	return &textWriter{w: w, convert: func(text string) string {
		return inert(strings.ReplaceAll(text, "\r\n", "\n"), "\n\t")
	}}
}

// printOutput prints what copyTo writes: as it is or, with --json, as a member of one object. That object is whole
// even if copyTo fails on the way, and is left out if it fails before any output.
func (a *app) printOutput(run proto.UID, copyTo func(io.Writer) error) error {
	if !a.json {
		w := terminalSafe(a.out)
		return cmp.Or(copyTo(w), w.Close())
	}
	opening := fmt.Sprintf(`{"kata_api_version":1,"run_uid":%q,"output":"`, run)
	w := &textWriter{w: a.out, convert: func(text string) string {
		quoted, _ := jsontext.AppendQuote(nil, strings.ToValidUTF8(text, "\uFFFD")) // valid text cannot fail
		text, opening = opening+string(quoted[1:len(quoted)-1]), ""
		return text
	}}
	err := copyTo(w)
	if err != nil && opening != "" {
		return err
	}
	err = cmp.Or(err, w.Close())
	_, closeErr := io.WriteString(a.out, "\"}\n")
	return cmp.Or(err, closeErr)
}
