package api

import (
	"cmp"
	"io"
	"net/http"
	"reflect"
	"strconv"

	"github.com/danielgtaylor/huma/v2"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

func (s *server) issueListRoutes() {
	metaParam := query(huma.TypeArray, "meta",
		"KEY: only issues with this metadata key. KEY=VALUE: only those with this string at it. May be repeated.")
	metaParam.Schema.Items = &huma.Schema{Type: huma.TypeString}
	filters := []*huma.Param{
		query(huma.TypeString, "parent", "Only this issue's children."),
		query(huma.TypeString, "owner", "Only this owner's issues."),
		metaParam,
		query(huma.TypeInteger, "limit", "The page size, at most 1000; 0 lists all."),
		cursorParam,
	}
	statusParam := query(huma.TypeString, "status", "open (the default), closed or all.")
	s.issueList(op{
		id:      "listIssues",
		path:    projectPath + "/issues",
		summary: "List issues, newest first",
		params:  append([]*huma.Param{statusParam, deletedParam}, filters...),
	}, func(c *call, f *tracker.Filter) {
		status := cmp.Or(c.query("status"), "open")
		f.Open = status == "open" || status == "all"
		f.Closed = status == "closed" || status == "all"
		f.Deleted = c.flag("include_deleted")
		if !f.Open && !f.Closed {
			c.must(proto.Errorf(proto.CodeValidation, "status: %.80q must be one of open, closed, all", status))
		}
	})
	s.issueList(op{
		id:      "listReadyIssues",
		path:    projectPath + "/ready",
		summary: "List open issues that nothing defers",
		params:  filters,
	}, func(_ *call, f *tracker.Filter) {
		f.Open, f.Ready = true, true
	})
}

// issueList registers a list of issues. narrow adds the route's own conditions to those that all lists share.
func (s *server) issueList(o op, narrow func(*call, *tracker.Filter)) {
	o.method, o.need = http.MethodGet, readIssues
	s.raw(o, nil, reflect.TypeFor[proto.IssueList](), func(c *call, w http.ResponseWriter) error {
		var f tracker.Filter
		err := c.read(func() error {
			f = c.filter()
			narrow(c, &f)
			return nil
		})
		switch {
		case err != nil:
			return err
		case f.Limit == 0:
			return c.sendAllIssues(w, f)
		default:
			return s.respondToRead(w, func() (any, error) { return c.issuePage(f) })
		}
	})
}

func (c *call) filter() tracker.Filter {
	limit := cmp.Or(c.query("limit"), strconv.Itoa(proto.DefaultPageSize))
	f := tracker.Filter{
		IssueQuery: fold.IssueQuery{Before: c.queryUID("cursor")},
		Owner:      c.query("owner"),
		Limit:      int(c.number("limit", limit, 0, proto.MaxPageSize)),
	}
	for _, text := range c.queryValues["meta"] {
		condition, err := tracker.ParseMetadataCondition(text)
		c.must(err)
		f.Metadata = append(f.Metadata, condition)
	}
	if ref := c.query("parent"); ref != "" {
		parent, err := c.reader().Find(ref)
		c.must(err)
		f.Parent = parent.UID
	}
	return f
}

func (c *call) issuePage(f tracker.Filter) (page proto.IssueList, err error) {
	err = c.read(func() error {
		page = c.reader().List(f)
		return nil
	})
	return page, err
}

// sendAllIssues sends one list that it reads a page at a time, so that it holds no more memory than a page does,
// and no transaction while it waits for the client.
func (c *call) sendAllIssues(w http.ResponseWriter, f tracker.Filter) error {
	c.followProject()
	f.Limit = proto.DefaultPageSize
	for first := true; first || !f.Before.IsZero(); first = false {
		array, release, err := c.build(func() ([]byte, error) {
			page, err := c.issuePage(f)
			if err != nil {
				return nil, err
			}
			f.Before = page.NextCursor
			return proto.Encode(page.Issues)
		})
		if err != nil && first {
			return err
		}
		if err != nil {
			// The status has been sent. Breaking the connection keeps a part of the list from passing for the whole.
			panic(http.ErrAbortHandler)
		}
		elements, before := array[1:len(array)-1], ""
		if first {
			w.Header().Set("Content-Type", mediaJSON)
			before = `{"issues":[`
		} else if len(elements) > 0 {
			before = ","
		}
		_, _ = io.WriteString(w, before) // the next write fails if this one does
		_, err = w.Write(elements)
		release()
		if err != nil {
			return nil //nolint:nilerr // the client has gone
		}
	}
	_, _ = io.WriteString(w, "]}\n")
	return nil
}
