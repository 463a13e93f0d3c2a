package federation_test

import (
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/proto"
)

// wire carries a spoke's connections. While it is cut it carries nothing, and closes nothing.
type wire struct {
	listener net.Listener
	cut      sync.RWMutex
}

func newWire(t *testing.T, target string) *wire {
	w := &wire{listener: given(net.Listen("tcp", "127.0.0.1:0"))}
	t.Cleanup(func() { w.listener.Close() })
	go func() {
		for {
			near, err := w.listener.Accept()
			if err != nil {
				return
			}
			if far, err := net.Dial("tcp", target); err == nil {
				go w.carry(near, far)
				go w.carry(far, near)
			}
		}
	}()
	return w
}

func (w *wire) carry(to, from net.Conn) {
	defer to.Close()
	_, _ = io.Copy(writerFunc(func(p []byte) (int, error) {
		w.cut.RLock()
		defer w.cut.RUnlock()
		return to.Write(p)
	}), from)
}

func (n node) awaitSpoke(field, value string) {
	n.t.Helper()
	daemontest.Eventually(n.t, "the spoke's "+field+" is "+value, func() bool {
		return n.status().Raw("spokes.0."+field) == value
	})
}

func TestASpokeWhoseLinkIsLostWithoutClosingIsAwayAndBehind(t *testing.T) {
	hub, spoke := newHub(t), newNode(t)
	srv := runNATS(t, &server.Options{})
	link := newWire(t, srv.Addr().String())
	hub.moveTo(federation.Fabric{URL: srv.ClientURL()})
	spoke.moveTo(federation.Fabric{URL: "nats://" + link.listener.Addr().String()})
	spoke.join(hub.invite(`{"name":"edge"}`)).WantStatus(200)
	spoke.sync()
	hub.status().Want("spokes.0.connected", "true").Want("spokes.0.lag", "0")

	link.cut.Lock()
	hub.Issue("p", "Sent, and never acknowledged")
	hub.awaitSpoke("connected", "false")
	hub.status().Want("spokes.0.lag", "1")
	link.cut.Unlock()
	hub.awaitSpoke("connected", "true")
	hub.awaitSpoke("lag", "0")
}

func TestAnIdleSpokeStaysConnected(t *testing.T) {
	hub := newHub(t)
	hub.spoke(`{"name":"edge"}`)
	seen := hub.status().Text("spokes.0.last_seen")
	hub.Advance(time.Hour)
	daemontest.Eventually(t, "the spoke has answered a probe", func() bool {
		return hub.status().Want("spokes.0.connected", "true").Text("spokes.0.last_seen") != seen
	})
}

func TestASpokeThatIsRefusedOrSwitchedOffIsNotConnected(t *testing.T) {
	hub := newHub(t)
	spoke := hub.spoke(`{"name":"edge"}`, proto.FeatureCron)
	hub.Do("POST projects/p/federation/disable", `{}`)
	hub.status().Want("spokes.0.connected", "false")
	hub.Do("POST projects/p/federation/enable", `{}`)
	spoke.sync()
	hub.status().Want("spokes.0.connected", "true")

	hub.Job("p", daemontest.NativeJob(hub.Issue("p", "Parent")))
	spoke.Try("POST projects/p/federation/sync", "").WantStatus(409)
	status := hub.status().Want("spokes.0.connected", "false")
	if why := status.Text("spokes.0.last_error"); !strings.Contains(why, string(proto.FeatureNotifyChildren)) {
		t.Errorf("the hub gives %q as the reason", why)
	}
}
