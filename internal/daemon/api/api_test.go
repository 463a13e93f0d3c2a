package api_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
)

func TestMain(m *testing.M) {
	// net/http sleeps for half a second before it closes a connection whose body it has refused.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("net/http.(*conn).closeWriteAndWait"))
}

// start returns a daemon with the projects main and other.
func start(t *testing.T) *daemontest.Daemon {
	t.Helper()
	t.Parallel()
	d := daemontest.New(t, daemon.Config{})
	d.Do("POST projects", `{"name":"main"}`)
	d.Do("POST projects", `{"name":"other"}`)
	return d
}

// token returns a caller named analyst with a new token, and the token's ID.
func token(owner daemontest.Caller, members string) (daemontest.Caller, string) {
	r := owner.Do("POST tokens", `{"actor":"analyst",%s}`, members)
	return owner.As(r.Text("plaintext")), r.Text("token.id")
}

// unchanged checks that fn leaves no event, private ones included.
func unchanged(t *testing.T, d *daemontest.Daemon, fn func()) {
	t.Helper()
	before := d.Get("export").Body
	fn()
	if after := d.Get("export").Body; after != before {
		t.Errorf("the daemon's state changed: its export went from %d to %d bytes", len(before), len(after))
	}
}
