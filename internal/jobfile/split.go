package jobfile

import (
	"bytes"
	"errors"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// splitter cuts a stream of JSON values into documents.
type splitter struct {
	file    string
	text    []byte
	sources []Source
	// line is that of the byte at counted. Documents come in order, so each newline is counted once.
	line, counted int
}

func split(file string, text []byte) ([]Source, error) {
	s := &splitter{file: file, text: text, line: 1}
	for decoder := s.decoder(0, len(text)); ; {
		value, err := decoder.ReadValue()
		if errors.Is(err, io.EOF) {
			return s.sources, nil
		}
		if err != nil {
			return nil, s.malformed(err)
		}
		end := int(decoder.InputOffset())
		s.addAll(end-len(value), end)
		if len(s.sources) > maxDocuments {
			return nil, fileError(file, s.line, "has more than the limit of %d documents", maxDocuments)
		}
	}
}

// decoder leaves duplicate names to the decoding of a document, which can say which it is.
func (s *splitter) decoder(start, end int) *jsontext.Decoder {
	return jsontext.NewDecoder(bytes.NewBuffer(s.text[start:end]), jsontext.AllowDuplicateNames(true))
}

// addAll adds the documents in a well-formed value. That is the value itself, unless it is an array or a wrapper.
func (s *splitter) addAll(start, end int) {
	decoder := s.decoder(start, end)
	member, partial := unwrap(s.text[start:end])
	for member != "" && decoder.StackPointer() != jsontext.Pointer("/"+member) {
		if _, err := decoder.ReadToken(); err != nil {
			return
		}
	}
	isArray := decoder.PeekKind() == '['
	if isArray {
		_, _ = decoder.ReadToken()
	}
	for more := true; more && len(s.sources) <= maxDocuments; more = isArray {
		item, err := decoder.ReadValue()
		if err != nil {
			return
		}
		end := start + int(decoder.InputOffset())
		s.add(end-len(item), end, partial)
	}
}

// unwrap recognizes what `kubectl get` prints for several objects, and what `show` and `list` print. It returns
// the member that holds the documents, if there is one, and whether the list has more pages.
func unwrap(value []byte) (member string, partial bool) {
	var members map[string]jsontext.Value
	if json.Unmarshal(value, &members) != nil {
		return "", false
	}
	kind := textOf(members["kind"])
	if members["items"].Kind() == '[' && (kind == "List" || kind == scheduledFunctionKind+"List") {
		var list struct {
			Continue string `json:"continue"`
		}
		_ = json.Unmarshal(members["metadata"], &list) // it may have none
		return "items", list.Continue != ""
	}
	partial = textOf(members["next_cursor"]) != ""
	delete(members, "next_cursor")
	delete(members, "kata_api_version")
	delete(members, "events")
	for name, kind := range printedMembers {
		if len(members) == 1 && members[name].Kind() == kind {
			return name, partial
		}
	}
	return "", false
}

var printedMembers = map[string]jsontext.Kind{"job": '{', "jobs": '[', "workflow": '{', "workflows": '['}

// textOf returns the text of a string, and "" for any other value.
func textOf(value jsontext.Value) (text string) {
	_ = json.Unmarshal(value, &text)
	return text
}

func (s *splitter) add(start, end int, partial bool) {
	s.line += bytes.Count(s.text[s.counted:start], []byte("\n"))
	s.counted = start
	if text := jsontext.Value(s.text[start:end]); text.Kind() != 'n' {
		s.sources = append(s.sources, Source{File: s.file, Line: s.line, Partial: partial, text: text})
	}
}

func (s *splitter) malformed(err error) error {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok {
		return fileError(s.file, 0, "malformed JSON: %v", err)
	}
	before := s.text[:min(int(syntax.ByteOffset), len(s.text))]
	cause := syntax.Err.Error()
	if errors.Is(err, io.ErrUnexpectedEOF) {
		cause = "the input ends before the value does"
	}
	line := bytes.Count(before, []byte("\n")) + 1
	column := len(before) - bytes.LastIndexByte(before, '\n')
	return fileError(s.file, line, "malformed JSON at column %d: %s", column, cause)
}
