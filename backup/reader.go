package backup

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/katacron/katacron/proto"
)

// An issue's line holds all its metadata, which can be far more than one event.
const maxLineBytes = 256 << 20

type line struct {
	number int
	Kind   kind           `json:"kind"`
	Data   jsontext.Value `json:"data"`
}

func refuseLine(number int, format string, args ...any) error {
	return proto.Errorf(proto.CodeValidation, "line %d: %s", number, fmt.Sprintf(format, args...))
}

// reader yields a backup's lines with their data made canonical, and checks the
// frame around them: meta first, and an end that accounts for every line.
type reader struct {
	scanner *bufio.Scanner
	number  int
	sum     *tally
}

func newReader(r io.Reader) *reader {
	scanner := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	scanner.Buffer(make([]byte, 1<<16), maxLineBytes)
	return &reader{scanner: scanner, sum: newTally()}
}

// scan returns io.EOF at the end of the input.
func (r *reader) scan() (line, error) {
	// After a failed read the scanner still yields the part of a line that it has.
	for r.scanner.Scan() && r.scanner.Err() == nil {
		r.number++
		text := bytes.TrimSpace(r.scanner.Bytes())
		if len(text) == 0 {
			continue
		}
		l := line{number: r.number}
		err := proto.Decode(text, &l)
		if err == nil {
			l.Data, err = proto.Canonical(l.Data)
		}
		if err != nil {
			return l, refuseLine(r.number, "this is not a whole backup record, so the file was cut short or altered: %v", err)
		}
		return l, nil
	}
	if errors.Is(r.scanner.Err(), bufio.ErrTooLong) {
		return line{}, refuseLine(r.number+1, "is longer than the limit of %d MiB", maxLineBytes>>20)
	}
	return line{}, cmp.Or(r.scanner.Err(), io.EOF)
}

func (r *reader) meta() (meta, error) {
	var header meta
	l, err := r.scan()
	if _, malformed := errors.AsType[*proto.Error](err); err != nil && !malformed && !errors.Is(err, io.EOF) {
		return header, err
	}
	// Read loosely, so that a newer version is refused as that, whatever it has added.
	if err != nil || l.Kind != kindMeta || json.Unmarshal(l.Data, &header) != nil || header.Format != formatName {
		return header, refuseLine(max(r.number, 1), "this is not a katacron backup, which starts with a meta record on one line")
	}
	if header.Version != formatVersion {
		return header, refuseLine(l.number, "the backup has format version %d and this kata reads version %d; upgrade kata", header.Version, formatVersion)
	}
	if missing := header.Features.Without(proto.SupportedFeatures()); len(missing) > 0 {
		return header, refuseLine(l.number, "the backup requires %q, which this kata does not support; upgrade kata", missing)
	}
	r.sum.add(l.Kind, l.Data)
	return header, nil
}

// next returns io.EOF together with the end record.
func (r *reader) next() (line, error) {
	l, err := r.scan()
	switch {
	case errors.Is(err, io.EOF):
		return l, refuseLine(r.number, "the file ends here without an end record; it was cut short")
	case err != nil:
		return l, err
	case l.Kind == kindEnd:
		return l, io.EOF
	}
	r.sum.add(l.Kind, l.Data)
	return l, nil
}

// checkCounts refuses an end record that has other counts, or that something follows.
func (r *reader) checkCounts(last line) (end, error) {
	var stated end
	if err := proto.Decode(last.Data, &stated); err != nil {
		return stated, refuseLine(last.number, "%v", err)
	}
	found := r.sum.end().Counts
	kinds := maps.Clone(found)
	maps.Copy(kinds, stated.Counts)
	for _, k := range slices.Sorted(maps.Keys(kinds)) {
		if found[k] != stated.Counts[k] {
			return stated, refuseLine(last.number, "the end record counts %d %q lines and the file has %d; lines were lost or added", stated.Counts[k], k, found[k])
		}
	}
	if _, err := r.scan(); !errors.Is(err, io.EOF) {
		return stated, cmp.Or(r.scanner.Err(), refuseLine(r.number, "something follows the end record"))
	}
	return stated, nil
}
