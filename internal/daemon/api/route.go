package api

import (
	"cmp"
	"net/http"
	"reflect"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/auth"
	"github.com/katacron/katacron/internal/daemon/httplimit"
	"github.com/katacron/katacron/proto"
)

const (
	root        = "/api/v1"
	projectPath = root + "/projects/{project_id}"
)

var (
	readIssues   = auth.Need{Role: proto.RoleRead, Reach: auth.Subtree}
	writeIssues  = auth.Need{Role: proto.RoleWrite, Reach: auth.Subtree}
	readProject  = auth.Need{Role: proto.RoleRead, Reach: auth.Project}
	writeProject = auth.Need{Role: proto.RoleWrite, Reach: auth.Project}
	adminProject = auth.Need{Role: proto.RoleAdmin, Reach: auth.Project}
	adminDaemon  = auth.Need{Role: proto.RoleAdmin, Reach: auth.Daemon}
)

// op describes a route, to the router and in the OpenAPI document alike.
type op struct {
	id, method, path, summary string
	need                      auth.Need
	params                    []*huma.Param
	status                    int    // of success; 200 if zero
	maxBody                   int64  // proto.MaxRequestBytes if zero
	produces                  string // a media type other than JSON
	checksItself              bool
}

// raw registers a handler that writes its own response. A token is checked
// before the handler runs, so that a stranger's body is never read. A known
// caller's small command is spared that, since its transaction checks again.
func (s *server) raw(o op, in, out reflect.Type, handle func(*call, http.ResponseWriter) error) {
	s.api.Adapter().Handle(s.document(o, in, out), func(ctx huma.Context) {
		r, w := humago.Unwrap(ctx)
		credential, err := auth.Parse(r.Header.Get("Authorization"), s.OwnerToken)
		c := &call{server: s, r: r, need: o.need, credential: credential}
		if err == nil && (!o.checksItself || !s.recent.Has(credential) || r.ContentLength < 0 || !httplimit.Small(int(r.ContentLength))) {
			err = c.admit()
		}
		if err == nil {
			err = handle(c, w)
		}
		if err != nil {
			s.fail(w, r, err)
		}
	})
}

// none is the request type of a route without a body.
type none struct{}

// act registers a handler that opens its own transactions.
func act[In, Out any](s *server, o op, handle func(*call, *In) (Out, error)) {
	inType := reflect.TypeFor[In]()
	if inType == reflect.TypeFor[none]() {
		inType = nil
	}
	s.raw(o, inType, reflect.TypeFor[Out](), func(c *call, w http.ResponseWriter) error {
		in := new(In)
		if inType != nil {
			if err := s.decodeBody(w, c.r, o, in); err != nil {
				return cmp.Or(c.admit(), err)
			}
		}
		out, err := handle(c, in)
		if err != nil {
			return err
		}
		if o.method == http.MethodGet {
			return s.answer(w, func() (any, error) { return &out, nil })
		}
		// What is committed is answered, however many responses are held.
		s.respond(w, max(o.status, http.StatusOK), &out)
		return nil
	})
}

// read registers a GET that is answered from one snapshot.
func read[Out any](s *server, o op, handle func(*call) (Out, error)) {
	o.method = http.MethodGet
	s.raw(o, nil, reflect.TypeFor[Out](), func(c *call, w http.ResponseWriter) error {
		return s.answer(w, func() (any, error) {
			var out Out
			return &out, c.read(func() (err error) { out, err = handle(c); return err })
		})
	})
}

// write registers a command. The token is checked again in its transaction.
func write[In, Out any](s *server, o op, handle func(*call, *In) (Out, error)) {
	o.checksItself = true
	act(s, o, func(c *call, in *In) (out Out, err error) {
		err = s.Store.Update(c.r.Context(), func(tx *fold.Tx) (err error) {
			c.tx = tx
			if err = c.enter(tx.View); err == nil {
				out, err = handle(c, in)
			}
			return err
		})
		return out, err
	})
}
