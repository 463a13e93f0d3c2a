package federation

import (
	"bytes"
	"encoding/base64"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"

	"github.com/katacron/katacron/backup"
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
	_, refusal := parseCode("")
	f.Fuzz(func(t *testing.T, data []byte, width uint8) {
		text := codePrefix + base64.RawURLEncoding.EncodeToString(data)
		for _, text := range []string{text, string(data), codePrefix + string(data)} {
			code, err := parseCode(text)
			if err != nil {
				if err.Error() != refusal.Error() {
					t.Fatalf("the refusal depends on the code, which is a secret: %v", err)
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
func edited(t *testing.T) (s *simulation, editor, other *simNode) {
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
func rehash(events []wireEvent) {
	for i, e := range events {
		var content proto.Content
		if proto.Decode(e.Event, &content) == nil {
			_, events[i].Hash, _ = content.Seal()
		}
	}
}

// Whatever well-formed request an enrolled spoke sends, the hub answers, stays sound, and takes nothing
// that would stop another spoke.
func FuzzRequestToHub(f *testing.F) {
	testkit.Seed(f)
	f.Fuzz(func(t *testing.T, at, from uint16, text string) {
		s, editor, _ := edited(t)
		req := s.plan(editor).round.request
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
		c := channelOf(s.hub.store.Instance(), public(editor.keys.signing), req.Enrollment)
		var altered request
		grafted := testkit.Graft(s.toWire(&req), at, from, text)
		if json.Unmarshal(grafted, &altered) != nil || altered.Enrollment != req.Enrollment {
			return
		}
		rehash(altered.Events)
		unaltered := at == 0 && from == 0 && text == ""
		r := newResponder(s.hub.core, hclog.NewNullLogger())
		for _, subject := range []string{c.claims(), c.sync(), c.lease(), c.join()} {
			message, err := pack(forRequest, editor.keys.signing, []byte(subject), &altered)
			s.must(err)
			if _, err := unpack(forRequest, message, []byte(subject), new(request)); err != nil && !unaltered {
				testkit.Refusal(t, err) // a UID that was left out has been written as zero, which is malformed
				return
			}
			before := s.exported(s.hub)
			data, err := r.answer(t.Context(), &nats.Msg{Subject: subject, Reply: c.replies() + ".1", Data: message})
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
			if !bytes.Equal(s.exported(s.hub), before) || unaltered {
				t.Fatalf("%s: a refusal changed the hub, or was of the unaltered request: %v", subject, answer.Error)
			}
		}
		s.heal()
		s.checkDigests()
		_, err := backup.Rehearse(t.Context(), bytes.NewReader(s.exported(s.hub)), backup.VerifyOptions{})
		s.must(err)
	})
}

// Whatever its hub answers, a spoke stays sound, and keeps nothing of a reply that it refuses.
func FuzzReplyToSpoke(f *testing.F) {
	testkit.Seed(f)
	f.Fuzz(func(t *testing.T, at, from uint16, text string) {
		s, editor, other := edited(t)
		s.syncFully(editor)
		s.must(other.store.Update(t.Context(), func(tx *fold.Tx) error { return s.editIssue(other, tx) }))
		round := s.plan(other).round
		answer, err := s.hub.core.sync(t.Context(), public(other.keys.signing), &round.request)
		s.must(err)
		var altered reply
		if json.Unmarshal(testkit.Graft(s.toWire(answer), at, from, text), &altered) != nil {
			return
		}
		rehash(altered.Events)
		before := s.exported(other)
		err = s.spokeCore(other).applyReply(t.Context(), round, &altered)
		testkit.Refusal(t, err)
		if err != nil && !bytes.Equal(s.exported(other), before) {
			t.Fatalf("a refusal changed the spoke: %v", err)
		}
		s.checkProjections(other)
		s.plan(other)
	})
}
