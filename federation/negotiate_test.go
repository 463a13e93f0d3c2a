package federation_test

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
)

const agreed = `{"outcome":"agreed"}`

// dialect is the members that another version would send instead. An empty one is left out.
type dialect map[string]string

// restate returns a message as the daemon would have signed it, were it of that version.
func (n node) restate(message []byte, d dialect, purpose string, boundTo []byte) []byte {
	secret := given(os.ReadFile(n.Config.Home.Path(home.KeyFile)))
	seed := hmac.New(sha256.New, given(hex.DecodeString(strings.TrimSpace(string(secret)))))
	seed.Write([]byte("signing"))
	var members map[string]json.RawMessage
	if err := json.Unmarshal(message[ed25519.PublicKeySize+ed25519.SignatureSize:], &members); err != nil {
		n.t.Error(err)
	}
	for name, value := range d {
		members[name] = json.RawMessage(value)
		if value == "" {
			delete(members, name)
		}
	}
	body := given(json.Marshal(members))
	boundSum, bodySum := sha256.Sum256(boundTo), sha256.Sum256(body)
	key := ed25519.NewKeyFromSeed(seed.Sum(nil))
	signature := ed25519.Sign(key, slices.Concat([]byte(purpose), boundSum[:], bodySum[:]))
	return slices.Concat(message[:ed25519.PublicKeySize], signature, body)
}

type dialects struct{ hub, spoke dialect }

// interpreted puts a hub and a spoke on servers of their own, and carries their
// exchanges across in the dialects that are stored at the time.
func interpreted(t *testing.T) (hub, spoke node, speak *atomic.Pointer[dialects]) {
	hubSide, spokeSide := runNATS(t, new(server.Options)).ClientURL(), runNATS(t, new(server.Options)).ClientURL()
	hub, spoke = nodeOn(t, federation.Fabric{URL: hubSide}), nodeOn(t, federation.Fabric{URL: spokeSide})
	speak = new(atomic.Pointer[dialects])
	speak.Store(new(dialects))
	toHub, toSpoke := given(nats.Connect(hubSide)), given(nats.Connect(spokeSide))
	ended := make(chan struct{})
	given(toSpoke.Subscribe("kata.*.*.*.*", func(msg *nats.Msg) {
		d := speak.Load()
		replies, err := toHub.SubscribeSync(msg.Reply)
		if err != nil {
			return
		}
		restated := spoke.restate(msg.Data, d.spoke, "kata request\x00", []byte(msg.Subject))
		if toHub.PublishRequest(msg.Subject, msg.Reply, restated) != nil {
			return
		}
		if answer, err := replies.NextMsg(daemontest.Patience); err == nil {
			_ = msg.Respond(hub.restate(answer.Data, d.hub, "kata reply\x00", msg.Data)) // the test may be over
		}
	})).SetClosedHandler(func(string) { close(ended) })
	t.Cleanup(func() { toHub.Close(); toSpoke.Close(); <-ended })
	if err := toSpoke.Flush(); err != nil {
		t.Fatal(err)
	}
	return hub, spoke, speak
}

// awaitAgreement asks for no sync.
func awaitAgreement(hub, spoke node, issue string) {
	hub.t.Helper()
	daemontest.Eventually(hub.t, "sync resumes by itself", func() bool {
		return spoke.Try("GET projects/p/issues/"+issue, "").Status == 200 && spoke.status().Text("state") == "synced"
	})
	if r := spoke.status().Want("negotiation", agreed); r.Raw("last_error") != "" {
		hub.t.Errorf("the error has stayed: %s", r.Body)
	}
	hub.status().Want("spokes.0.negotiation", agreed)
}

func TestNegotiationWithAnotherVersion(t *testing.T) {
	t.Parallel()
	hub, spoke, speak := interpreted(t)
	hub.Do("POST projects", `{"name":"p"}`)
	hub.Job("p", daemontest.Job)
	spoke.joinOverFabric(hub, "p", "edge")
	later := dialect{"features": `["cron_v1","cron_v9"]`, "requires": `["cron_v1","cron_v9"]`}
	for _, c := range []struct {
		dialects
		want, says string
	}{
		{
			dialects{spoke: dialect{"features": ""}},
			`{"outcome":"missing","missing":["cron_v1"],"upgrade":"spoke"}`, "the spoke does not say",
		},
		{
			dialects{hub: dialect{"features": ""}},
			`{"outcome":"missing","missing":["cron_v1"],"upgrade":"hub"}`, "the hub does not say",
		},
		{
			dialects{spoke: dialect{"features": "[]"}},
			`{"outcome":"unsupported","missing":["cron_v1"],"upgrade":"spoke"}`,
			"cron_v1, which the spoke does not support",
		},
		{
			dialects{spoke: later},
			`{"outcome":"unknown","missing":["cron_v9"],"upgrade":"hub"}`, "cron_v9, which the hub does not know",
		},
		{
			dialects{hub: later},
			`{"outcome":"unknown","missing":["cron_v9"],"upgrade":"spoke"}`, "cron_v9, which the spoke does not know",
		},
		{
			dialects{spoke: dialect{"protocol": "2"}},
			`{"outcome":"unknown","upgrade":"hub"}`, "protocol 1 and the spoke 2",
		},
		{
			dialects{hub: dialect{"protocol": "2"}},
			`{"outcome":"unknown","upgrade":"spoke"}`, "protocol 2 and the spoke 1",
		},
	} {
		cursor := spoke.sync().WantStatus(200).Text("pull_cursor")
		speak.Store(&c.dialects)
		spoke.sync().Refused(409, "unsupported_event_features", c.says)
		issue := hub.Issue("p", "held back")
		spoke.sync().Refused(409, "unsupported_event_features", c.says)
		spoke.status().Want("state", "refused").Want("negotiation", c.want).Want("pull_cursor", cursor)
		if c.hub == nil { // what another version of the hub would show is its own affair
			hub.status().Want("spokes.0.negotiation", c.want)
		}
		speak.Store(new(dialects))
		awaitAgreement(hub, spoke, issue)
	}

	// A feature that the project does not use is no obstacle.
	spare := dialect{"features": `["cron_v1","cron_v9"]`}
	speak.Store(&dialects{spare, spare})
	spoke.sync().WantStatus(200).Want("negotiation", agreed)
	hub.status().Want("spokes.0.negotiation", agreed).Want("spokes.0.features", spare["features"])
}

func TestNegotiationNamesTheSideThatHoldsAFeatureBack(t *testing.T) {
	for _, side := range []string{"spoke", "hub"} {
		t.Run(side, func(t *testing.T) {
			hub := newHub(t)
			spoke := hub.spoke(`{"name":"edge","grant":"write"}`)
			old, writer := spoke, hub
			if side == "hub" {
				old, writer = hub, spoke
			}
			old.restart(proto.FeatureExtended)
			job := writer.Job("p", daemontest.Job).Text("job.uid")
			want := `{"outcome":"unsupported","missing":["cron_v1"],"upgrade":"` + side + `"}`
			daemontest.Eventually(t, "both sides find the gap by themselves", func() bool {
				return spoke.status().Raw("negotiation") == want && hub.status().Raw("spokes.0.negotiation") == want
			})

			issue := hub.Issue("p", "held back")
			old.restart()
			awaitAgreement(hub, spoke, issue)
			old.Get("projects/p/cron/jobs/" + job)
		})
	}
}

func TestNegotiationThatFailsBlamesNoFeature(t *testing.T) {
	const failed = `{"outcome":"failed"}`
	hub := newHub(t)
	hub.Job("p", daemontest.Job)
	spoke := hub.spoke(`{"name":"edge"}`)
	hub.Stop()
	spoke.Try("POST projects/p/federation/sync", "").Refused(503, "unavailable")
	spoke.status().Want("state", "offline").Want("negotiation", failed)
	hub.Start()
	awaitAgreement(hub, spoke, hub.Issue("p", "after a stop"))

	hub.Do("POST projects/p/federation/disable", "")
	spoke.Try("POST projects/p/federation/sync", "").Refused(503, "unavailable", "disabled")
	spoke.status().Want("negotiation", failed)
	hub.status().Want("spokes.0.negotiation", failed)
	hub.Do("POST projects/p/federation/enable", "")
	awaitAgreement(hub, spoke, hub.Issue("p", "after a pause"))
}
