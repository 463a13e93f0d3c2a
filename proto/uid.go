package proto

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"time"

	"github.com/oklog/ulid/v2"
)

// UID is a ULID. The zero value means "none" and is never a valid identifier.
type UID [16]byte

// The first bit after the timestamp tells derived identifiers from random ones,
// so that a hub can refuse a spoke that takes the UID of a future child.
const (
	entropyStart = 6
	derivedBit   = 0x80
)

// NewUID returns a random identifier for the instant at.
func NewUID(at time.Time) UID { return NewUIDFrom(at, rand.Reader) }

// NewUIDFrom is NewUID with the caller's entropy, which must not fail.
func NewUIDFrom(at time.Time, entropy io.Reader) UID {
	u := UID(ulid.MustNew(timestamp(at), entropy))
	u[entropyStart] &^= derivedBit
	return u
}

// DeriveUID returns the one identifier that belongs to source, the instant at
// and the labels. Whoever derives it again, on any replica, gets the same.
func DeriveUID(source UID, at time.Time, labels ...string) UID {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %q", source, at.UnixMilli(), labels))
	u := UID(ulid.MustNew(timestamp(at), bytes.NewReader(sum[:])))
	u[entropyStart] |= derivedBit
	return u
}

func timestamp(at time.Time) uint64 {
	return min(uint64(max(at.UnixMilli(), 0)), ulid.MaxTime())
}

// ParseUID reads a ULID in either letter case.
func ParseUID(s string) (u UID, err error) {
	err = u.UnmarshalText([]byte(s))
	return u, err
}

// Derived reports whether u has the form that DeriveUID gives.
func (u UID) Derived() bool { return u[entropyStart]&derivedBit != 0 }

// Time returns the instant that u was made for.
func (u UID) Time() time.Time { return ulid.ULID(u).Timestamp().UTC() }

// IsZero reports whether u is "none".
func (u UID) IsZero() bool { return u == UID{} }

// Compare orders identifiers as their text sorts.
func (u UID) Compare(v UID) int { return bytes.Compare(u[:], v[:]) }

// String returns the upper-case text form.
func (u UID) String() string { return ulid.ULID(u).String() }

// AppendText implements encoding.TextAppender.
func (u UID) AppendText(b []byte) ([]byte, error) {
	b = append(b, make([]byte, ulid.EncodedSize)...)
	return b, ulid.ULID(u).MarshalTextTo(b[len(b)-ulid.EncodedSize:])
}

// MarshalText implements encoding.TextMarshaler.
func (u UID) MarshalText() ([]byte, error) { return u.AppendText(nil) }

// UnmarshalText implements encoding.TextUnmarshaler.
func (u *UID) UnmarshalText(text []byte) error {
	parsed, err := ulid.ParseStrict(string(text))
	if err != nil || parsed.IsZero() {
		return Errorf(CodeValidation,
			"%s is not a ULID (26 characters of Crockford base32, such as 01ARZ3NDEKTSV4RRFFQ69G5FAV)",
			quote(string(text)))
	}
	*u = UID(parsed)
	return nil
}
