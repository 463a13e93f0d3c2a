package api

import (
	"iter"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/internal/daemon/auth"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

func (s *server) daemonRoutes() {
	read(s, op{
		id:      "getStatus",
		path:    root + "/status",
		need:    readIssues,
		summary: "Describe the daemon",
	}, func(c *call) (proto.DaemonStatus, error) {
		status := proto.DaemonStatus{
			Version:     s.Version,
			InstanceUID: c.view.Instance(),
			Features:    c.view.Features(),
			Timezone:    s.Timezone,
			Now:         c.view.Now(),
			StartedAt:   s.started,
			Recovering:  s.Federation.DescribeRecovery(c.view),
			Replaced:    c.view.Replacements(),
			Backup:      c.backupStatus(),
			Webhooks:    c.webhookStatus(),
		}
		status.Replaced = slices.DeleteFunc(status.Replaced, func(r proto.Replacement) bool {
			return !c.caller.Sees(r.ProjectUID)
		})
		if status.Recovering != nil && !c.caller.Token.ProjectUID.IsZero() {
			status.Recovering.Projects = nil // they may be others than the caller's
		}
		if c.caller.Token.ProjectUID.IsZero() {
			status.JoinError = s.Federation.JoinFailure()
		}
		if c.caller.Permit(readProject) == nil {
			c.describeHubs(&status, s.Federation.SyncFailures())
		}
		if step, setBack := c.view.ClockSetBack(); setBack {
			status.ClockSetBack = &step
		}
		return status, nil
	})
	read(s, op{
		id:      "whoami",
		path:    root + "/whoami",
		need:    orReport(readIssues),
		summary: "Describe the caller's token",
	}, func(c *call) (proto.Identity, error) {
		return c.caller.Identity(), nil
	})

	document := sync.OnceValues(s.encodeDocument)
	s.raw(op{
		id:       "getOpenAPI",
		method:   http.MethodGet,
		path:     "/openapi.json",
		need:     readIssues,
		produces: mediaJSON,
		summary:  "This document",
	}, nil, nil, func(_ *call, w http.ResponseWriter) error {
		data, err := document()
		if err == nil {
			w.Header().Set("Content-Type", mediaJSON)
			_, _ = w.Write(data)
		}
		return err
	})

	write(s, op{
		id:      "createToken",
		method:  http.MethodPost,
		path:    root + "/tokens",
		need:    adminProject,
		summary: "Create a token",
	}, createToken)
	list[proto.TokenList](s, op{
		id:      "listTokens",
		path:    root + "/tokens",
		need:    adminProject,
		summary: "List tokens",
		params:  []*huma.Param{wholeListLimitParam, cursorParam},
	}, "tokens", func(c *call) listing[proto.Token, proto.UID] {
		return inUIDOrder(c, func(token *proto.Token) proto.UID { return token.ID },
			func(after proto.UID) iter.Seq[proto.Token] { return auth.List(c.view, c.caller, after) })
	})
	write(s, op{
		id:      "revokeToken",
		method:  http.MethodDelete,
		path:    root + "/tokens/{token_id}",
		need:    adminProject,
		summary: "Revoke a token",
		revokes: true,
	}, func(c *call, _ *none) (proto.TokenResponse, error) {
		return auth.Revoke(c.tx, c.caller, c.actor(""), c.pathUID("token_id"))
	})
}

func createToken(c *call, in *proto.TokenRequest) (proto.TokenResponse, error) {
	draft, creator := proto.Token{Actor: in.Actor, Role: in.Role}, c.actor("")
	if in.ExpiresInSeconds > 0 {
		draft.ExpiresAt = c.view.Now().Add(time.Duration(in.ExpiresInSeconds) * time.Second)
	}
	ref := in.Project
	if qualifier, _, qualified := strings.Cut(in.Issue, "#"); qualified && ref == "" {
		ref = qualifier
	}
	if ref != "" || in.Issue != "" {
		project, err := c.findProject(ref)
		if err != nil {
			return proto.TokenResponse{}, proto.Errorf(proto.CodeValidation, "project: %v", err)
		}
		draft.ProjectUID = project.UID
		if in.Issue != "" {
			issue, err := tracker.Reader{View: c.view, Project: project}.Find(in.Issue)
			if err != nil {
				return proto.TokenResponse{}, proto.Errorf(proto.CodeValidation, "issue: %v", err)
			}
			draft.IssueUID = issue.UID
		}
	}
	return auth.Create(c.tx, c.caller, creator, draft)
}

// describeHubs adds the hub of each project that the caller sees and in which the daemon is a spoke.
func (c *call) describeHubs(status *proto.DaemonStatus, failures map[proto.UID]proto.FederationStatus) {
	status.Hubs, status.SyncErrors = map[string]proto.JoinedHub{}, map[string]string{}
	for project := range c.view.Projects() {
		binding := c.view.Binding(project.UID)
		if binding.Role != proto.RoleSpoke || !c.caller.Sees(project.UID) {
			continue
		}
		address := federation.HubAddressOf(c.view, binding)
		status.Hubs[project.Name] = proto.JoinedHub{Address: address, JoinedAs: binding.Terms.Name}
		if failure, failed := failures[project.UID]; failed {
			status.SyncErrors[project.Name] = failure.LastError
		}
	}
}
