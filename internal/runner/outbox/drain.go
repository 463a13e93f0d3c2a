package outbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/katacron/katacron/proto"
)

// Daemon is a daemon that takes a wrapper's records, which name their project and job as the user did.
type Daemon interface {
	// Project returns the project with a name, an ID or a ULID. Its methods fail if there is none.
	Project(ref string) Project
	// Projects returns the projects that are not archived.
	Projects(ctx context.Context) ([]proto.Project, error)
	// JobsNamed returns a project's live jobs with a name.
	JobsNamed(ctx context.Context, project, name string) ([]proto.Job, error)
}

// Send finds the record's project and job, and reports the run to the daemon.
func (r *Record) Send(ctx context.Context, daemon Daemon) error {
	project, err := r.projectRef(ctx, daemon)
	if err != nil {
		return err
	}
	report, err := Lookup(ctx, daemon.Project(project), r.UID, func() (proto.RunIdentity, error) {
		job, err := r.findJob(ctx, daemon, project)
		return proto.RunIdentity{
			Actor:              r.Actor,
			Teammate:           r.Teammate,
			ExecutorLabel:      r.Executor,
			JobUID:             job.UID,
			DefinitionEventUID: job.DefinitionEventUID,
		}, err
	})
	if err != nil {
		return err
	}
	report.Evidence = r.Evidence
	return report.Send(ctx, daemon.Project(project))
}

func (r *Record) projectRef(ctx context.Context, daemon Daemon) (string, error) {
	if r.Project != "" {
		return r.Project, nil
	}
	projects, err := daemon.Projects(ctx)
	if err != nil {
		return "", err
	}
	if n := len(projects); n != 1 {
		return "", proto.Errorf(proto.CodeValidation, "no project was named with --project, and the daemon has %d", n)
	}
	return projects[0].UID.String(), nil
}

func (r *Record) findJob(ctx context.Context, daemon Daemon, project string) (proto.Job, error) {
	if uid, err := proto.ParseUID(r.Job); err == nil {
		found, err := daemon.Project(project).Job(ctx, uid)
		return found.Job, err
	}
	switch jobs, err := daemon.JobsNamed(ctx, project, r.Job); {
	case err != nil:
		return proto.Job{}, err
	case len(jobs) == 0 || r.Job == "":
		return proto.Job{}, proto.Errorf(proto.CodeNotFound, "the project has no job named %q", r.Job)
	case len(jobs) > 1:
		return proto.Job{}, proto.Errorf(proto.CodeValidation, "%d jobs are named %q; use a ULID", len(jobs), r.Job)
	default:
		return jobs[0], nil
	}
}

// Drain sends, oldest first, the records that name one of the servers, and
// removes each that the daemon then holds. One that it refuses is set aside and
// passed to refused. Any other failure ends the drain, and the rest go on waiting.
func (d Dir) Drain(ctx context.Context, to Daemon, servers []string, refused func(path string, reason error)) error {
	return d.DrainWith(func(r *Record) error { return r.Send(ctx, to) }, servers, refused)
}

// DrainWith is Drain for a caller that has its own way to send a record.
func (d Dir) DrainWith(send func(*Record) error, servers []string, refused func(path string, reason error)) error {
	paths, err := d.Waiting()
	if err != nil {
		return err
	}
	for _, path := range paths {
		r, reason := read(path)
		if errors.Is(reason, fs.ErrNotExist) || reason == nil && !r.isFor(servers) {
			continue
		}
		if reason == nil {
			reason = send(r)
			if reason != nil && !recordRefused(reason) {
				return reason
			}
		}
		if reason == nil {
			err = os.Remove(path)
		} else if err = d.setAside(path, reason); err == nil {
			refused(path, reason)
		}
		// Another drain may have been first.
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func read(path string) (*Record, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var r Record
	if err := proto.Decode(data, &r); err != nil {
		return nil, fmt.Errorf("it is not a record of a run: %w", err)
	}
	return &r, nil
}
