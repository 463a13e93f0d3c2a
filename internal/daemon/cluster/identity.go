package cluster

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/raft"

	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/internal/durable"
	"github.com/katacron/katacron/proto"
)

// identity is the content of a home's MemberFile.
type identity struct {
	// ID is never used again, so a daemon that has lost its disk cannot pass for the member that it was.
	ID   proto.UID `json:"id"`
	Name string    `json:"name"`
	// Authority is the seed of the key that signs each member's certificate. No backup holds it.
	Authority [ed25519.SeedSize]byte `json:"authority"`
	// BrokerPort is the port on which the member last listened for spokes.
	BrokerPort int `json:"broker_port,omitzero"`
	// FirstPeers are the members that there were when it joined, for as long as it has no database that lists them.
	FirstPeers []peer `json:"first_peers,omitempty"`
	Removed    bool   `json:"removed,omitzero"`
	// Leaving says that the database has all that the Raft log holds, and may no longer be a member's.
	Leaving bool `json:"leaving,omitzero"`
}

func loadIdentity(h home.Dir) (id identity, err error) {
	data, err := os.ReadFile(h.Path(home.MemberFile))
	// The cause is left out, since it may quote the secret.
	if err == nil && (json.Unmarshal(data, &id) != nil || id.ID.IsZero()) {
		err = h.ErrUnfitMember(home.MemberFile + " is damaged")
	}
	return id, err
}

func (i *identity) save(h home.Dir) error {
	data, err := json.Marshal(i)
	if err != nil {
		return err
	}
	return durable.WriteFile(h.Path(home.MemberFile), append(data, '\n'))
}

// peer is a member, and where it is dialled.
type peer struct {
	ID      proto.UID `json:"id,omitzero"`
	Address string    `json:"address"`
}

// raftAddress holds the ID too. Raft would take whoever answers at an address for the member that it means.
func (p peer) raftAddress() raft.ServerAddress {
	return raft.ServerAddress(p.ID.String() + "@" + p.Address)
}

func peerAt(address raft.ServerAddress) peer {
	id, hostPort, _ := strings.Cut(string(address), "@")
	uid, _ := proto.ParseUID(id) // the empty address, which stands for no leader, gives the zero peer
	return peer{uid, hostPort}
}

func raftID(id proto.UID) raft.ServerID { return raft.ServerID(id.String()) }

func (i *identity) authorityKey() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(i.Authority[:]) }

func (i *identity) authority() proto.PublicKey {
	return proto.PublicKey(i.authorityKey().Public().(ed25519.PublicKey))
}

// certificate makes a new one, for a new key. Members read only its name and its signature, so no clock matters.
func (i *identity) certificate() (tls.Certificate, error) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject:  pkix.Name{CommonName: i.ID.String()},
		NotAfter: time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage: x509.KeyUsageDigitalSignature,
	}
	issuer := &x509.Certificate{Subject: pkix.Name{CommonName: "katacron cluster"}}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, public, i.authorityKey())
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, err
}

var (
	errOtherCluster = errors.New("the daemon there is not of this cluster")
	errOtherMember  = errors.New("another member has that address now")
)

// memberIn returns the member whose certificate the other end of a connection has shown.
func memberIn(state tls.ConnectionState, authority proto.PublicKey) (proto.UID, error) {
	if len(state.PeerCertificates) == 0 {
		return proto.UID{}, errOtherCluster
	}
	certificate := state.PeerCertificates[0]
	if !ed25519.Verify(authority[:], certificate.RawTBSCertificate, certificate.Signature) {
		return proto.UID{}, errOtherCluster
	}
	return proto.ParseUID(certificate.Subject.CommonName)
}
