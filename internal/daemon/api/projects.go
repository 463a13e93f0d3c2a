package api

import (
	"math"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/internal/daemon/auth"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/internal/output"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

func oneProject(project proto.Project, err error) (proto.ProjectResponse, error) {
	return proto.ProjectResponse{Project: project}, err
}

func (s *server) projectRoutes() {
	read(s, op{
		id:      "listProjects",
		path:    root + "/projects",
		need:    orReport(readIssues),
		summary: "List projects",
		params: []*huma.Param{
			query(huma.TypeBoolean, "include_archived", "Also list archived projects."),
		},
	}, func(c *call) (list proto.ProjectList, _ error) {
		archived := c.flag("include_archived")
		for project := range c.view.Projects() {
			if c.caller.Sees(project.UID) && (archived || project.ArchivedAt.IsZero()) {
				list.Projects = append(list.Projects, project)
			}
		}
		return list, nil
	})
	write(s, op{
		id:      "createProject",
		method:  http.MethodPost,
		path:    root + "/projects",
		need:    adminDaemon,
		summary: "Create a project",
	}, func(c *call, in *proto.ProjectRequest) (proto.ProjectResponse, error) {
		return oneProject(tracker.CreateProject(c.tx, c.actor(in.Actor), in.Name))
	})
	read(s, op{
		id:      "getProject",
		path:    projectPath,
		need:    readIssues,
		summary: "Read a project",
	}, func(c *call) (proto.ProjectResponse, error) {
		return proto.ProjectResponse{Project: c.project, RestoredAt: c.view.Restore(c.project.UID).RestoredAt}, nil
	})
	write(s, op{
		id:      "renameProject",
		method:  http.MethodPatch,
		path:    projectPath,
		need:    adminProject,
		summary: "Rename a project",
	}, func(c *call, in *proto.ProjectRequest) (proto.ProjectResponse, error) {
		return oneProject(tracker.RenameProject(c.tx, c.project, c.actor(in.Actor), in.Name))
	})
	write(s, op{
		id:      "archiveProject",
		method:  http.MethodPost,
		path:    projectPath + "/archive",
		need:    adminProject,
		summary: "Archive a project",
	}, func(c *call, in *proto.ActorRequest) (proto.ProjectResponse, error) {
		return oneProject(tracker.ArchiveProject(c.tx, c.project, c.actor(in.Actor), true))
	})
	write(s, op{
		id:      "restoreProject",
		method:  http.MethodPost,
		path:    projectPath + "/restore",
		need:    adminProject,
		summary: "Restore a project",
	}, func(c *call, in *proto.RestoreProjectRequest) (proto.ProjectResponse, error) {
		actor := c.actor(in.Actor)
		wasArchived := !c.project.ArchivedAt.IsZero()
		project, err := tracker.ArchiveProject(c.tx, c.project, actor, false)
		// The skips come second, since an archived project takes no writes.
		if err == nil && wasArchived && in.DiscardMissed {
			err = cron.DiscardBacklogs(c.tx, project.UID, proto.UID{}, actor)
		}
		return oneProject(project, err)
	})
	read(s, op{
		id:      "getRetention",
		path:    projectPath + "/retention",
		need:    readProject,
		summary: "Say how long finished runs are kept",
		params: []*huma.Param{
			query(huma.TypeInteger, "keep_runs_seconds",
				"Count the runs that this setting would prune, instead of the present one."),
		},
	}, func(c *call) (proto.RetentionStatus, error) {
		retention := c.project.Retention
		if seconds := c.query("keep_runs_seconds"); seconds != "" {
			retention.KeepRunsSeconds = c.number("keep_runs_seconds", seconds, 0, math.MaxInt64)
		}
		return cron.RetentionStatus(c.view, c.project.UID, retention)
	})
	write(s, op{
		id:      "setRetention",
		method:  http.MethodPut,
		path:    projectPath + "/retention",
		need:    adminProject,
		summary: "Set how long finished runs are kept",
	}, func(c *call, in *proto.RetentionRequest) (proto.ProjectResponse, error) {
		retention := proto.Retention{KeepRunsSeconds: *in.KeepRunsSeconds}
		return oneProject(cron.SetRetention(c.tx, c.project, c.actor(in.Actor), retention))
	})
	write(s, op{
		id:      "mergeProject",
		method:  http.MethodPost,
		path:    projectPath + "/merge",
		need:    adminDaemon,
		summary: "Merge a project into another",
	}, func(c *call, in *proto.MergeRequest) (proto.ProjectResponse, error) {
		target, err := c.findProject(in.Target)
		if err != nil {
			return oneProject(target, err)
		}
		actor := c.actor(in.Actor)
		if target, err = tracker.MergeProjects(c.tx, c.project, target, actor); err == nil {
			dispatch.Merge(c.tx, c.project.UID, target.UID)
			output.Merge(c.tx, c.project.UID, target.UID)
			// Tokens scoped to the merged project are revoked, because they would otherwise reach the whole target.
			err = auth.RevokeScoped(c.tx, c.caller, actor, c.project.UID)
		}
		return oneProject(target, err)
	})
}
