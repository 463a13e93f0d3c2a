package federation

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/testkit"
	"github.com/katacron/katacron/proto"
)

func FuzzJoinCode(f *testing.F) {
	key := Secret{'h'}.PublicKey()
	sample, err := json.Marshal(joinCode{
		Hub:         proto.HubAddress{Instance: proto.UID{1}, Key: key, Pin: key, URL: "tls://hub.example:7422"},
		Enrollment:  proto.UID{2},
		Project:     proto.UID{3},
		ProjectName: "p",
		Terms:       proto.Terms{Name: "edge", Actor: "edge", Grant: proto.GrantWrite, Runs: proto.RunsOwn},
		Adopt:       true,
		Seed:        [32]byte{4},
	})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sample, uint8(70))
	f.Add(bytes.Replace(sample, []byte(`"adopt"`), []byte(`"machines"`), 1), uint8(0))
	_, withoutPrefix := parseCode("")
	_, withPrefix := parseCode(codePrefix)
	f.Fuzz(func(t *testing.T, data []byte, width uint8) {
		text := codePrefix + base64.RawURLEncoding.EncodeToString(data)
		for _, text := range []string{text, string(data), codePrefix + string(data)} {
			code, err := parseCode(text)
			if err != nil {
				if err.Error() != withoutPrefix.Error() && err.Error() != withPrefix.Error() {
					t.Fatalf("the refusal depends on more than the prefix of the code, which is a secret: %v", err)
				}
				continue
			}
			whole, err := code.encode()
			succeed(t, err)
			wrapped := bytes.Join(slices.Collect(slices.Chunk([]byte(whole), 1+int(width))), []byte("\r\n "))
			if again, err := parseCode(string(wrapped)); err != nil || *again != *code {
				t.Fatalf("%+v became %+v: %v", code, again, err)
			}
			if _, err := parseCode(whole[:max(len(whole)-1-int(width), 0)]); err == nil {
				t.Fatal("it is taken with its end cut off")
			}
			if !forInvite.verify(public(code.key()), code.proof(key), code.Enrollment[:], key[:]) {
				t.Fatal("it gives no proof")
			}
		}
	})
}

func FuzzMessage(f *testing.F) {
	const uid = `"01ARZ3NDEKTSV4RRFFQ69G5FAA"`
	sample := `{"protocol":1,"features":["cron_v1"],"requires":[],"enrollment_uid":` + uid + `,` +
		`"nonce":"n","now":"2026-06-01T00:00:00Z","proof":"AA==","after":7,` +
		`"lease":{"ttl_seconds":5},"claims":[{"kind":"peek","job_uid":` + uid + `}],` +
		`"events":[{"event":{"uid":` + uid + `},"hash":"` + strings.Repeat("0", 64) + `"}]}`
	f.Add([]byte(sample), uint16(100))
	key, subject := Secret{'s'}.keys().signing, []byte("subject")
	f.Fuzz(func(t *testing.T, body []byte, at uint16) {
		if _, err := unpack(forRequest, body, subject, new(request)); err == nil {
			t.Fatal("a message is taken that nobody signed")
		}
		sender := public(key)
		message := slices.Concat(sender[:], forRequest.sign(key, subject, body), body)
		var req, again request
		_, err := unpack(forRequest, message, subject, &req)
		testkit.Refusal(t, err)
		if err != nil {
			return
		}
		_, malformed := decodeEvents(req.Events)
		for _, err := range []error{malformed, negotiate(req.hello, req.hello)} {
			testkit.Refusal(t, err)
		}
		// A hub goes on to refuse a request that lacks a ULID, and no ULID spells the lack of one.
		lacksJob := func(op proto.ClaimOp) bool { return op.JobUID.IsZero() }
		if req.Enrollment.IsZero() || slices.ContainsFunc(req.Claims, lacksJob) {
			return
		}
		first, err := pack(forRequest, key, subject, &req)
		succeed(t, err)
		_, err = unpack(forRequest, first, subject, &again)
		succeed(t, err)
		if second, err := pack(forRequest, key, subject, &again); err != nil || !bytes.Equal(first, second) {
			t.Fatalf("%s became %s: %v", first[messageHeader:], second, err)
		}
		message[int(at)%len(message)] ^= 1
		if _, err := unpack(forRequest, message, subject, new(request)); err == nil {
			t.Fatal("it is taken with a bit changed")
		}
	})
}

// edited returns a hub with a spoke whose edits are yet to be pushed, and another that has had none of them.
func edited(t testing.TB) (s *simulation, editor, other *simNode) {
	s = &simulation{
		t: t, rng: rand.New(rand.NewPCG(1, 0)), now: time.Date(2026, time.June, 1, 0, 0, 0, 0, time.UTC),
		evidence: map[proto.UID]proto.Content{}, happened: map[happening]int{},
	}
	dir := t.TempDir()
	s.hub, editor, other = s.addNode(dir, "hub"), s.addNode(dir, "editor"), s.addNode(dir, "other")
	s.createProject()
	s.now = s.now.Add(time.Hour)
	s.deliverChildren()
	s.enroll(editor, proto.InviteRequest{Name: editor.name, Grant: proto.GrantWrite})
	s.enroll(other, proto.InviteRequest{Name: other.name})
	s.spokes = []*simNode{other}
	s.syncFully(editor)
	s.must(editor.store.Update(t.Context(), func(tx *fold.Tx) error {
		changes := slices.Repeat([]func(*simNode, *fold.Tx) error{s.editIssue}, 10)
		changes = append(changes, s.observe, s.editJob, s.editJob, s.clearRequest)
		for _, change := range changes {
			if err := change(editor, tx); err != nil {
				return err
			}
		}
		return nil
	}))
	return s, editor, other
}

func (s *simulation) syncFully(n *simNode) {
	for done := false; !done; {
		done = s.exchange(s.hub, n)
	}
}

func (s *simulation) exported(n *simNode) []byte {
	var out bytes.Buffer
	_, err := backup.Export(s.t.Context(), n.store, &out, backup.ExportOptions{})
	s.must(err)
	return out.Bytes()
}

// rehash gives events the hashes that their sender would, so that they are judged by what they say.
func rehash(events, unaltered []wireEvent) {
	for i, e := range events {
		if i < len(unaltered) && bytes.Equal(e.Event, unaltered[i].Event) && e.Hash == unaltered[i].Hash {
			continue
		}
		var content proto.Content
		if proto.Decode(e.Event, &content) == nil {
			_, events[i].Hash, _ = content.Seal()
		}
	}
}

// savedWorld is a simulation at one moment. Each input starts only the nodes that it needs, from copies of their files.
type savedWorld struct {
	simulation
	files map[*simNode][]byte
}

func (s *simulation) save() *savedWorld {
	w := &savedWorld{simulation: *s, files: map[*simNode][]byte{}}
	for _, n := range s.nodes {
		s.must(n.log.Close())
		w.files[n] = s.fileOf(n)
		s.must(os.Remove(n.path))
	}
	return w
}

func (w *savedWorld) resume(t *testing.T) *simulation {
	s := w.simulation
	s.t, s.rng, s.evidence = t, rand.New(rand.NewPCG(2, 0)), maps.Clone(w.evidence)
	return &s
}

func (w *savedWorld) start(s *simulation, saved *simNode) *simNode {
	n := *saved
	n.entropy, n.revisions = rand.NewChaCha8(sha256.Sum256([]byte(n.name))), maps.Clone(n.revisions)
	s.must(os.WriteFile(n.path, w.files[saved], 0o600))
	s.open(&n)
	s.must(os.Remove(n.path)) // so that closing it costs no sync
	s.t.Cleanup(func() { s.must(n.log.Close()) })
	return &n
}

// logOf sums up a node's events with their places. A backup holds nothing that does not follow from those.
func (s *simulation) logOf(n *simNode) (sum []byte) {
	s.must(n.log.View(func(tx *eventlog.Tx) error {
		for r := range tx.Records(0) {
			sum = binary.BigEndian.AppendUint64(sum, uint64(r.Seq))
			sum = binary.BigEndian.AppendUint64(sum, uint64(r.ReceivedMS))
			sum = append(append(append(sum, r.Stream[:]...), r.Tag[:]...), r.Hash[:]...)
		}
		return nil
	}))
	return sum
}

func (s *simulation) stateOf(n *simNode) []byte { return fmt.Append(s.logOf(n), s.tablesOf(n.log)) }

// requestOfEveryKind returns the spoke's next sync request, with what a lease and claims need too.
func (s *simulation) requestOfEveryKind(n *simNode) request {
	req := s.plan(n).round.request
	req.Nonce, req.Issue, req.Lease = "n", s.parent, proto.LeaseRequest{TTLSeconds: 60}
	s.read(s.hub, func(v *fold.View) {
		job, _ := fold.Definition[proto.JobDefinition](v, s.project, s.jobs[1])
		req.Claims = []proto.ClaimOp{{
			Kind:               proto.OpClaim,
			JobUID:             job.UID,
			DefinitionEventUID: job.DefinitionEventUID,
			Due:                proto.Due{At: s.now},
			RunUID:             s.runs[0],
			LockSeconds:        60,
			Run:                proto.RunIdentity{JobUID: job.UID, DefinitionEventUID: job.DefinitionEventUID},
		}, {Kind: proto.OpSettle, JobUID: job.UID, RunUID: s.runs[0], Outcome: proto.FireFailed, Message: "m"}}
	})
	return req
}

// Whatever well-formed request an enrolled spoke sends, the hub answers, stays sound, and takes nothing
// that would stop another spoke.
func FuzzRequestToHub(f *testing.F) {
	testkit.Seed(f)
	s, editor, other := edited(f)
	req := s.requestOfEveryKind(editor)
	unaltered := s.toWire(&req)
	sample, world := testkit.NewSample(unaltered), s.save()
	requests, states := testkit.NewPassed(), testkit.NewPassed()
	f.Fuzz(func(t *testing.T, at, from uint16, text string) {
		grafted := sample.Graft(at, from, text)
		requests.Check(t, grafted, func() {
			var altered request
			if json.Unmarshal(grafted, &altered) != nil || altered.Enrollment != req.Enrollment {
				return
			}
			rehash(altered.Events, req.Events)
			s := world.resume(t)
			s.hub = world.start(s, world.hub)
			s.sendOnEverySubject(editor, &altered, bytes.Equal(grafted, unaltered))
			states.Check(t, s.stateOf(s.hub), func() {
				s.spokes = []*simNode{world.start(s, other)}
				s.heal()
				s.checkDigests()
				_, err := backup.Rehearse(t.Context(), bytes.NewReader(s.exported(s.hub)), backup.VerifyOptions{})
				s.must(err)
			})
		})
	})
}

func (s *simulation) sendOnEverySubject(from *simNode, req *request, mustBeTaken bool) {
	t := s.t.(*testing.T)
	c := channelOf(s.hub.store.Instance(), public(from.keys.signing), req.Enrollment)
	r := newResponder(s.hub.core, hclog.NewNullLogger())
	for _, subject := range []string{c.claims(), c.sync(), c.lease(), c.join()} {
		message, err := pack(forRequest, from.keys.signing, []byte(subject), req)
		s.must(err)
		before := s.logOf(s.hub)
		data, err := r.answer(t.Context(), &nats.Msg{Subject: subject, Reply: c.replies() + ".1", Data: message})
		if err != nil && !mustBeTaken {
			// A UID that was left out has been written as zero, which is malformed.
			if _, malformed := unpack(forRequest, message, []byte(subject), new(request)); malformed != nil {
				testkit.Refusal(t, malformed)
				return
			}
		}
		s.must(err)
		var answer reply
		_, err = unpack(forReply, data, message, &answer)
		s.must(err)
		for _, v := range answer.Refused {
			testkit.Refusal(t, v.Reason)
		}
		if answer.Error == nil {
			continue
		}
		testkit.Refusal(t, answer.Error)
		if !bytes.Equal(s.logOf(s.hub), before) || mustBeTaken {
			t.Fatalf("%s: a refusal changed the hub, or was of the unaltered request: %v", subject, answer.Error)
		}
	}
}

// Whatever its hub answers, a spoke stays sound, and keeps nothing of a reply that it refuses.
func FuzzReplyToSpoke(f *testing.F) {
	testkit.Seed(f)
	s, editor, other := edited(f)
	s.syncFully(editor)
	s.must(other.store.Update(f.Context(), func(tx *fold.Tx) error { return s.editIssue(other, tx) }))
	round := s.plan(other).round
	answer, err := s.hub.core.sync(f.Context(), public(other.keys.signing), &round.request)
	s.must(err)
	unaltered, before := s.toWire(answer), s.logOf(other)
	sample, world := testkit.NewSample(unaltered), s.save()
	replies, states := testkit.NewPassed(), testkit.NewPassed()
	f.Fuzz(func(t *testing.T, at, from uint16, text string) {
		grafted := sample.Graft(at, from, text)
		replies.Check(t, grafted, func() {
			var altered reply
			if json.Unmarshal(grafted, &altered) != nil {
				return
			}
			rehash(altered.Events, answer.Events)
			s := world.resume(t)
			spoke := world.start(s, other)
			err := s.spokeCore(spoke).applyReply(t.Context(), new(*round), &altered)
			testkit.Refusal(t, err)
			if err != nil && (!bytes.Equal(s.logOf(spoke), before) || bytes.Equal(grafted, unaltered)) {
				t.Fatalf("a refusal changed the spoke, or was of the unaltered reply: %v", err)
			}
			states.Check(t, s.stateOf(spoke), func() {
				s.checkProjections(spoke)
				s.plan(spoke)
			})
		})
	})
}
