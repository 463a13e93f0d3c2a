package channeltest

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
)

const routingKey = "0123456789abcdef0123456789abcdef"

// checkPagerDuty follows the reference for the Events API v2.
func checkPagerDuty(p *Post) error {
	var event struct {
		RoutingKey string `json:"routing_key"`
		Action     string `json:"event_action"`
		Key        string `json:"dedup_key"`
		Payload    struct {
			Summary  string            `json:"summary"`
			Source   string            `json:"source"`
			Severity string            `json:"severity"`
			Details  map[string]string `json:"custom_details"`
		} `json:"payload"`
	}
	err := p.decode(&event)
	p.Action, p.Key = event.Action, event.Key
	payload := event.Payload
	switch {
	case err != nil:
		return err
	case len(p.Body) > 512_000:
		return errors.New("the event is larger than 512 KB")
	case event.RoutingKey != routingKey:
		return errors.New("the routing key is not valid")
	case event.Action == "resolve" || event.Action == "acknowledge":
		return checkLength("dedup_key", event.Key, 1, 255)
	case event.Action != "trigger":
		return errors.New("event_action must be trigger, acknowledge or resolve")
	case payload.Source == "":
		return errors.New("source is missing")
	case !slices.Contains([]string{"critical", "error", "warning", "info"}, payload.Severity):
		return errors.New("severity must be critical, error, warning or info")
	}
	p.Text = payload.Summary + "\n" + strings.Join(slices.Sorted(maps.Values(payload.Details)), "\n")
	return cmp.Or(checkLength("summary", payload.Summary, 1, 1024), checkLength("dedup_key", event.Key, 0, 255))
}

// OpenIncidents returns, in order, the keys that a PagerDuty stand-in has had triggered and not resolved.
func (s *Service) OpenIncidents() []string {
	open := map[string]bool{}
	for _, post := range s.Accepted() {
		switch post.Action {
		case "trigger":
			open[post.Key] = true
		case "resolve":
			delete(open, post.Key)
		}
	}
	return slices.Sorted(maps.Keys(open))
}
