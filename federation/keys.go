package federation

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/proto"
)

// Secret is a daemon's one federation secret. Its signing, TLS and tagging keys
// all follow from it, so it is all that a restored hub needs to be recognized.
type Secret [32]byte

// PublicKey returns the key by which peers know the daemon that has this secret.
func (s Secret) PublicKey() proto.PublicKey { return public(s.keys().signing) }

func (s Secret) derive(purpose string) []byte { return mac(s[:], []byte(purpose)) }

func mac(key, message []byte) []byte {
	h := hmac.New(sha256.New, key)
	h.Write(message)
	return h.Sum(nil)
}

type keys struct {
	signing, tls ed25519.PrivateKey
	tagging      []byte
}

func (s Secret) keys() keys {
	return keys{
		signing: ed25519.NewKeyFromSeed(s.derive("signing")),
		tls:     ed25519.NewKeyFromSeed(s.derive("tls")),
		tagging: s.derive("tagging"),
	}
}

func public(key ed25519.PrivateKey) proto.PublicKey { return proto.PublicKey(key[ed25519.SeedSize:]) }

// A purpose keeps a signature made for one use from passing in another.
type purpose string

const (
	forConnection purpose = "kata connection\x00"
	forEpoch      purpose = "kata epoch\x00"
	forInvite     purpose = "kata invite\x00"
	forRequest    purpose = "kata request\x00"
	forReply      purpose = "kata reply\x00"
)

func (p purpose) digest(parts [][]byte) []byte {
	message := []byte(p)
	for _, part := range parts {
		sum := sha256.Sum256(part)
		message = append(message, sum[:]...)
	}
	return message
}

func (p purpose) sign(key ed25519.PrivateKey, parts ...[]byte) []byte {
	return ed25519.Sign(key, p.digest(parts))
}

func (p purpose) verify(key proto.PublicKey, signature []byte, parts ...[]byte) bool {
	return ed25519.Verify(key[:], p.digest(parts), signature)
}

// tag is the hub's proof that it once held an event in a project.
func (k keys) tag(project proto.UID, event proto.Hash) eventlog.Tag {
	return eventlog.Tag(mac(k.tagging, slices.Concat(project[:], event[:])))
}

func (k keys) tagged(project proto.UID, event proto.Hash, tag eventlog.Tag) bool {
	if tag == (eventlog.Tag{}) {
		return false
	}
	want := k.tag(project, event)
	return hmac.Equal(want[:], tag[:])
}

// positionTag is the hub's proof that its log reached a position in an epoch.
func (k keys) positionTag(epoch proto.UID, p eventlog.Position) eventlog.Tag {
	return eventlog.Tag(mac(k.tagging, fmt.Appendf(nil, "position %s %d %x", epoch, p.Seq, p.Chain[:])))
}

// serverTLS makes a new certificate at every start: spokes pin its key, and
// read nothing else in it.
func (k keys) serverTLS() (*tls.Config, error) {
	template := &x509.Certificate{
		Subject:  pkix.Name{CommonName: "katacron hub"},
		NotAfter: time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage: x509.KeyUsageDigitalSignature,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, k.tls.Public(), k.tls)
	certificate := tls.Certificate{Certificate: [][]byte{der}, PrivateKey: k.tls}
	return &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{certificate}}, err
}

var errPin = errors.New("the server's certificate is not the one that the join code pinned")

func pinnedTLS(pin proto.PublicKey) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		InsecureSkipVerify: true, //nolint:gosec // the pin stands in for a chain and a host name
		VerifyConnection: func(state tls.ConnectionState) error {
			if !ed25519.PublicKey(pin[:]).Equal(state.PeerCertificates[0].PublicKey) {
				return errPin
			}
			return nil
		},
	}
}
