package daemon

import (
	"context"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/internal/daemon/auth"
	"github.com/katacron/katacron/internal/daemon/cluster"
	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

const spoolInterval = 2 * time.Second

// spoolDrainer imports the run records that `kata cron wrap` has left in the daemon's home.
type spoolDrainer struct {
	dir  outbox.Dir
	send func(context.Context, *outbox.Record) error
	// url is the daemon's own address, which a wrapper may have been given as its server.
	url    string
	logger hclog.Logger
}

func newSpoolDrainer(cfg *Config, store *fold.Store, url string) *spoolDrainer {
	return &spoolDrainer{
		dir:    outbox.In(string(cfg.Home)),
		send:   func(ctx context.Context, r *outbox.Record) error { return r.Send(ctx, spoolStore{store}) },
		url:    url,
		logger: cfg.Logger.Named("spool"),
	}
}

// drain imports the records that are in the spool now. After an error, the rest stay there for the next call.
func (d *spoolDrainer) drain(ctx context.Context) error {
	send := func(r *outbox.Record) error { return d.send(ctx, r) }
	return d.dir.DrainWith(send, []string{"", d.url}, func(path string, reason error) {
		d.logger.Warn("set a record aside", "file", filepath.Base(path), "in", d.dir.Refused(), "reason", reason)
	})
}

// drainSpoolAsFollower sends the records to the leader, whenever that is another member.
func (p *process) drainSpoolAsFollower(m *cluster.Member) {
	d := newSpoolDrainer(p.cfg, nil, p.url)
	d.send = func(ctx context.Context, r *outbox.Record) error {
		data, err := proto.Encode(r)
		if err != nil {
			return err
		}
		return m.SendSpooled(ctx, data)
	}
	for p.pause(spoolInterval) {
		if state := m.State(); state.HasLeader && !state.Leads {
			if err := d.drain(p.ctx); err != nil {
				d.logger.Debug("cannot send a record to the leader, and will try again", "error", err)
			}
		}
	}
}

// TakeSpooled implements cluster.Hub.
func (h *hub) TakeSpooled(ctx context.Context, data []byte) error {
	var r outbox.Record
	if err := proto.Decode(data, &r); err != nil {
		return proto.Errorf(proto.CodeUnavailable, "the leader may need an upgrade to read the record: %v", err)
	}
	return r.Send(ctx, spoolStore{h.store})
}

func (d *spoolDrainer) chore() agenda.Chore {
	return agenda.Chore{Name: "spool", Run: func(ctx context.Context) (time.Duration, error) {
		return spoolInterval, d.drain(ctx)
	}}
}

// spoolStore lets the outbox write directly to the store. It applies the rules that the API applies to the owner
// token, since only the home's owner can write to the spool.
type spoolStore struct{ store *fold.Store }

func (s spoolStore) Project(ref string) outbox.Project { return spoolProject{s.store, ref} }

func (s spoolStore) Projects(context.Context) (live []proto.Project, err error) {
	err = s.store.View(func(v *fold.View) error {
		for project := range v.Projects() {
			if project.ArchivedAt.IsZero() {
				live = append(live, project)
			}
		}
		return nil
	})
	return live, err
}

func (s spoolStore) JobsNamed(_ context.Context, projectRef, name string) (jobs []proto.Job, err error) {
	err = spoolProject{s.store, projectRef}.view(func(v *fold.View, project proto.UID) error {
		for job := range fold.DefinitionsNamed[proto.JobDefinition](v, project, name) {
			if !job.Deleted() && job.Name == name {
				jobs = append(jobs, job)
			}
		}
		return nil
	})
	return jobs, err
}

// spoolProject is one project of a spoolStore, which is looked up anew in each transaction.
type spoolProject struct {
	store *fold.Store
	ref   string
}

func (p spoolProject) view(read func(v *fold.View, project proto.UID) error) error {
	return p.store.View(func(v *fold.View) error {
		project, err := tracker.FindProject(v, p.ref)
		if err != nil {
			return err
		}
		return read(v, project.UID)
	})
}

func (p spoolProject) Job(_ context.Context, uid proto.UID) (found proto.JobResponse, err error) {
	err = p.view(func(v *fold.View, project proto.UID) (err error) {
		found.Job, err = cron.Get[proto.JobDefinition](v, project, uid)
		return err
	})
	return found, err
}

func (p spoolProject) Run(_ context.Context, uid proto.UID) (found proto.RunResponse, err error) {
	err = p.view(func(v *fold.View, project proto.UID) error {
		run, ok := v.Run(project, uid)
		if !ok {
			return proto.Errorf(proto.CodeNotFound, "this project has no run %s", uid)
		}
		found.Run = run
		return nil
	})
	return found, err
}

func (p spoolProject) Observe(ctx context.Context, uid proto.UID, o proto.Observation) (proto.ObserveResponse, error) {
	var answer proto.ObserveResponse
	if err := checkSpooledObservation(&o); err != nil {
		return answer, err
	}
	err := p.store.Update(ctx, func(tx *fold.Tx) error {
		project, err := tracker.FindProject(tx.View, p.ref)
		if err != nil {
			return err
		}
		actor, err := auth.Caller{}.Actor(tx.View, project.UID, o.Actor)
		if err != nil {
			return err
		}
		target := cron.Target{Project: project.UID, UID: uid, Actor: actor}
		answer.Run, answer.Replayed, err = cron.Observe(tx, target, o)
		answer.Events = tx.Receipts()
		return err
	})
	return answer, err
}

// checkSpooledObservation refuses what the API would refuse as a request's body.
func checkSpooledObservation(o *proto.Observation) error {
	const limit = proto.MaxObservationBytes
	body, err := proto.Encode(o)
	if err != nil {
		return proto.Errorf(proto.CodeValidation, "the observation has no JSON form: %v", err)
	}
	if len(body) > limit {
		return proto.Errorf(proto.CodeTooLarge, "the observation is larger than the limit of %d KiB", limit>>10)
	}
	return o.Validate()
}
