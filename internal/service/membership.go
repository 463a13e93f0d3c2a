package service

import (
	"context"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/runner"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// This file gets the machine into its fleet, and back in when its hub has moved or no longer knows it.

const (
	firstPause, longestPause = 250 * time.Millisecond, 10 * time.Second
	// A hub that has refused to let the machine back in is asked again this often.
	rejoinEvery = time.Minute
	// The daemon's status costs no request to the hub.
	watchEvery = 2 * time.Second
	// At a stop, the hub has this long to take the runner's last events. What is left goes at the next start.
	lastPushTimeout = 2 * time.Second
)

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// enterFleet joins the code's project, if there is a code, and returns the machine's name.
func (s *service) enterFleet(ctx context.Context) (string, error) {
	switch answers, err := s.awaitCluster(ctx); {
	case err != nil:
		return "", err
	case !answers:
		return s.Name, nil
	}
	memberships, err := s.memberships(ctx)
	if err != nil {
		return "", err
	}
	isOfCode := func(m proto.FederationStatus) bool { return m.ProjectUID == s.code.Project }
	joinsNow := s.Code != "" && !slices.ContainsFunc(memberships, isOfCode)
	if joinsNow {
		if err := s.joinPatiently(ctx); err != nil {
			return "", err
		}
		if memberships, err = s.memberships(ctx); err != nil {
			return "", err
		}
	}
	for _, m := range memberships {
		if s.Code != "" && !isOfCode(m) {
			continue
		}
		name, project := m.Enrollment.Name, s.api.Project(m.ProjectUID.String())
		state, err := s.StateDirOf(name)
		if err != nil {
			return "", err
		}
		// A runner must not start on half a history, or before the tags that its hub has set have arrived.
		if joinsNow || !runner.Exists(state) {
			if err := s.awaitBaseline(ctx, project); err != nil {
				return name, err
			}
		}
		machine, err := project.Machine(ctx, name)
		if err == nil && machine.Machine.Enrolled || s.code.ForMachines {
			if s.NameIsChosen && name != s.Name {
				s.Daemon.Logger.Warn("this machine keeps the name under which it has joined", "name", name)
			}
			return name, nil
		}
		if s.isNew() {
			return name, nil
		}
	}
	if s.isNew() && s.Daemon.Home.IsMember() {
		return daemon.MemberName(s.Daemon.Home) // no other member has it, though their hosts may share a name
	}
	return s.Name, nil
}

// awaitCluster returns once a daemon with a cluster port has a hub to answer for. The member must stay up meanwhile,
// since the others may need its vote. A runner that has run here before does not wait, because its own jobs go on
// without a hub.
func (s *service) awaitCluster(ctx context.Context) (answers bool, _ error) {
	for logged := false; s.Daemon.ClusterListen != ""; {
		list, err := s.api.Projects(ctx, client.ListOptions{})
		mayYetJoin := len(list.Projects) == 0 && s.Code == "" && s.isNew()
		switch {
		case err == nil && !mayYetJoin, err != nil && codeOf(err) != proto.CodeUnavailable:
			return err == nil, err
		case err != nil && s.Code == "" && s.hasRunBefore():
			return false, nil
		case err != nil && !logged:
			logged = true
			s.Daemon.Logger.Warn("runs no job until its cluster answers", "error", err)
		}
		if !sleep(ctx, firstPause) {
			return false, ctx.Err()
		}
	}
	return true, nil
}

func (s *service) hasRunBefore() bool {
	state, err := s.StateDirOf(s.Name)
	return err == nil && runner.Exists(state)
}

// isNew reports whether the machine's name is only the host's, and no runner has gone by it.
func (s *service) isNew() bool {
	state, err := s.StateDirOf(s.Name)
	return !s.NameIsChosen && err == nil && !runner.Exists(state)
}

// memberships returns the status of each project in which the daemon is a spoke.
func (s *service) memberships(ctx context.Context) (all []proto.FederationStatus, err error) {
	list, err := s.api.Projects(ctx, client.ListOptions{IncludeDeleted: true})
	if err != nil {
		return nil, err
	}
	for _, project := range list.Projects {
		status, err := s.api.Project(project.UID.String()).FederationStatus(ctx)
		if err != nil {
			return nil, err
		}
		if status.Role == proto.RoleSpoke {
			all = append(all, status)
		}
	}
	return all, nil
}

// joinPatiently waits for a hub that is away. Only an operator can put a refusal right, so that is returned.
func (s *service) joinPatiently(ctx context.Context) error {
	req := proto.JoinRequest{Code: s.Code, NoWait: true}
	if s.code.ForMachines {
		// A name that came with a machine's image is the original's.
		req.Name, req.AnyName = s.Name, !s.NameIsChosen || s.wasAnotherMachine()
	}
	pauses := &backoff.ExponentialBackOff{
		InitialInterval: firstPause, MaxInterval: longestPause, Multiplier: 2, RandomizationFactor: 1.0 / 3,
	}
	for logged := false; ; logged = true {
		_, err := s.api.Join(ctx, req)
		if code := codeOf(err); code != proto.CodeUnavailable && code != proto.CodeStorageFull {
			return err
		}
		if !logged {
			s.Daemon.Logger.Warn("waiting for the hub", "error", err)
		}
		if !sleep(ctx, pauses.NextBackOff()) {
			return ctx.Err()
		}
	}
}

func codeOf(err error) proto.Code {
	if err == nil {
		return ""
	}
	return proto.AsError(err).Code
}

// awaitBaseline returns once the daemon has the project's history. The daemon logs what keeps it from that.
func (s *service) awaitBaseline(ctx context.Context, project client.Project) error {
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		status, err := project.FederationStatus(ctx)
		if err != nil || status.PullCursor != 0 && status.BaselineThrough == 0 {
			return err
		}
		if err := s.mend(ctx, &status); err != nil {
			return err
		}
		if !sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

// stayInFleet returns errCopy or errRenamed if the service must start again, and nil when ctx ends.
func (s *service) stayInFleet(ctx context.Context) error {
	if s.Code == "" {
		<-ctx.Done()
		return nil
	}
	for project := s.api.Project(s.code.Project.String()); sleep(ctx, watchEvery); {
		if status, err := project.FederationStatus(ctx); err == nil {
			if err := s.mend(ctx, &status); err != nil {
				return err
			}
		}
	}
	return nil
}

// mend uses the code to get back in. A hub forgets an ephemeral machine that stays away, and one that joined
// after the backup from which the hub was restored. It takes back one that an operator has removed only with a later
// code. A copy gives up its identity only if the code would give it another. And a new code leads to a hub that has
// another address or key.
func (s *service) mend(ctx context.Context, status *proto.FederationStatus) error {
	isCopy := status.State == proto.StateCloned && s.code.ForMachines
	isShutOut := isCopy || status.NotEnrolled
	hubMayHaveMoved := !s.codeIsSettled && status.State != proto.StateDisabled
	if s.Code == "" || !isShutOut && !hubMayHaveMoved || time.Since(s.refusedAt) < rejoinEvery {
		return nil
	}
	name := status.Enrollment.Name
	joined, err := s.api.Join(ctx, proto.JoinRequest{
		Code: s.Code, Name: name, AnyName: true, Replace: true, IfMoved: !isShutOut, NoWait: true, DryRun: isCopy,
	})
	s.codeIsSettled = s.codeIsSettled || err == nil
	switch {
	case err != nil:
		if codeOf(err) != proto.CodeUnavailable {
			s.refusedAt = time.Now()
		}
		if err.Error() != s.loggedRefusal && ctx.Err() == nil {
			s.loggedRefusal = err.Error()
			s.Daemon.Logger.Warn("cannot join the hub again", "error", err, "hint", proto.AsError(err).Hint)
		}
	case isCopy:
		return errCopy
	case joined.Enrollment.Name != name:
		return errRenamed
	case !joined.AlreadyJoined:
		s.Daemon.Logger.Info("joined the hub again", "name", name)
	}
	return nil
}

// pushLastEvents lets the hubs know of the runs that ended in the drain, since this machine may never start again.
func (s *service) pushLastEvents(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lastPushTimeout)
	defer cancel()
	memberships, _ := s.memberships(ctx) // the daemon may have ended
	for _, m := range memberships {
		_, _ = s.api.Project(m.ProjectUID.String()).Sync(ctx)
	}
}
