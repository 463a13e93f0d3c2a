package federation

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// A machine's name is also its actor, which may write that actor's runs and is sent them. So a code must give
// no name that anyone else in the project goes by.

// ownerActor writes for an owner token whose request names nobody.
const ownerActor = "owner"

var notInNames = regexp.MustCompile(`[^A-Za-z0-9._-]+`)

// cleanName makes a valid name of a host's, with room for a number.
func cleanName(host string) string {
	const maxBytes = 240
	if len(host) <= maxBytes && proto.CheckMachineName("name", host) == nil {
		return host
	}
	name := strings.Trim(notInNames.ReplaceAllString(host, "-"), "-.")
	return cmp.Or(name[:min(len(name), maxBytes)], "machine")
}

// names chooses one for a daemon that joins.
type names struct {
	v         *fold.View
	project   proto.UID
	spellings *actorSpellings
	// own is the live enrollment that the daemon gives up, or zero. What only that holds is free.
	own *proto.Enrollment
	// reserved holds, in lower case, the actors that are no spoke's or machine's.
	reserved map[string]bool
}

func (h *hub) namesFor(v *fold.View, project proto.UID, own *proto.Enrollment) names {
	reserved := map[string]bool{ownerActor: true, proto.SystemActor: true}
	for token := range v.Tokens() {
		if token.RevokedAt.IsZero() && (token.ProjectUID.IsZero() || token.ProjectUID == project) {
			reserved[strings.ToLower(token.Actor)] = true
		}
	}
	return names{v: v, project: project, spellings: &h.node().spellings, own: own, reserved: reserved}
}

func (n names) choose(wish *machineWish) (string, error) {
	if !wish.AnyName {
		if err := proto.CheckMachineName("name", wish.Name); err != nil {
			return "", err
		}
		return wish.Name, n.checkFree(wish.Name)
	}
	base := cleanName(wish.Name)
	if n.checkFree(base) == nil {
		return base, nil
	}
	// A whole fleet may have one host name, so the number is found by doubling and halving.
	numbered := func(i int) string { return fmt.Sprintf("%s-%d", base, i) }
	taken, free := 1, 2
	for n.checkFree(numbered(free)) != nil {
		taken, free = free, 2*free
	}
	for free-taken > 1 {
		if middle := (taken + free) / 2; n.checkFree(numbered(middle)) == nil {
			free = middle
		} else {
			taken = middle
		}
	}
	return numbered(free), nil
}

func (n names) checkFree(name string) error {
	inUse := func(by, remedy string) error {
		return proto.Errorf(proto.CodeConflict, "the name %s is in use by %s", name, by).
			WithHint("choose another with --name%s", remedy)
	}
	if n.reserved[strings.ToLower(name)] {
		return inUse("the hub or one of its tokens", "")
	}
	machines := slices.Collect(n.v.MachinesNamed(n.project, name))
	enrollments := slices.Collect(n.v.LiveEnrollmentsNamed(n.project, name))
	for _, actor := range n.spellings.of(name) {
		machines = slices.AppendSeq(machines, n.v.MachinesOf(n.project, actor))
		enrollments = slices.AppendSeq(enrollments, n.v.EnrollmentsOf(n.project, actor))
	}
	for _, m := range machines {
		if m.Actor != n.own.Actor || !m.Settings.Enrolled && m.ReportedBy != n.own.SpokeInstance {
			const remedy = "; or, to replace that machine, run `kata machine remove %s` on the hub first"
			return inUse("the machine "+m.Name, fmt.Sprintf(remedy, m.Name))
		}
	}
	for _, e := range enrollments {
		state := spokeState(n.v, &e)
		if e.UID != n.own.UID && state != proto.SpokeRevoked && state != proto.SpokeExpired {
			const remedy = "; or, to replace that, run `kata federation revoke %s` on the hub first"
			return inUse("the spoke or invite "+e.Name, fmt.Sprintf(remedy, e.Name))
		}
	}
	return nil
}

// actorSpellings finds the actors of spokes and machines in any letter case, which the store's indexes do not.
// It may hold some that are no longer in use.
type actorSpellings struct {
	mu sync.Mutex
	// byLowerCase leaves out the actors that are in lower case already.
	byLowerCase map[string][]string
}

func (s *actorSpellings) load(v *fold.View) {
	for e := range v.Enrollments() {
		s.add(e.Actor)
	}
	for project := range v.ProjectsWithMachines() {
		for _, m := range v.Machines(project).All() {
			s.add(m.Actor)
		}
	}
}

func (s *actorSpellings) add(actor string) {
	lower := strings.ToLower(actor)
	s.mu.Lock()
	defer s.mu.Unlock()
	if lower == actor || slices.Contains(s.byLowerCase[lower], actor) {
		return
	}
	if s.byLowerCase == nil {
		s.byLowerCase = map[string][]string{}
	}
	s.byLowerCase[lower] = append(s.byLowerCase[lower], actor)
}

func (s *actorSpellings) of(name string) []string {
	lower := strings.ToLower(name)
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]string{lower}, s.byLowerCase[lower]...)
}
