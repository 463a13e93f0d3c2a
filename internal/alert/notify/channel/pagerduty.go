package channel

import (
	"cmp"
	"errors"
	"strings"
	"time"
	"unicode"
)

const (
	pagerDutyURL        = "https://events.pagerduty.com/v2/enqueue"
	maxPagerDutySummary = 1024
	maxPagerDutySource  = 255
	maxPagerDutyDetail  = 16 << 10 // of the 512 KB that an event may have
	pagerDutyClient     = "katacron"
)

func (c *Channel) setUpPagerDuty(config Webhook, dir string) error {
	key, err := readSecret("routing_key", config.RoutingKey, config.RoutingKeyFile, dir)
	if err != nil {
		return err
	}
	// The length is left to the service, since others that speak this API have keys of their own.
	key = strings.TrimSpace(key)
	if key == "" || strings.ContainsFunc(key, unicode.IsSpace) {
		return errors.New("needs either routing_key or routing_key_file, with the integration key and nothing else")
	}
	config.URL = cmp.Or(strings.TrimSpace(config.URL), pagerDutyURL)
	e, err := newEndpoint(config, dir, false, key)
	c.service = webhook{e, func(m *Message) (post, error) { return jsonPost(pagerDutyEvent(key, m.Alert)) }}
	c.AlertsOnly = true
	return err
}

func pagerDutyEvent(routingKey string, a *Alert) object {
	event := object{"routing_key": routingKey, "dedup_key": a.Key, "event_action": "resolve"}
	if a.Status == Resolved {
		return event
	}
	machine := ""
	if len(a.Machines) > 0 {
		machine = oneLine(a.Machines[0])
	}
	details := pagerDetails(a, maxPagerDutyDetail)
	payload := object{
		"summary":        cut(subject(a.Ref, a.Title), maxPagerDutySummary, utf8Bytes),
		"source":         cut(cmp.Or(machine, a.Project, pagerDutyClient), maxPagerDutySource, utf8Bytes),
		"severity":       "error",
		"custom_details": details,
	}
	for field, value := range withoutEmpty(map[string]string{
		"group": a.Project, "component": oneLine(a.Job), "class": string(a.Cause),
	}) {
		payload[field] = value
	}
	if !a.Since.IsZero() {
		details["since"] = a.Since.UTC().Format(time.RFC3339)
	}
	event["event_action"], event["payload"], event["client"] = "trigger", payload, pagerDutyClient
	return event
}
