package fold

import (
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/proto"
)

// This file holds what a ping is looked up by: its secret, its slug and its rid.

// pingSecretKeys returns none for a secret that is revoked. A ping names no project, so its hash is under none.
func pingSecretKeys(s *proto.PingSecret) [][]byte {
	if s.Revoked() {
		return nil
	}
	return [][]byte{
		pingsByHash.key(proto.UID{}, s.SecretHash[:], s.ID[:]),
		pingsByJob.key(s.ProjectUID, s.JobUID[:], s.ID[:]),
	}
}

func (t *Tx) applyPingSecret(s *proto.PingSecret) {
	var before [][]byte
	if old, ok := t.PingSecret(s.ID); ok {
		before = pingSecretKeys(&old)
	}
	pingSecretsTable.Put(t.tx, s.ID[:], s)
	t.reindex(privateIndexTable, before, pingSecretKeys(s))
}

// PingSecret returns the ping URL or key with the given ID, live or revoked.
func (v *View) PingSecret(id proto.UID) (proto.PingSecret, bool) {
	return pingSecretsTable.Get(v.tx, id[:])
}

// PingSecrets yields every ping URL and key, revoked ones too, oldest first.
func (v *View) PingSecrets() iter.Seq[proto.PingSecret] { return pingSecretsTable.Rows(v.tx, nil, nil) }

func (v *View) livePingSecrets(prefix []byte) iter.Seq[proto.PingSecret] {
	return each(uids(v.tx.Ascend(privateIndexTable, prefix, nil)), v.PingSecret)
}

// PingSecretWithHash returns the live ping URL or key whose secret has the given hash.
func (v *View) PingSecretWithHash(hash proto.Hash) (proto.PingSecret, bool) {
	return first(v.livePingSecrets(pingsByHash.key(proto.UID{}, hash[:])))
}

// PingSecretsOf returns a job's live ping URLs or, if job is zero, the project's live keys.
func (v *View) PingSecretsOf(project, job proto.UID) []proto.PingSecret {
	return slices.Collect(v.livePingSecrets(pingsByJob.key(project, job[:])))
}

// DescribePingSecret returns what people call a ping URL or key.
func (v *View) DescribePingSecret(s *proto.PingSecret) string {
	project := v.projectRow(s.ProjectUID).Name.Value
	if s.JobUID.IsZero() {
		return "ping key of project " + project
	}
	job := DefinitionName[proto.JobDefinition](v, s.ProjectUID, s.JobUID)
	return "ping URL of job " + job + " in project " + project
}

// RevokePingSecret makes a live ping URL or key stop working.
func (t *Tx) RevokePingSecret(s proto.PingSecret, actor string) error {
	s.RevokedAt = t.now
	return t.Emit(Draft{Type: proto.PingSecretRevoked, Actor: actor, Payload: &s})
}

// movePingSecrets lets the URLs of a merged project's jobs follow them. Its key is revoked, since that would otherwise
// reach all of the target's external jobs.
func (t *Tx) movePingSecrets(source, target proto.UID, actor string) (err error) {
	for _, s := range slices.Collect(t.livePingSecrets(pingsByJob.key(source))) {
		if s.JobUID.IsZero() {
			err = t.RevokePingSecret(s, actor)
		} else {
			s.ProjectUID = target
			err = t.Emit(Draft{Type: proto.PingSecretIssued, Actor: actor, Payload: &s})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// pingKeys returns the keys by which pings find and count a live job.
func pingKeys(project proto.UID, job *proto.Document[proto.JobDefinition]) (keys [][]byte) {
	if job.Definition.Placement() == proto.PlaceExternal {
		keys = append(keys, bySlug.key(project, textKey(proto.Slug(job.Name)), job.UID[:]))
	}
	if job.Author == proto.PingActor {
		keys = append(keys, byPingAuthor.key(project, job.UID[:]))
	}
	return keys
}

// JobsWithSlug yields the live external jobs whose names have a slug.
func (v *View) JobsWithSlug(project proto.UID, slug string) iter.Seq[proto.Job] {
	prefix := bySlug.key(project, textKey(slug))
	return definitions[proto.JobDefinition](v, project, v.tx.Ascend(indexTable, prefix, nil))
}

// CountJobsMadeByPings returns how many of a project's live jobs a ping has created.
func (v *View) CountJobsMadeByPings(project proto.UID) int64 {
	return v.countKeys(indexTable, byPingAuthor.key(project))
}

// ridList returns what takes a job's place in runListsTable, for the list of its pinged runs that have one key.
func ridList(job proto.UID, key string) proto.UID { return proto.DeriveUID(job, time.Unix(0, 0), key) }

func hasRID(run *proto.RunDocument) bool {
	return run.IsPinged() && strings.HasPrefix(run.OccurrenceKey, proto.PingKeyPrefix)
}

// LatestPingedRun returns the latest of a job's pinged runs that has the given occurrence key.
func (v *View) LatestPingedRun(project, job proto.UID, key string) (proto.Run, bool) {
	return first(v.Runs(project, RunQuery{Job: ridList(job, key)}))
}
