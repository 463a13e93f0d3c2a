package console

import (
	"bytes"
	"cmp"
	"html/template"
	"net/http"
	"net/url"
	"strings"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/auth"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

var (
	readProject    = auth.Need{Role: proto.RoleRead, Reach: auth.Project}
	operateProject = auth.Need{Role: proto.RoleOperate, Reach: auth.Project}
	writeProject   = auth.Need{Role: proto.RoleWrite, Reach: auth.Project}
)

// notices are chosen by a keyword in the address, so that a crafted link cannot put its own text on a page.
var notices = map[string]string{
	"pause":   "Paused. It does not run until you resume it.",
	"resume":  "Resumed.",
	"save":    "Saved.",
	"clear":   "Request cleared.",
	"trigger": "Triggered. Its run appears here once a runner takes it.",
}

// layout is the data of the layout template, which surrounds every page.
type layout struct {
	// Session and Base are the paths of the session and of the project. Links are relative to Base.
	Session, Base, Path  string
	Project              proto.Project
	Projects             []proto.Project
	Actor, Role          string
	CanOperate, CanWrite bool

	Section, Title, Notice string
	// Static turns off live updates, for a page that holds unsaved work.
	Static bool
	Body   template.HTML
}

// pageRequest is one request of a session.
type pageRequest struct {
	*Console
	layout
	w     http.ResponseWriter
	r     *http.Request
	grant grant
}

func (c *Console) signedIn(handle func(*pageRequest) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v := &pageRequest{Console: c, w: w, r: r}
		v.Session, v.Path = sessionPath(r.PathValue("key")), r.URL.RequestURI()
		v.Base, v.Notice = v.Session, notices[v.query("done")]
		err := v.authorize()
		if err == nil && r.Method == http.MethodPost {
			err = parseForm(w, r, maxFormBytes)
		}
		if err == nil {
			err = handle(v)
		}
		if err == nil {
			return
		}
		e := proto.AsError(err)
		if e.Code == proto.CodeAuthRequired || e.Code == proto.CodeTokenInvalid {
			c.render(w, http.StatusUnauthorized, "signin", sentence(e.Message))
			return
		}
		v.Static, v.Notice = true, ""
		// The error is ignored, because this template only shows two strings.
		_ = v.page(e.Code.Status(), "error", http.StatusText(e.Code.Status()), e)
	})
}

// authorize checks the session and its token, as they are now, and finds the project.
func (v *pageRequest) authorize() error {
	var ok bool
	if v.grant, ok = v.sessions.find(v.r, v.Store.Now()); !ok {
		return proto.Errorf(proto.CodeAuthRequired, "this session has ended, or is another browser's")
	}
	return v.Store.View(func(view *fold.View) error {
		caller, err := v.grant.credential.Check(view)
		if err != nil {
			v.sessions.end(v.r.PathValue("key"), view.Now())
			return err
		}
		v.Actor = v.grant.actor
		v.Role = cmp.Or(string(caller.Token.Role), "owner")
		v.CanOperate = caller.Permit(operateProject) == nil
		v.CanWrite = caller.Permit(writeProject) == nil
		v.Projects = nil
		for project := range view.Projects() {
			if caller.Sees(project.UID) {
				v.Projects = append(v.Projects, project)
			}
		}
		if ref := v.r.PathValue("project"); ref != "" {
			project, err := tracker.FindProject(view, ref)
			if err != nil || !caller.Sees(project.UID) {
				return tracker.NoProject(ref)
			}
			v.Project, v.Base = project, v.Session+"p/"+project.UID.String()+"/"
		}
		return caller.Permit(readProject)
	})
}

func (v *pageRequest) query(name string) string { return v.r.URL.Query().Get(name) }

func (v *pageRequest) uid() (proto.UID, error) { return proto.ParseUID(v.r.PathValue("uid")) }

func optionalUID(text string) (proto.UID, error) {
	if text == "" {
		return proto.UID{}, nil
	}
	return proto.ParseUID(text)
}

// link returns the address of this page with one parameter changed.
func (v *pageRequest) link(name, value string) string {
	query := v.r.URL.Query()
	query.Del("done")
	query.Set(name, value)
	return (&url.URL{Path: v.r.URL.Path, RawQuery: query.Encode()}).String()
}

func (v *pageRequest) show(name, title string, data any) error {
	return v.page(http.StatusOK, name, title, data)
}

func (v *pageRequest) page(status int, name, title string, data any) error {
	var body strings.Builder
	if err := v.templates().ExecuteTemplate(&body, name, data); err != nil {
		return err
	}
	v.Section = cmp.Or(v.Section, name)
	v.Title = title
	v.Body = template.HTML(body.String()) //nolint:gosec // a template has just escaped it
	v.render(v.w, status, "layout", &v.layout)
	return nil
}

func (c *Console) render(w http.ResponseWriter, status int, name string, data any) {
	var out bytes.Buffer
	if err := c.templates().ExecuteTemplate(&out, name, data); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = out.WriteTo(w) // a browser that has gone needs no answer
}

func (v *pageRequest) notFound() error {
	return proto.Errorf(proto.CodeNotFound, "there is no such page")
}

// home opens the first project in use, or says how to make one.
func (v *pageRequest) home() error {
	for _, project := range v.Projects {
		if project.ArchivedAt.IsZero() {
			redirect(v.w, v.Session+"p/"+project.UID.String()+"/")
			return nil
		}
	}
	return v.show("welcome", "Welcome", nil)
}
