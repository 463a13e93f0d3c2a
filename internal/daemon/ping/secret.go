package ping

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base32"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// keyChars is the length of Healthchecks' keys, which some of its clients check. It holds 110 bits.
const keyChars = 22

// Issuer hands out ping URLs and keys. Each follows from its ID and the daemon's key, so the same one can be shown
// again although no event and no backup holds it. A ping is checked against a hash, and needs no key.
type Issuer struct {
	// DaemonKey is the one that a cluster shares, and a backup with the keys restores.
	DaemonKey []byte
}

func hashOf(secret string) proto.Hash { return sha256.Sum256([]byte(secret)) }

func (i Issuer) secretOf(s *proto.PingSecret) string {
	mac := hmac.New(sha256.New, i.DaemonKey)
	mac.Write([]byte("ping " + s.ID.String()))
	sum := mac.Sum(nil)
	if s.JobUID.IsZero() {
		return strings.ToLower(base32.StdEncoding.EncodeToString(sum))[:keyChars]
	}
	return uuid.Must(uuid.NewRandomFromReader(bytes.NewReader(sum))).String()
}

// Issue returns the ping URL of the job at.UID or, if that is zero, the project's key. It makes one if there is none
// that it can show. With rotate, it first revokes all that there are. It leaves the URL's origin to the caller.
func (i Issuer) Issue(tx *fold.Tx, at cron.Target, rotate bool) (proto.PingURL, error) {
	if err := checkIssuable(tx.View, at); err != nil {
		return proto.PingURL{}, err
	}
	live := tx.PingSecretsOf(at.Project, at.UID)
	for ; rotate && len(live) > 0; live = live[1:] {
		if err := tx.RevokePingSecret(live[0], at.Actor); err != nil {
			return proto.PingURL{}, err
		}
	}
	shown := slices.IndexFunc(live, func(s proto.PingSecret) bool { return hashOf(i.secretOf(&s)) == s.SecretHash })
	if shown < 0 {
		s := proto.PingSecret{
			ID: tx.NewUID(), ProjectUID: at.Project, JobUID: at.UID, Author: at.Actor, CreatedAt: tx.Now(),
		}
		s.SecretHash = hashOf(i.secretOf(&s))
		if err := tx.Emit(fold.Draft{Type: proto.PingSecretIssued, Actor: at.Actor, Payload: &s}); err != nil {
			return proto.PingURL{}, err
		}
		live, shown = append(live, s), len(live)
	}
	secret := i.secretOf(&live[shown])
	out := proto.PingURL{Path: proto.PingPath + secret, Unshown: len(live) - 1}
	if at.UID.IsZero() {
		out.Key = secret
	}
	return out, nil
}

func checkIssuable(v *fold.View, at cron.Target) error {
	if v.Binding(at.Project).Role == proto.RoleSpoke {
		return proto.Errorf(proto.CodeFederatedReadOnly, "a spoke takes no pings; only the project's hub does").
			WithHint("run this on the hub; on a spoke, `kata cron wrap` reports runs, also while the hub is away")
	}
	if err := checkUpToDate(v, at.Project); err != nil || at.UID.IsZero() {
		return err
	}
	job, err := cron.Get[proto.JobDefinition](v, at.Project, at.UID)
	switch {
	case err != nil:
		return err
	case job.Deleted():
		return proto.Errorf(proto.CodeCronConflict, "job %q is deleted, and takes no pings", job.Name).
			WithHint("restore it first")
	case !isPingable(&job):
		const message = "job %q is not external, and only an external job takes pings"
		return proto.Errorf(proto.CodeValidation, message, job.Name).
			WithHint("`kata cron job add NAME --placement external --period 1h` makes one")
	default:
		return nil
	}
}
