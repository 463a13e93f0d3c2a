package jobfile

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/proto"
)

// Source is where a document was written.
type Source struct {
	File string
	// Number counts the file's documents from 1, leaving out empty ones.
	Number int
	Line   int
	// Partial says that the document is in one page of a list that goes on.
	Partial bool

	// text is JSON with the lines of the file, even if that was YAML.
	text jsontext.Value
	// spelling maps a request's fields to the document's own names for them.
	spelling map[string]string
}

func (s Source) String() string { return fmt.Sprintf("%s, line %d", s.File, s.Line) }

// Blame returns err as an error about this document. If its message starts with
// a field, it gets that field's line and the document's name for it.
func (s Source) Blame(err error) *proto.Error {
	e := *proto.AsError(err)
	var about struct {
		Field   string         `json:"field"`
		Current jsontext.Value `json:"current"`
	}
	_ = json.Unmarshal(e.Data, &about) // it may have none
	field, rest, named := strings.Cut(e.Message, ": ")
	named = named && (field == about.Field || !strings.Contains(field, " "))
	if named {
		if own, ok := s.spelling[field]; ok {
			field = own
		}
		e.Message = field + ": " + rest
		s.Line = s.lineOf(field)
	}
	e.Message = fmt.Sprintf("%s (document %d): %s", s, s.Number, e.Message)
	data := map[string]any{"file": s.File, "line": s.Line, "document": s.Number}
	if named {
		data["field"] = field
	}
	if about.Current != nil {
		data["current"] = about.Current
	}
	e.Data, _ = proto.Encode(data)
	return &e
}

// lineOf returns the line of a field or, if it is missing, of the nearest around it.
func (s Source) lineOf(field string) int {
	f := finder{
		field:   "." + strings.NewReplacer("[", ".", "]", "", `"`, "").Replace(field) + ".",
		decoder: jsontext.NewDecoder(bytes.NewBuffer(s.text), jsontext.AllowDuplicateNames(true)),
	}
	f.enter(".")
	return s.Line + bytes.Count(s.text[:f.offset], []byte("\n"))
}

// finder walks well-formed JSON, entering only the values on the way to a field.
type finder struct {
	field   string
	decoder *jsontext.Decoder
	// longest is the length of the nearest path yet, and offset where that stands.
	longest int
	offset  int64
}

func (f *finder) enter(path string) {
	token, _ := f.decoder.ReadToken()
	kind := token.Kind()
	if len(path) > f.longest {
		f.longest, f.offset = len(path), f.decoder.InputOffset()
	}
	if kind != '{' && kind != '[' {
		return
	}
	for i := 0; !slices.Contains([]jsontext.Kind{'}', ']', 0}, f.decoder.PeekKind()); i++ {
		name := strconv.Itoa(i)
		if kind == '{' {
			token, _ = f.decoder.ReadToken()
			name = token.String()
		}
		inner := path + name + "."
		if !strings.HasPrefix(f.field, inner) {
			_ = f.decoder.SkipValue()
			continue
		}
		// Of a name that appears twice, the second is at fault.
		if kind == '{' && (len(inner) > f.longest || inner == f.field) {
			f.longest, f.offset = len(inner), f.decoder.InputOffset()
		}
		f.enter(inner)
	}
	_, _ = f.decoder.ReadToken()
}

func fileError(file string, line int, format string, args ...any) *proto.Error {
	place := file
	if line > 0 {
		place += ", line " + strconv.Itoa(line)
	}
	e := proto.Errorf(proto.CodeValidation, "%s: %s", place, fmt.Sprintf(format, args...))
	e.Data, _ = proto.Encode(struct {
		File string `json:"file"`
		Line int    `json:"line,omitzero"`
	}{file, line})
	return e
}
