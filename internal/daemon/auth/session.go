package auth

import (
	"context"
	"net/http"

	"github.com/katacron/katacron/proto"
)

// Proof is what can be stored of a credential, for a session that acts in its name. It holds no secret: a request
// must show the token itself, and the hash is the one that the log has anyway.
type Proof struct {
	Owner bool       `json:"owner,omitzero"`
	ID    proto.UID  `json:"token_id,omitzero"`
	Hash  proto.Hash `json:"hash"`
}

// Proof returns the credential in the form that can be stored.
func (c Credential) Proof() Proof { return Proof{Owner: c.owner, ID: c.id, Hash: c.hash} }

// Credential returns the credential that the proof was made of.
func (p Proof) Credential() Credential { return Credential{owner: p.Owner, id: p.ID, hash: p.Hash} }

type credentialKey struct{}

// WithCredential returns the context for a request that the daemon makes of its own API, in a session's name.
func WithCredential(ctx context.Context, c Credential) context.Context {
	return context.WithValue(ctx, credentialKey{}, c)
}

// Of returns the credential of a request: that of its context, or else that of its Authorization header.
func Of(r *http.Request, ownerToken string) (Credential, error) {
	if c, ok := r.Context().Value(credentialKey{}).(Credential); ok {
		return c, nil
	}
	return Parse(r.Header.Get("Authorization"), ownerToken)
}
