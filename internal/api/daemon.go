package api

import (
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/internal/auth"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

func (s *server) daemonRoutes() {
	read(s, op{id: "getStatus", path: root + "/status", need: readIssues, summary: "Describe the daemon"},
		func(c *call) (proto.DaemonStatus, error) {
			return proto.DaemonStatus{
				Version: s.Version, InstanceUID: c.view.Instance(), Features: c.view.Features(),
				Timezone: s.Timezone, Now: c.view.Now(), StartedAt: s.started,
			}, nil
		})
	read(s, op{id: "whoami", path: root + "/whoami", need: readIssues, summary: "Describe the caller's token"},
		func(c *call) (proto.Identity, error) { return c.caller.Identity(), nil })

	document := sync.OnceValues(s.api.OpenAPI().MarshalJSON)
	s.raw(op{id: "getOpenAPI", method: http.MethodGet, path: "/openapi.json", need: readIssues, produces: mediaJSON, summary: "This document"}, nil, nil,
		func(_ *call, w http.ResponseWriter) error {
			data, err := document()
			if err == nil {
				w.Header().Set("Content-Type", mediaJSON)
				_, _ = w.Write(data)
			}
			return err
		})

	s.raw(op{id: "export", method: http.MethodGet, path: root + "/export", need: adminDaemon, produces: mediaJSONLines, summary: "Export a backup"}, nil, nil, export)
	act(s, op{id: "verify", method: http.MethodPost, path: root + "/verify", need: adminDaemon, summary: "Check the log against its hashes and projections"},
		func(c *call, _ *none) (proto.Verification, error) {
			return backup.Verify(c.r.Context(), s.Store, backup.VerifyOptions{ScratchDir: s.ScratchDir})
		})

	write(s, op{id: "createToken", method: http.MethodPost, path: root + "/tokens", need: adminProject, summary: "Create a token"}, createToken)
	read(s, op{id: "listTokens", path: root + "/tokens", need: adminProject, summary: "List tokens"},
		func(c *call) (proto.TokenList, error) { return auth.List(c.view, c.caller), nil })
	write(s, op{id: "revokeToken", method: http.MethodDelete, path: root + "/tokens/{token_id}", need: adminProject, summary: "Revoke a token"},
		func(c *call, _ *none) (proto.TokenResponse, error) {
			return auth.Revoke(c.tx, c.caller, c.actor(""), c.pathUID("token_id"))
		})
}

const mediaJSONLines = "application/jsonl"

// export goes by way of a file, so that a slow client holds no transaction.
func export(c *call, w http.ResponseWriter) error {
	spool, err := os.CreateTemp(c.ScratchDir, "export-")
	if err != nil {
		return err
	}
	defer spool.Close()
	if err := os.Remove(spool.Name()); err != nil {
		return err
	}
	if err := backup.Export(c.r.Context(), c.Store, spool); err != nil {
		return err
	}
	size, err := spool.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", mediaJSONLines)
	w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
	_, _ = io.Copy(w, io.NewSectionReader(spool, 0, size)) // the client sees a short body
	return nil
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
