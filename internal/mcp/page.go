package mcp

import (
	"cmp"
	"strconv"

	"github.com/katacron/katacron/proto"
)

const (
	defaultLimit = 20
	maxLimit     = 100
)

const nextPage = "There are more. Call again with the same arguments, and with next_cursor as cursor."

// pageArgs is part of the arguments of every tool that lists something.
type pageArgs struct {
	Limit  int    `json:"limit,omitzero"`
	Cursor string `json:"cursor,omitzero"`
}

var errCursor = invalid("cursor: must be the next_cursor of this tool's last answer")

// countFitting returns how many of the rows go into the given size once they are cut to rowBounds. It is one at least,
// so that every page gets further.
func countFitting[Row any](rows []Row, most int) (int, error) {
	for i := range rows {
		// The row is measured at the depth that it has in an answer.
		whole, err := encode([][]Row{rows[i : i+1]})
		if err != nil {
			return 0, err
		}
		short, _, err := rowBounds.shorten(whole)
		if err != nil {
			return 0, err
		}
		if most -= len(escape(short)); most < 0 {
			return max(i, 1), nil
		}
	}
	return len(rows), nil
}

// maxRowsBytes leaves room beside a page's rows for the small members of the data, such as a count.
const maxRowsBytes = maxDataBytes - 2<<10

// pageOf answers with a page of a list that the daemon gives whole. The cursor is the number of rows before it.
func pageOf[Row any](args pageArgs, name string, all []Row) (answer, error) {
	start, err := strconv.Atoi(cmp.Or(args.Cursor, "0"))
	if err != nil || start < 0 {
		return answer{}, errCursor
	}
	rows := all[min(start, len(all)):]
	rows = rows[:min(len(rows), cmp.Or(args.Limit, defaultLimit))]
	n, err := countFitting(rows, maxRowsBytes)
	page := answer{data: map[string]any{name: rows[:n], "count": len(all)}}
	if start+n < len(all) {
		page.more, page.nextCursor = nextPage, strconv.Itoa(start+n)
	}
	return page, err
}

// fetchPage reads a page of a list that the daemon pages. If the rows do not fit into the given size it asks for
// fewer, so that the daemon's cursor is the right one. The answer that it returns has yet to be given its data.
func fetchPage[Row any](
	args pageArgs, most int, fetch func(cursor proto.UID, limit int) (rows []Row, next proto.UID, err error),
) (rows []Row, page answer, err error) {
	var cursor proto.UID
	if args.Cursor != "" {
		if cursor, err = proto.ParseUID(args.Cursor); err != nil {
			return nil, page, errCursor
		}
	}
	for limit := cmp.Or(args.Limit, defaultLimit); ; {
		rows, next, err := fetch(cursor, limit)
		if err != nil {
			return nil, page, err
		}
		n, err := countFitting(rows, most)
		if err == nil && n < min(len(rows), limit) {
			limit = n
			continue
		}
		if !next.IsZero() {
			page.more, page.nextCursor = nextPage, next.String()
		}
		return rows, page, err
	}
}
