package api

import (
	"errors"
	"net/http"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// errDryRun rolls back a command that has succeeded, so that a dry run meets every check of the real one.
var errDryRun = errors.New("dry run")

func (s *server) revertRoute() {
	act(s, op{
		id:      "revertCron",
		method:  http.MethodPost,
		path:    cronPath + "/revert",
		need:    writeProject,
		summary: "Make jobs and workflows what they were at an instant",
	}, func(c *call, in *proto.RevertRequest) (out proto.RevertResponse, err error) {
		err = s.Store.Update(c.r.Context(), func(tx *fold.Tx) (err error) {
			if err = c.authorize(tx.View); err == nil {
				out, err = cron.Revert(tx, c.project, c.actor(in.Actor), *in)
			}
			if err == nil && in.DryRun {
				return errDryRun
			}
			return err
		})
		if errors.Is(err, errDryRun) {
			return out, nil
		}
		return out, err
	})
}
