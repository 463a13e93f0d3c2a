// Package console is the console that a daemon serves under /ui. It reads the
// projections and changes nothing itself: each write is a request to the API,
// made in this process with the token of whoever signed in.
package console

import (
	"context"
	"embed"
	"errors"
	"html/template"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/proto"
)

const (
	root         = "/ui/"
	maxFormBytes = 3 * proto.MaxRequestBytes // form encoding takes up to three bytes for one
	// The sign-in form is the only one that is read before authentication, so its limit is small.
	maxSignInBytes = 4 << 10

	contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
		"connect-src 'self'; form-action 'self'; base-uri 'self'; frame-ancestors 'none'"
)

//go:embed assets templates
var files embed.FS

// Options is what a console shows.
type Options struct {
	Store      *fold.Store
	OwnerToken string
	Health     health.Rule
	// Timezone is the zone that times are shown in.
	Timezone string
}

// Console holds the sessions, and the summary that their pages share.
type Console struct {
	Options
	api       http.Handler
	zone      *time.Location
	templates func() *template.Template
	sessions  sessions
	summary   summary
	// linkMade wakes Run when someone asks for a link.
	linkMade chan struct{}
	stopped  chan struct{}
}

// New returns a console. It reads nothing until someone asks for a link.
func New(opts Options) *Console {
	c := &Console{Options: opts, zone: time.UTC, linkMade: make(chan struct{}, 1), stopped: make(chan struct{})}
	if zone, err := schedule.Zone(opts.Timezone); err == nil {
		c.zone = zone
	}
	c.summary.store = opts.Store
	c.summary.rule = opts.Health
	c.templates = sync.OnceValue(func() *template.Template {
		return template.Must(template.New("").Funcs(c.functions()).ParseFS(files, "templates/*.html"))
	})
	return c
}

// Run keeps the summary fresh for as long as anyone is signed in, and ends the live streams when ctx ends.
func (c *Console) Run(ctx context.Context) {
	defer close(c.stopped)
	defer c.summary.reset()
	for {
		var again <-chan time.Time
		if c.sessions.inUse(c.Store.Now()) {
			began := time.Now()
			c.summary.refreshAll()
			again = time.After(min(max(refreshInterval, restFactor*time.Since(began)), longestRefreshInterval))
		} else {
			c.summary.reset()
		}
		select {
		case <-ctx.Done():
			return
		case <-c.linkMade:
		case <-again:
		}
	}
}

// Handler serves the console, and passes every other request to the API.
func (c *Console) Handler(api http.Handler) http.Handler {
	c.api = api
	mux := c.routes()
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/" && r.Method == http.MethodGet && strings.Contains(r.Header.Get("Accept"), "text/html") {
			http.Redirect(w, r, root, http.StatusSeeOther)
			return
		}
		if !strings.HasPrefix(r.URL.Path+"/", root) {
			api.ServeHTTP(w, r)
			return
		}
		for name, value := range map[string]string{
			"Content-Security-Policy":      contentSecurityPolicy,
			"X-Content-Type-Options":       "nosniff",
			"Referrer-Policy":              "same-origin",
			"Cross-Origin-Opener-Policy":   "same-origin",
			"Cross-Origin-Resource-Policy": "same-origin",
			"Cache-Control":                "no-store",
		} {
			w.Header().Set(name, value)
		}
		switch {
		case !c.sessions.allowsHost(r.Host, c.Store.Now()):
			const message = "The console does not answer to this host name. Run `kata ui` with KATA_SERVER set to it."
			http.Error(w, message, http.StatusMisdirectedRequest)
		case origins.Check(r) != nil:
			http.Error(w, "The console takes no request from another site.", http.StatusForbidden)
		default:
			mux.ServeHTTP(w, r)
		}
	})
}

func parseForm(w http.ResponseWriter, r *http.Request, limit int64) error {
	r.Body = http.MaxBytesReader(w, r.Body, limit)
	err := r.ParseForm()
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return proto.Errorf(proto.CodeTooLarge, "the form is larger than the limit of %d KiB", limit>>10)
	}
	if _, refused := errors.AsType[*proto.Error](err); refused || err == nil {
		return err
	}
	return proto.Errorf(proto.CodeValidation, "the form cannot be read")
}

func (c *Console) routes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /ui/assets/{name}", http.StripPrefix(root, http.FileServerFS(files)))
	mux.HandleFunc("GET /ui/{$}", c.signInPage)
	mux.HandleFunc("POST /ui/{$}", c.signIn)
	for route, handle := range map[string]func(*pageRequest) error{
		"GET {$}":                               (*pageRequest).home,
		"GET live":                              (*pageRequest).live,
		"POST signout":                          (*pageRequest).signOut,
		"GET p/{project}/{$}":                   (*pageRequest).attention,
		"GET p/{project}/jobs":                  (*pageRequest).jobs,
		"GET p/{project}/jobs/{uid}":            (*pageRequest).job,
		"POST p/{project}/jobs/{uid}/{verb}":    (*pageRequest).jobAction,
		"GET p/{project}/workflows/{uid}":       (*pageRequest).workflow,
		"GET p/{project}/edit":                  (*pageRequest).editor,
		"POST p/{project}/edit":                 (*pageRequest).save,
		"POST p/{project}/preview":              (*pageRequest).preview,
		"GET p/{project}/timeline":              (*pageRequest).timeline,
		"GET p/{project}/inbox":                 (*pageRequest).inbox,
		"POST p/{project}/requests/{uid}/clear": (*pageRequest).clear,
		"GET p/{project}/fleet":                 (*pageRequest).fleet,
		"GET p/{project}/events":                (*pageRequest).events,
		"GET ":                                  (*pageRequest).notFound,
	} {
		method, path, _ := strings.Cut(route, " ")
		mux.Handle(method+" /ui/s/{key}/"+path, c.signedIn(handle))
	}
	return mux
}
