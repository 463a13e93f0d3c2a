package backup

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"runtime"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const (
	// An issue's line holds all its metadata, which can be far more than one event.
	maxLineBytes = 256 << 20
	// Any other record is decoded, which can take a hundred times its size.
	// The largest is an event in quarantine.
	maxRecordBytes = 3 << 20
	// Sorting an object's names copies it once for each level.
	maxDepth = 100
	// Lines are parsed a chunk at a time, on other cores, a few chunks ahead of their use.
	chunkBytes   = 256 << 10
	maxAhead     = 8
	lineOverhead = 200
)

// line is one record. Once it is parsed, data is canonical.
type line struct {
	number int
	kind   kind
	data   []byte
	event  *fold.Sealed
	at     fold.Placement
	// err says what is wrong with the line, or why the input ends before it.
	err error
	// unread says that the input could not be read here, so err says nothing of what the line holds.
	unread bool
}

func refuseLine(number int, format string, args ...any) *proto.Error {
	return proto.Errorf(proto.CodeValidation, "line %d: %s", number, fmt.Sprintf(format, args...))
}

func (l *line) parse() {
	// Most of what proto.Canonical costs is its sorting, which a line seldom needs, and its search for
	// duplicate names, which an object that is in order has none of.
	text, err := jsontext.AppendFormat(make([]byte, 0, len(l.data)), l.data, jsontext.AllowDuplicateNames(true))
	if err != nil {
		l.err = refuseLine(l.number, "this is not a whole backup record, so the file was cut short or altered")
		return
	}
	var name []byte
	found := 0
	l.data = nil
	if text[0] == '{' {
		for member, value := range members(text) {
			found++
			if string(member) == "data" && value[0] == '{' {
				l.data = value
			} else if string(member) == "kind" && value[0] == '"' {
				name = value[1 : len(value)-1]
			}
		}
	}
	l.kind = kind(name)
	if found != 2 || l.data == nil || name == nil {
		l.err = refuseLine(l.number, "this is not a backup record, which has a kind and its data; the file was altered")
		return
	}
	if l.kind != kindIssue && len(l.data) > maxRecordBytes {
		l.err = refuseLine(l.number,
			"is longer than the limit of %d MiB for any record but an issue", maxRecordBytes>>20)
		return
	}
	if !inOrder(l.data) {
		if depthOf(l.data) > maxDepth {
			l.err = refuseLine(l.number, "nests deeper than %d levels", maxDepth)
			return
		}
		if l.data, err = proto.Canonical(l.data); err != nil {
			l.err = refuseLine(l.number, "%v; the file was altered", err)
			return
		}
	}
	if l.kind == kindEvent {
		l.unseal()
	}
}

func (l *line) unseal() {
	var e event
	err := proto.Decode(l.data, &e)
	if err == nil {
		l.event, err = fold.VerifyEvent(e.Content, e.ContentHash)
	}
	if err != nil {
		l.err = refuseLine(l.number, "this is not an event as kata writes it, so the file was altered: %v", err)
	}
	l.at = fold.Placement{
		Project:    cmp.Or(e.MergedInto, e.ProjectUID),
		Tag:        e.HubTag,
		ID:         e.ID,
		ReceivedAt: cmp.Or(e.ReceivedAt, e.CreatedAt),
	}
}

// reader yields a backup's lines in order, leaving out blank ones.
type reader struct {
	scanner *bufio.Scanner
	number  int // of the last line scanned
	ended   bool
	ahead   []chunk
	// aheadBytes is the size of the chunks in ahead, so that no line is read beyond a long one.
	aheadBytes int
	ready      []line
}

type chunk struct {
	parsed chan []line
	bytes  int
}

func newReader(r io.Reader) *reader {
	scanner := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	scanner.Buffer(make([]byte, chunkBytes), maxLineBytes)
	searched := 0
	// bufio.ScanLines alone searches a line from its start after each read, which takes minutes for a long one.
	scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if !atEOF && bytes.IndexByte(data[searched:], '\n') < 0 {
			searched = len(data)
			return 0, nil, nil
		}
		searched = 0
		return bufio.ScanLines(data, atEOF)
	})
	return &reader{scanner: scanner}
}

// next returns a line whose err is io.EOF at the end of the input, and must not be called after any err.
func (r *reader) next() *line {
	if len(r.ready) == 0 {
		for !r.ended && r.aheadBytes < maxAhead*chunkBytes && len(r.ahead) < min(2*runtime.GOMAXPROCS(0), maxAhead) {
			r.scanChunk()
		}
		first := r.ahead[0]
		r.ready = <-first.parsed
		r.ahead = r.ahead[1:]
		r.aheadBytes -= first.bytes
	}
	l := &r.ready[0]
	r.ready = r.ready[1:]
	return l
}

func (r *reader) scanChunk() {
	var lines []line
	size := 0
	for size < chunkBytes && !r.ended {
		// After a failed read the scanner still yields the part of a line that it has.
		r.ended = !r.scanner.Scan() || r.scanner.Err() != nil
		if r.ended {
			lines = append(lines, r.ending())
			break
		}
		r.number++
		if text := bytes.TrimSpace(r.scanner.Bytes()); len(text) > 0 {
			lines = append(lines, line{number: r.number, data: bytes.Clone(text)})
			size += len(text) + lineOverhead
		}
	}
	parsed := make(chan []line, 1)
	r.ahead = append(r.ahead, chunk{parsed, size})
	r.aheadBytes += size
	go func() {
		for i := range lines {
			if lines[i].err == nil {
				lines[i].parse()
			}
		}
		parsed <- lines
	}()
}

func (r *reader) ending() line {
	err := r.scanner.Err()
	refusal, ofFile := errors.AsType[*proto.Error](err)
	switch {
	case err == nil:
		return line{number: max(r.number, 1), err: io.EOF}
	case errors.Is(err, bufio.ErrTooLong):
		err = refuseLine(r.number+1, "is longer than the limit of %d MiB", maxLineBytes>>20)
	case ofFile:
		err = refuseLine(r.number+1, "%v", refusal)
	}
	return line{number: r.number + 1, err: err, unread: true}
}

// close waits for the chunks that are still being parsed.
func (r *reader) close() {
	for _, c := range r.ahead {
		<-c.parsed
	}
}
