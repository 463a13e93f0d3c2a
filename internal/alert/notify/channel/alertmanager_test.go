package channel_test

import (
	"fmt"
	"maps"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/internal/alert/notify/channel/channeltest"
)

func TestAnAlertsLifeInAlertmanager(t *testing.T) {
	am := channeltest.StartAlertmanager(t)
	c := open(t, am.Webhook)
	theOne := func() channeltest.ActiveAlert {
		t.Helper()
		active := am.Active(t)
		if len(active) != 1 {
			t.Fatalf("the active alerts are %+v", active)
		}
		return active[0]
	}
	for _, since := range []time.Time{time.Now().AddDate(5, 0, 0), time.Now().AddDate(-5, 0, 0), {}} {
		withSince := func(m *channel.Message) *channel.Message {
			m.Time, m.Alert.Since = since, since
			return m
		}
		sent := time.Now()
		send(t, c, withSince(alert(channel.Raised)))
		raised := theOne()
		labels := map[string]string{
			"alertname": "Katacron", "key": "fleet/backup", "project": "fleet", "job_name": "backup",
		}
		if !maps.Equal(raised.Labels, labels) || raised.Annotations["command"] != command {
			t.Errorf("the alert is %+v", raised)
		}
		if raised.StartsAt.After(time.Now()) || raised.EndsAt.Before(sent.Add(3*c.RepeatEvery)) {
			t.Errorf("the alert lasts from %s to %s", raised.StartsAt, raised.EndsAt)
		}

		update := withSince(hugeAlert("𝄞"))
		update.Alert.Status, update.Alert.Cause, update.Alert.Job = channel.Updated, "late", "renamed"
		send(t, c, update)
		if updated := theOne(); updated.Fingerprint != raised.Fingerprint || updated.Annotations["cause"] != "late" {
			t.Errorf("the update is %+v", updated)
		}

		update.Alert.Title = "repeated"
		if err := c.Repeat(t.Context(), []channel.Alert{*update.Alert}); err != nil {
			t.Fatal(err)
		}
		repeated := theOne()
		if repeated.EndsAt.Before(raised.EndsAt) || repeated.Annotations["summary"] != "fleet#k7m2: repeated" {
			t.Errorf("the repeat is %+v", repeated)
		}

		send(t, c, withSince(markupAlert()))
		if active := am.Active(t); len(active) != 0 {
			t.Fatalf("%+v is still active", active)
		}
	}
}

func TestRepeatsFillAnAlertmanagerThatHasLostItsAlerts(t *testing.T) {
	am := channeltest.StartAlertmanager(t)
	var alerts []channel.Alert
	for i := range 150 {
		a := markupAlert().Alert
		a.Key, a.Status = fmt.Sprint("key", i), channel.Raised
		alerts = append(alerts, *a)
	}
	for _, path := range []string{"", "/", "/api/v2", "/api/v2/alerts", "/api/v2/alerts/"} {
		am.Webhook.URL = am.URL + path
		if err := open(t, am.Webhook).Repeat(t.Context(), alerts); err != nil {
			t.Fatalf("with the path %q: %v", path, err)
		}
	}
	if active := am.Active(t); len(active) != len(alerts) {
		t.Errorf("%d alerts are active, want %d", len(active), len(alerts))
	}
}

func TestARefusedBatchDoesNotStopTheRepeat(t *testing.T) {
	for status, want := range map[int]int32{http.StatusBadRequest: 3, http.StatusBadGateway: 1} {
		var posts atomic.Int32
		url := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			if posts.Add(1) == 1 {
				w.WriteHeader(status)
			}
		})
		c := open(t, channel.Webhook{Format: "alertmanager", URL: url})
		err := c.Repeat(t.Context(), make([]channel.Alert, 150))
		if err == nil || posts.Load() != want {
			t.Errorf("after HTTP %d there were %d posts and the error %v, want %d", status, posts.Load(), err, want)
		}
	}
}
