package federation

import (
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// hello opens every message. Features is what the sender supports, and Requires is what its copy of the
// project has used. An empty Features says that it supports none; a nil one means that it did not say.
type hello struct {
	Protocol int            `json:"protocol"`
	Features proto.Features `json:"features"`
	Requires proto.Features `json:"requires"`
	// MachineEvents says that the sender can read the events that are about a machine. A peer that
	// cannot is not refused, as for a feature: those events are withheld from it.
	MachineEvents bool `json:"machine_events,omitzero"`
}

func helloOf(v *fold.View, project proto.UID) hello {
	p, _ := v.Project(project)
	return hello{Protocol: protocolVersion, Features: v.Features(), Requires: p.Requires, MachineEvents: true}
}

// A peer's lists are bounded, since comparing them takes the product of their
// lengths, and may be done while the writer is held.
const (
	maxListedFeatures = 256
	maxFeatureBytes   = 64
)

func (h hello) bounded() bool {
	long := func(f proto.Feature) bool { return len(f) > maxFeatureBytes }
	return max(len(h.Features), len(h.Requires)) <= maxListedFeatures &&
		!slices.ContainsFunc(h.Features, long) &&
		!slices.ContainsFunc(h.Requires, long)
}

// negotiate refuses an exchange in which either side would be sent what it cannot read.
func negotiate(hub, spoke hello) error {
	refuse := func(n proto.Negotiation, format string, args ...any) error {
		const hint = "upgrade the %s, or stop holding the feature back with --features; " +
			"nothing was exchanged, and sync resumes by itself"
		err := proto.Errorf(proto.CodeUnsupportedFeatures, format, args...).WithHint(hint, n.Upgrade)
		err.Data, _ = proto.Encode(n) // it holds only names that were read as JSON
		return err
	}
	if !hub.bounded() || !spoke.bounded() {
		return proto.Errorf(proto.CodeValidation,
			"a list of features may hold %d names of up to %d bytes", maxListedFeatures, maxFeatureBytes)
	}
	required := hub.Requires.Union(spoke.Requires)
	for _, side := range []struct {
		role proto.Role
		hello
	}{{proto.RoleSpoke, spoke}, {proto.RoleHub, hub}} {
		missing := required.Without(side.Features)
		n := proto.Negotiation{Outcome: proto.OutcomeUnsupported, Missing: missing, Upgrade: side.role}
		switch {
		case side.Features == nil:
			n.Outcome = proto.OutcomeMissing
			return refuse(n, "the %s does not say which features it supports", side.role)
		case side.Protocol < max(hub.Protocol, spoke.Protocol):
			n.Outcome = proto.OutcomeUnknown
			return refuse(n, "the hub speaks federation protocol %d and the spoke %d", hub.Protocol, spoke.Protocol)
		case len(n.Missing.Without(proto.SupportedFeatures())) > 0:
			n.Outcome = proto.OutcomeUnknown
			return refuse(n, "the project requires %.300s, which the %s does not know", n.Missing, side.role)
		case len(n.Missing) > 0:
			return refuse(n, "the project requires %s, which the %s does not support", n.Missing, side.role)
		}
	}
	return nil
}

// negotiationOf returns the outcome of an exchange's negotiation, given the error that it ended with.
func negotiationOf(err error) proto.Negotiation {
	if err == nil {
		return proto.Negotiation{Outcome: proto.OutcomeAgreed}
	}
	var n proto.Negotiation
	e := proto.AsError(err)
	if e.Code != proto.CodeUnsupportedFeatures || json.Unmarshal(e.Data, &n) != nil || n.Outcome == "" {
		n.Outcome = proto.OutcomeFailed
	}
	return n
}

// CheckSpokesSupport refuses a feature that would shut one of a project's spokes out.
func (n *Node) CheckSpokesSupport(v *fold.View, project proto.UID, feature proto.Feature) error {
	const maxNamed = 20
	refuse := func(format string, args ...any) *proto.Error {
		return proto.Errorf(proto.CodeUnsupportedFeatures, "this job would make the project require %s, %s",
			feature, fmt.Sprintf(format, args...)).WithData("missing", proto.Features{feature})
	}
	if v.Binding(project).Role == proto.RoleSpoke {
		return refuse("and only the hub can tell whether every spoke supports that").
			WithHint("write the first such job on the hub, or pass --force")
	}
	// If no project is served, nothing has been heard since what is stored.
	known := newContacts(n.opts.Store)
	if r := n.serving.Load(); r != nil {
		known = r.contacts
	}
	var lacking []string
	for e := range v.LiveEnrollments(project) {
		if e.Joined() && !isKnownToSupport(v, &e, known.of(v, e.UID).Contact, feature) {
			lacking = append(lacking, e.Name)
		}
	}
	if len(lacking) == 0 {
		return nil
	}
	slices.Sort(lacking)
	if len(lacking) > maxNamed {
		lacking = append(lacking[:maxNamed], fmt.Sprintf("and %d more", len(lacking)-maxNamed))
	}
	return refuse("and shut out the spokes that are not known to support it: %s", strings.Join(lacking, ", ")).
		WithHint("upgrade them and let them sync, or revoke them; --force shuts them out until they are upgraded")
}

// isKnownToSupport goes by what a spoke has last said. Until it has said anything, a machine that joined with a
// machine code supports the feature that such codes came with.
func isKnownToSupport(v *fold.View, e *proto.Enrollment, last proto.Contact, feature proto.Feature) bool {
	if !last.LastSeen.IsZero() {
		return slices.Contains(last.Features, feature)
	}
	m, ok := v.Machine(e.ProjectUID, proto.Machine{Actor: e.Actor, Label: e.Actor})
	return ok && m.Settings.Enrolled && feature == proto.FeatureFleet
}
