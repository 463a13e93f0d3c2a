package api_test

import (
	"io"
	"strings"
	"testing"

	"github.com/katacron/katacron/internal/daemon/daemontest"
)

func TestStalledExportHoldsUpNoWriteAndStaysOnePointInTime(t *testing.T) {
	d := start(t)
	// The backup must be more than the sockets between the two can hold.
	grow := func() {
		for range 24 {
			d.Do("POST projects/main/issues", `{"title":"large","body":%q}`, strings.Repeat("x", 200<<10))
		}
	}
	grow()
	want := d.Get("export").Body
	res, err := d.HTTP.Do(d.Request("GET export", nil))
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	grow()
	if got, err := io.ReadAll(res.Body); err != nil || string(got) != want {
		t.Errorf("got %d bytes, want the %d from before the writes: %v", len(got), len(want), err)
	}
}

func TestKeysAndSettingsGoOnlyToALastingAdminOfTheWholeDaemon(t *testing.T) {
	d := start(t)
	key, err := d.Config.Home.Key()
	if err != nil {
		t.Fatal(err)
	}
	admin, _ := token(d.Caller, `"role":"admin"`)
	scoped, _ := token(d.Caller, `"role":"admin","project":"main"`)
	expiring, _ := token(d.Caller, `"role":"admin","expires_in_seconds":3600`)
	const path = "projects/main/export"
	for _, flag := range []string{"?with_keys=true", "?with_config=true"} {
		for _, c := range []daemontest.Caller{scoped, expiring} {
			c.Try("GET "+path+flag, "").Refused(403, "forbidden", "does not expire")
			c.Try("GET export"+flag, "").Refused(403, "forbidden")
			c.Get(path)
		}
	}
	for _, path := range []string{"export", path} {
		plain, withKeys := admin.Get(path).Body, admin.Get(path+"?with_keys=true&with_config=true").Body
		if strings.Contains(plain, key) || !strings.Contains(withKeys, key) {
			t.Errorf("%s: the key does not come just when it is asked for", path)
		}
		for _, c := range []daemontest.Caller{d.Caller, admin, scoped, expiring} {
			if strings.Contains(plain+withKeys, c.Token) {
				t.Errorf("%s holds a token's secret", path)
			}
		}
	}
	if text := scoped.Get(path).Body; strings.Contains(text, `"other"`) || strings.Count(text, `{"kind":"token"`) != 1 {
		t.Errorf("a project's export holds more than the project:\n%s", text)
	}
}
