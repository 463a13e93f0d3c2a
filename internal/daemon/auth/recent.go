package auth

import "sync/atomic"

// Recent holds some of the credentials that passed their latest Check. It
// tells a known caller from a stranger, and grants nothing.
type Recent [256]atomic.Pointer[Credential]

// Has reports whether c is among them.
func (r *Recent) Has(c Credential) bool {
	known := r[c.hash[0]].Load()
	return known != nil && equal(known.hash, c.hash)
}

// Note takes in the outcome of a Check.
func (r *Recent) Note(c Credential, passed bool) {
	switch known := r.Has(c); {
	case passed && !known:
		r[c.hash[0]].Store(new(c))
	case !passed && known:
		r[c.hash[0]].Store(nil)
	}
}
