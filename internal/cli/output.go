package cli

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"golang.org/x/term"

	"github.com/katacron/katacron/proto"
)

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// inert spells out the characters with which users' text could drive a
// terminal or reorder what it shows, but for those in keep.
func inert(s, keep string) string {
	var out strings.Builder
	for _, r := range s {
		if (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) && !strings.ContainsRune(keep, r) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// page is output for people. Everything put on it is made inert.
type page struct{ w *tabwriter.Writer }

func text(value any) string {
	switch v := value.(type) {
	case time.Time:
		if v.IsZero() {
			return ""
		}
		return v.UTC().Format(time.RFC3339)
	case proto.UID:
		if v.IsZero() {
			return ""
		}
	}
	return inert(fmt.Sprint(value), "")
}

// row prints cells that line up with those of the rows around it.
func (p page) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if texts[i] = text(cell); texts[i] == "" {
			texts[i] = "-"
		}
	}
	fmt.Fprintln(p.w, strings.Join(texts, "\t"))
}

// field prints a named value, unless it is empty.
func (p page) field(name string, value any) {
	if text(value) != "" {
		p.row(name+":", value)
	}
}

func (p page) line(format string, args ...any) {
	fmt.Fprintln(p.w, inert(fmt.Sprintf(format, args...), ""))
}

// block prints text of several lines, indented so that it cannot pass for ours.
func (p page) block(s string) {
	for line := range strings.Lines(s) {
		p.line("    %s", strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    "))
	}
}

func (p page) change(c proto.FieldChange) {
	p.line("    %s: %s -> %s", c.Field, cmp.Or(c.From, "(none)"), cmp.Or(c.To, "(none)"))
}

// table prints a list, or says that it is empty.
func table[T any](p page, items []T, empty, header string, cells func(T) []any) {
	if len(items) == 0 {
		p.line("%s", empty)
		return
	}
	fmt.Fprintln(p.w, strings.ReplaceAll(header, " ", "\t"))
	for _, item := range items {
		p.row(cells(item)...)
	}
}

// show prints body, a JSON object, if JSON was asked for, and else draws it for people.
func (a *app) show(body any, draw func(page)) error {
	if !a.json {
		p := page{tabwriter.NewWriter(a.out, 0, 0, 2, ' ', 0)}
		draw(p)
		return p.w.Flush()
	}
	data, err := proto.Encode(body)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(a.out, "{\"kata_api_version\":1,%s\n", data[1:])
	return err
}

// showOrPipe is show for the commands that print JSON whenever no person is reading.
func (a *app) showOrPipe(body any, draw func(page)) error {
	asked := a.json
	defer func() { a.json = asked }()
	a.json = asked || !isTerminal(a.out)
	return a.show(body, draw)
}

// note tells a person something beside the output.
func (a *app) note(format string, args ...any) {
	fmt.Fprintln(a.err, inert(fmt.Sprintf(format, args...), ""))
}
