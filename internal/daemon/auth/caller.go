package auth

import (
	"cmp"
	"slices"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// Caller is the daemon's owner, or the holder of a live token.
type Caller struct {
	Owner bool
	Token proto.Token
}

// Reach is the narrowest scope of token that an operation is open to.
type Reach int

// The reaches, from the widest token to the narrowest.
const (
	Daemon  Reach = iota // tokens with no scope
	Project              // also tokens for the project
	Subtree              // also tokens for an issue subtree in it
)

// Need is what an operation asks of its caller.
type Need struct {
	Role  proto.TokenRole
	Reach Reach
	// OrReport also admits the report role. The operation must then confine such a caller, which OnlyReports tells.
	OrReport bool
}

// includedRoles lists, for each role, those whose operations it may do. The report role includes none, so that a
// new operation is closed to it until its Need says otherwise.
var includedRoles = map[proto.TokenRole][]proto.TokenRole{
	proto.RoleRead:    {proto.RoleRead},
	proto.RoleOperate: {proto.RoleRead, proto.RoleOperate},
	proto.RoleWrite:   {proto.RoleRead, proto.RoleOperate, proto.RoleWrite},
	proto.RoleAdmin:   {proto.RoleRead, proto.RoleOperate, proto.RoleWrite, proto.RoleAdmin},
}

// Roles names the least roles that meet the need, as in "the operate role".
func (n Need) Roles() string {
	if n.OrReport {
		return "the report or " + string(n.Role) + " role"
	}
	return "the " + string(n.Role) + " role"
}

// OnlyReports reports whether the caller has the report role.
func (c Caller) OnlyReports() bool { return c.Token.Role == proto.RoleReport }

// Sees reports whether the caller may know that a project exists.
func (c Caller) Sees(project proto.UID) bool {
	return c.Token.ProjectUID.IsZero() || c.Token.ProjectUID == project
}

// Permit refuses an operation that the caller's scope or role does not cover.
func (c Caller) Permit(need Need) error {
	switch t := c.Token; {
	case c.Owner:
		return nil
	case !t.IssueUID.IsZero() && need.Reach < Subtree:
		return proto.Errorf(proto.CodeScopedForbidden, "a token for an issue subtree cannot use this route")
	case !t.ProjectUID.IsZero() && need.Reach < Project:
		return proto.Errorf(proto.CodeForbidden,
			"a token for one project cannot use this route, which concerns the whole daemon")
	case slices.Contains(includedRoles[t.Role], need.Role), need.OrReport && c.OnlyReports():
		return nil
	default:
		return proto.Errorf(proto.CodeForbidden, "this needs %s, and the token has %s", need.Roles(), t.Role)
	}
}

// Identity returns the caller as the API shows it.
func (c Caller) Identity() proto.Identity {
	if c.Owner {
		return proto.Identity{Owner: true}
	}
	return proto.Identity{Token: &c.Token}
}

// defaultActor writes for an owner token whose request names nobody.
const defaultActor = "owner"

// FixedActor returns the name that a spoke's enrollment, or else the caller's token, imposes in a project.
func (c Caller) FixedActor(v *fold.View, project proto.UID) string {
	return cmp.Or(v.Binding(project).Terms.Actor, c.Token.Actor)
}

// Actor returns the name under which the caller writes in a project, given the one that its request claims.
func (c Caller) Actor(v *fold.View, project proto.UID, claimed string) (string, error) {
	actor := cmp.Or(c.FixedActor(v, project), claimed, defaultActor)
	return actor, proto.CheckCaller("actor", actor)
}

// CheckMayInvite refuses a token that expires.
func (c Caller) CheckMayInvite() error {
	if c.Token.ExpiresAt.IsZero() {
		return nil
	}
	return proto.Errorf(proto.CodeForbidden,
		"a token that expires cannot invite a spoke, whose access would outlast it")
}
