package channel

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	alertmanagerPath   = "/api/v2/alerts"
	alertmanagerRepeat = time.Minute
	// alertmanagerLifetime lets an alert outlast a few lost repeats, or a restart of the daemon.
	alertmanagerLifetime  = 5 * alertmanagerRepeat
	maxAlertmanagerDetail = 4 << 10
	maxAlertmanagerBatch  = 64
)

// alertmanager knows an alert by its labels, and ends one that it has not heard of for a while.
type alertmanager struct {
	*endpoint

	mu sync.Mutex
	// firing holds, by key, the labels under which each alert was first sent. A renamed job would
	// otherwise have two alerts, and its recovery would end the wrong one.
	firing map[string]firingAlert
}

type firingAlert struct {
	labels map[string]string
	endsAt time.Time
}

func (c *Channel) setUpAlertmanager(config Webhook, dir string) error {
	e, err := newEndpoint(config, dir, false)
	if err != nil {
		return err
	}
	base := strings.TrimSuffix(strings.TrimRight(e.url.Path, "/"), alertmanagerPath)
	e.url.Path, e.url.RawPath = strings.TrimSuffix(base, "/api/v2")+alertmanagerPath, ""
	c.service = &alertmanager{endpoint: e, firing: map[string]firingAlert{}}
	c.AlertsOnly, c.RepeatEvery = true, alertmanagerRepeat
	return nil
}

func (am *alertmanager) send(ctx context.Context, m *Message) (string, error) {
	answer, err := am.postAlerts(ctx, m.ID, []Alert{*m.Alert})
	if err == nil && m.Alert.Status == Resolved {
		am.mu.Lock()
		defer am.mu.Unlock()
		delete(am.firing, m.Alert.Key)
	}
	return answer, err
}

// repeat goes on after a batch that is refused, so that one bad alert does not let the later ones expire.
func (am *alertmanager) repeat(ctx context.Context, open []Alert) (lastErr error) {
	now := time.Now()
	am.mu.Lock()
	maps.DeleteFunc(am.firing, func(_ string, f firingAlert) bool { return f.endsAt.Before(now) })
	am.mu.Unlock()
	for batch := range slices.Chunk(open, maxAlertmanagerBatch) {
		if _, err := am.postAlerts(ctx, "msg_"+rand.Text(), batch); err != nil {
			if kindOf(err) != Refused {
				return err
			}
			lastErr = err
		}
	}
	return lastErr
}

func (am *alertmanager) postAlerts(ctx context.Context, id string, alerts []Alert) (string, error) {
	// Alertmanager compares these times with its own clock, so they come from the machine's and not the daemon's.
	now := time.Now().UTC().Truncate(time.Second)
	var body []object
	for i := range alerts {
		a := &alerts[i]
		startsAt, endsAt := a.Since.UTC(), now.Add(alertmanagerLifetime)
		if startsAt.IsZero() || startsAt.After(now) {
			startsAt = now
		}
		labels := am.labels(a, endsAt)
		if a.Status == Resolved {
			endsAt = now
		}
		annotations := pagerDetails(a, maxAlertmanagerDetail)
		annotations["summary"] = subject(a.Ref, a.Title)
		body = append(body, object{
			"labels": labels, "annotations": annotations, "startsAt": startsAt, "endsAt": endsAt,
		})
	}
	p, err := jsonPost(body)
	if err != nil {
		return "", errorf(Refused, "cannot word the message: %v", err)
	}
	return am.post(ctx, id, p)
}

// labels returns an alert's labels, and remembers them until the given time.
func (am *alertmanager) labels(a *Alert, until time.Time) map[string]string {
	am.mu.Lock()
	defer am.mu.Unlock()
	labels := am.firing[a.Key].labels
	if labels == nil {
		// Prometheus has its own meaning for "job", so the name is under the label that the metrics use.
		labels = withoutEmpty(map[string]string{
			"alertname": "Katacron", "key": a.Key, "project": a.Project, "job_name": a.Job,
		})
	}
	am.firing[a.Key] = firingAlert{labels, until}
	return labels
}
