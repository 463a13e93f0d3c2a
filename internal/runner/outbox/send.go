package outbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// Another sender can get in between a read and its write once for each of a run's two records.
const maxAttempts = 3

// Send has a daemon hold the record. Sending it again, or a start after its end, changes nothing.
func Send(ctx context.Context, c *client.Client, r *Record) error {
	p, err := projectOf(ctx, c, r)
	if err != nil {
		return err
	}
	for range maxAttempts {
		if err = observe(ctx, p, r); err == nil || proto.AsError(err).Code != proto.CodeCronConflict {
			break
		}
	}
	return err
}

func observe(ctx context.Context, p client.Project, r *Record) error {
	known, err := p.Run(ctx, r.UID)
	// A run that exists keeps its identity, though its job was edited or renamed since.
	o := proto.Observation{RunIdentity: known.Run.RunIdentity, Evidence: r.Evidence, ExpectedRevision: known.Run.Revision}
	switch {
	case err == nil && (r.Evidence.Status == proto.RunRunning || known.Run.Status.Finished()):
		return nil
	case err == nil:
	case proto.AsError(err).Code == proto.CodeNotFound:
		job, err := jobOf(ctx, p, r.Job)
		if err != nil {
			return err
		}
		o.RunIdentity = proto.RunIdentity{Actor: r.Actor, Teammate: r.Teammate, ExecutorLabel: r.Executor, JobUID: job.UID, DefinitionEventUID: job.DefinitionEventUID}
	default:
		return err
	}
	_, err = p.Observe(ctx, r.UID, o)
	return err
}

func projectOf(ctx context.Context, c *client.Client, r *Record) (client.Project, error) {
	if r.Project != "" {
		return c.Project(r.Project), nil
	}
	list, err := c.Projects(ctx, client.ListOptions{})
	if err != nil {
		return client.Project{}, err
	}
	if n := len(list.Projects); n != 1 {
		return client.Project{}, proto.Errorf(proto.CodeValidation, "no project was named with --project, and the daemon has %d", n)
	}
	return c.Project(list.Projects[0].UID.String()), nil
}

func jobOf(ctx context.Context, p client.Project, ref string) (proto.Job, error) {
	if uid, err := proto.ParseUID(ref); err == nil {
		r, err := p.Job(ctx, uid)
		return r.Job, err
	}
	switch list, err := p.Jobs(ctx, client.ListOptions{Name: ref}); {
	case err != nil:
		return proto.Job{}, err
	case len(list.Jobs) == 0 || ref == "":
		return proto.Job{}, proto.Errorf(proto.CodeNotFound, "the project has no job named %q", ref)
	case len(list.Jobs) > 1:
		return proto.Job{}, proto.Errorf(proto.CodeValidation, "%d jobs are named %q; use a ULID", len(list.Jobs), ref)
	default:
		return list.Jobs[0], nil
	}
}

// Transient reports whether a failure to send may pass with nothing done about the record or its sender.
func Transient(err error) bool {
	code := proto.AsError(err).Code
	return code == proto.CodeUnavailable || code == proto.CodeStorageFull || code == proto.CodeInternal
}

// A bad token is no fault of the record, and the next sender may have a good one.
func recordsFault(err error) bool {
	return !Transient(err) && !slices.Contains([]int{proto.CodeAuthRequired.Status(), proto.CodeForbidden.Status()}, proto.AsError(err).Code.Status())
}

// Drain sends, oldest first, the records whose Server is among servers, and
// removes each that the daemon then holds. One that it refuses is set aside and
// passed to refused. Any other failure ends the drain, and the rest go on waiting.
func (d Dir) Drain(ctx context.Context, c *client.Client, servers []string, refused func(path string, reason error)) error {
	paths, err := d.Waiting()
	if err != nil {
		return err
	}
	for _, path := range paths {
		r, reason := read(path)
		if errors.Is(reason, fs.ErrNotExist) || reason == nil && !slices.Contains(servers, r.Server) {
			continue
		}
		if reason == nil {
			if reason = Send(ctx, c, r); reason != nil && !recordsFault(reason) {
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
