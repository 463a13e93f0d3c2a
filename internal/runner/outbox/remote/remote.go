// Package remote lets the outbox reach a daemon through its API. It stands apart from package outbox so that the
// daemon, which drains a spool too, does not depend on the HTTP client.
package remote

import (
	"context"

	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// Daemon returns the daemon that a client talks to.
func Daemon(c *client.Client) outbox.Daemon { return daemon{c} }

type daemon struct{ client *client.Client }

func (d daemon) Project(ref string) outbox.Project { return d.client.Project(ref) }

func (d daemon) Projects(ctx context.Context) ([]proto.Project, error) {
	list, err := d.client.Projects(ctx, client.ListOptions{})
	return list.Projects, err
}

func (d daemon) JobsNamed(ctx context.Context, project, name string) ([]proto.Job, error) {
	list, err := d.client.Project(project).Jobs(ctx, client.ListOptions{Name: name})
	return list.Jobs, err
}
