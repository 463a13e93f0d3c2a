package federation

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// tenancyWithLimit returns a hub and its spokes on a server that closes the connection of any that exceeds a limit.
func tenancyWithLimit(t *testing.T, maxPayload int32) *tenancy {
	t.Parallel()
	return tenancyOn(t, openFabric(t, &server.Options{MaxPayload: maxPayload}))
}

func (y *tenancy) createIssue(bodyBytes int) {
	succeed(y.t, y.hub.opts.Store.Update(y.t.Context(), func(tx *fold.Tx) error {
		return tx.Emit(fold.Draft{
			Project: y.own.owner.Project, Issue: tx.NewUID(), Type: proto.IssueCreated, Actor: "owner",
			Payload: &proto.IssueCreation{Title: "large", Body: strings.Repeat("x", bodyBytes)},
		})
	}))
}

// askWithoutRoom makes a request as a spoke does that cannot take parts.
func (y *tenancy) askWithoutRoom(req *request) (*reply, error) {
	subject := y.own.channel().sync()
	message, err := pack(forRequest, y.own.key, []byte(subject), req)
	succeed(y.t, err)
	return y.own.roundTrip(y.t.Context(), subject, message)
}

func TestSpokeThatTakesNoPartsIsSentWhatFitsAndThenTheSizeThatIsNeeded(t *testing.T) {
	y := tenancyWithLimit(t, 8<<10)
	for range 20 {
		y.createIssue(1000)
	}
	y.createIssue(20_000)
	req, got := syncRequest(y.own.link), 0
	answer, err := y.askWithoutRoom(req)
	for ; err == nil && answer.More; answer, err = y.askWithoutRoom(req) {
		req.After, got = answer.Through, got+len(answer.Events)
	}
	needed := regexp.MustCompile(`max_payload is 8192; raise max_payload to at least (\d+), or upgrade the spoke`).
		FindStringSubmatch(fmt.Sprint(err))
	if got != 21 || needed == nil {
		t.Fatalf("after %d events: %v", got, err)
	}
	if size, _ := strconv.Atoi(needed[1]); size < 20_000 || size > 22_000 {
		t.Errorf("it asks for %d", size)
	}
	status, statusErr := y.hub.Status(y.own.owner.Project)
	succeed(t, statusErr)
	if s := status.Spokes[0]; s.Lag != 1 || s.Connected || s.LastError != err.Error() {
		t.Errorf("the hub shows %+v", s)
	}
	if answer, err := y.own.ask(t.Context(), req); err != nil || len(answer.Events) != 1 {
		t.Errorf("in parts: %v", err)
	}
}

func TestRejectionsAreCutToFitAReply(t *testing.T) {
	y := tenancyWithLimit(t, 8<<10)
	req := syncRequest(y.own.link)
	req.Events = slices.Repeat([]wireEvent{{Event: []byte(`{}`)}}, 80)
	answer, err := y.askWithoutRoom(req)
	succeed(t, err)
	if answer.Taken == 0 || answer.Taken == 80 || len(answer.Refused) != answer.Taken {
		t.Errorf("it took %d, and refused %d", answer.Taken, len(answer.Refused))
	}
}

func TestClaimsAndTheirResultsTravelInParts(t *testing.T) {
	y := tenancyWithLimit(t, leastPartRoom)
	req := syncRequest(y.own.link)
	for range 200 {
		uid := proto.NewUID(time.Now())
		req.Claims = append(req.Claims, proto.ClaimOp{Kind: proto.OpRenew, JobUID: uid, RunUID: uid, LockSeconds: 60})
	}
	answer, err := y.own.to(y.own.channel().claims())(t.Context(), req)
	succeed(t, err)
	if len(answer.Claims) != 200 {
		t.Errorf("got %d results", len(answer.Claims))
	}
	y.awaitHandled(y.own)
	if held := y.hub.responder.transfers.bytes; held != 0 {
		t.Errorf("the hub still holds %d bytes", held)
	}
}

func TestHubKeepsNoPartOfARevokedSpoke(t *testing.T) {
	y := tenancyWithLimit(t, 8<<10)
	_, err := y.hub.Revoke(t.Context(), y.own.owner, "own")
	succeed(t, err)
	_, err = y.own.sendInParts(t.Context(), y.own.channel().sync(), make([]byte, 20_000))
	wantForbidden(t, "a part", err)
}

func TestTransfersTakeOnlyPartsThatFitTogether(t *testing.T) {
	message := bytes.Repeat([]byte("0123456789"), 60)
	of := proto.Hash(sha256.Sum256(message))
	first := cutPart(of, message, 0, leastPartRoom)
	last := cutPart(of, message, first.end(), leastPartRoom)
	held := &transfers{bySubject: map[string]transfer{}}
	for name, wrong := range map[string]part{
		"of another message": {Offset: last.Offset, Size: last.Size, Data: last.Data},
		"after a gap":        {Of: of, Offset: last.Offset + 1, Size: last.Size, Data: last.Data[1:]},
		"past the end":       {Of: of, Offset: last.Offset, Size: last.Size, Data: message},
		"altered":            {Of: of, Offset: last.Offset, Size: last.Size, Data: make([]byte, len(last.Data))},
		"of a huge message":  {Of: of, Size: maxMessageBytes + 1, Data: last.Data},
	} {
		_, _, err := held.receive("s", first)
		succeed(t, err)
		if whole, _, err := held.receive("s", &wrong); err == nil || whole != nil {
			t.Errorf("a part %s was taken", name)
		}
	}
	_, _, err := held.receive("s", first)
	succeed(t, err)
	if whole, _, err := held.receive("s", last); err != nil || !bytes.Equal(whole, message) {
		t.Errorf("got %q, %v", whole, err)
	}

	_, _, err = held.receive("s", first)
	succeed(t, err)
	held.dropAbandoned(time.Now().Add(2 * lastTimeout))
	if held.bytes != 0 || len(held.bySubject) != 0 {
		t.Errorf("%d bytes are still held", held.bytes)
	}
}

func TestEpochsForOtherHubsAreCutToFit(t *testing.T) {
	y := tenancyWithLimit(t, leastPartRoom)
	succeed(t, y.hub.opts.Store.Update(t.Context(), func(tx *fold.Tx) error {
		for i := range 10 {
			project, name := tx.NewUID(), &proto.ProjectName{Name: fmt.Sprint("p", i)}
			succeed(t, tx.Emit(fold.Draft{Project: project, Type: proto.ProjectCreated, Actor: "owner", Payload: name}))
			takeEpoch(tx, project, proto.UID{})
		}
		return nil
	}))
	epochs := 0
	for _, array := range (&otherHubs{hub: y.hub.hub, conn: y.hub.responder.conn}).ownEpochs() {
		succeed(t, y.own.conn.Publish("anywhere", array))
		epochs += len(y.hub.hub.signedEpochs(array))
	}
	if epochs != 10 {
		t.Errorf("the arrays hold %d epochs", epochs)
	}
}
