package api

import (
	"net/http"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"github.com/katacron/katacron/internal/alert"
	"github.com/katacron/katacron/proto"
)

func (s *server) alertRoutes() {
	read(s, op{
		id:      "listAlerts",
		path:    root + "/alerts",
		need:    readProject,
		summary: "List the open alerts of the daemon, and of every project that the token sees",
		params:  []*huma.Param{query(huma.TypeString, "project", "List only this project's.")},
	}, listAlerts)
	write(s, op{
		id:      "silenceAlerts",
		method:  http.MethodPost,
		path:    root + "/alerts/silences",
		need:    operateProject,
		summary: "Hold back the messages about some jobs, or about a machine",
	}, func(c *call, in *proto.SilenceRequest) (proto.SilenceResponse, error) {
		return alert.Silence(c.tx, c.alertScope(in.Project), c.actor(in.Actor), in)
	})
	act(s, op{
		id:      "testChannel",
		method:  http.MethodPost,
		path:    root + "/alerts/channels/{name}/test",
		need:    adminDaemon,
		summary: "Send a trial message to a channel",
	}, func(c *call, _ *none) (proto.ChannelTrial, error) {
		return s.Notifier.Try(c.r.Context(), c.r.PathValue("name"))
	})
}

// alertScope returns the project that a request names, or else the token's. It is zero for every project.
func (c *call) alertScope(ref string) proto.UID {
	if ref == "" {
		return c.caller.Token.ProjectUID
	}
	project, err := c.findProject(ref)
	c.must(err)
	return project.UID
}

func listAlerts(c *call) (proto.AlertList, error) {
	scope := c.alertScope(c.query("project"))
	inScope := func(project proto.UID) bool { return scope.IsZero() || project == scope }
	var list proto.AlertList
	for project := range c.view.Projects() {
		if inScope(project.UID) && project.ArchivedAt.IsZero() {
			list.Alerts = append(list.Alerts, alert.Open(c.view, project)...)
		}
	}
	own, _ := c.OwnAlerts.Open()
	for _, t := range own {
		if inScope(t.ProjectUID) {
			list.Alerts = append(list.Alerts, t.Shown(c.caller.Permit(adminDaemon) == nil))
		}
	}
	alert.OldestFirst(list.Alerts)
	list.Silences = slices.DeleteFunc(c.view.Silences(), func(s proto.Silence) bool {
		return !s.ProjectUID.IsZero() && !inScope(s.ProjectUID)
	})
	return list, nil
}
