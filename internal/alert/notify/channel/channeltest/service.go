// Package channeltest has stand-ins on loopback for the services that channels send to. Each refuses
// what its service is documented to refuse, and shares no code or limit with package channel.
package channeltest

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf16"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/internal/alert/notify/channel"
)

// Post is a request that a stand-in has accepted.
type Post struct {
	Header http.Header
	Query  url.Values
	Body   []byte
	// Text is all that a person would read.
	Text string
	// Markup is the part of the text in which the service would act on mentions, links or formatting.
	Markup string
	// Action and Key are PagerDuty's event_action and dedup_key.
	Action, Key string
}

// rules describes one service.
type rules struct {
	// address is the path and query of a webhook's URL.
	address string
	// check fills in what the service would show, or says why it would refuse the post.
	check func(*Post) error
	// status and reply are the answer to a post that is accepted.
	status int
	reply  string
}

var rulesByFormat = map[string]rules{
	"standard":   {"/hooks/a-secret-path", checkStandard, http.StatusOK, "ok"},
	"slack":      {"/services/T0001/B0001/a-secret-path", checkSlack, http.StatusOK, "ok"},
	"discord":    {"/api/webhooks/1001/a-secret-path", checkDiscord, http.StatusOK, `{"id":"2002"}`},
	"teams":      {"/workflows/1/triggers/manual/paths/invoke?sig=a-secret-path", checkTeams, http.StatusAccepted, ""},
	"googlechat": {"/v1/spaces/AAAA/messages?key=k&token=a-secret-path", checkGoogleChat, http.StatusOK, "{}"},
	"mattermost": {"/hooks/a-secret-path", checkMattermost, http.StatusOK, "ok"},
	"ntfy":       {"/a-secret-path", checkNtfy, http.StatusOK, `{"event":"message"}`},
	"pagerduty":  {"/v2/enqueue", checkPagerDuty, http.StatusAccepted, `{"status":"success"}`},
}

// Service stands in for the service of one format.
type Service struct {
	// Webhook is a config that sends to it, and is named after the format.
	Webhook channel.Webhook

	rules rules

	mu           sync.Mutex
	accepted     []Post
	refusals     []string
	forcedStatus int
	forcedHeader http.Header
}

// NewService starts a stand-in for any format but alertmanager, for which there is StartAlertmanager.
func NewService(t testing.TB, format string) *Service {
	t.Helper()
	s := &Service{rules: rulesByFormat[format]}
	if s.rules.check == nil {
		t.Fatalf("there is no stand-in for the format %q", format)
	}
	server := httptest.NewServer(http.HandlerFunc(s.serve))
	t.Cleanup(server.Close)
	s.Webhook = channel.Webhook{Name: format, Format: format, URL: server.URL + s.rules.address}
	switch format {
	case "standard":
		s.Webhook.Secret = signingSecret
	case "pagerduty":
		s.Webhook.RoutingKey = routingKey
	}
	return s
}

// Accepted returns the posts that were accepted, oldest first.
func (s *Service) Accepted() []Post {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.accepted)
}

// Refusals says why each of the other posts was not, oldest first.
func (s *Service) Refusals() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.refusals)
}

// Fail makes the stand-in answer every post with this status and header, until it is called with status zero.
func (s *Service) Fail(status int, header http.Header) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forcedStatus, s.forcedHeader = status, header
}

func (s *Service) serve(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	post := Post{Header: r.Header, Query: r.URL.Query(), Body: body}
	if err == nil {
		err = s.rules.check(&post)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	refuse := func(status int, reason string) {
		s.refusals = append(s.refusals, reason)
		http.Error(w, reason, status)
	}
	switch {
	case s.forcedStatus != 0:
		maps.Copy(w.Header(), s.forcedHeader)
		refuse(s.forcedStatus, http.StatusText(s.forcedStatus))
	case r.Method != http.MethodPost || !s.isAddress(r.URL):
		refuse(http.StatusNotFound, "no such webhook")
	case err != nil:
		refuse(http.StatusBadRequest, err.Error())
	default:
		s.accepted = append(s.accepted, post)
		w.WriteHeader(s.rules.status)
		_, _ = io.WriteString(w, s.rules.reply) // the sender may have gone
	}
}

func (s *Service) isAddress(u *url.URL) bool {
	path, query, _ := strings.Cut(s.rules.address, "?")
	return u.Path == path && strings.Contains(u.RawQuery, query)
}

func (p *Post) decode(into any, options ...json.Options) error {
	if contentType := p.Header.Get("Content-Type"); !strings.HasPrefix(contentType, "application/json") {
		return fmt.Errorf("the content type %q is not JSON", contentType)
	}
	return json.Unmarshal(p.Body, into, options...)
}

// checkLength counts a character outside the basic plane twice, which is the stricter reading of "characters".
func checkLength(field, text string, least, most int) error {
	if length := utf16Length(text); length < least || length > most {
		return fmt.Errorf("%s has %d characters, and must have from %d to %d", field, length, least, most)
	}
	return nil
}

func utf16Length(text string) int { return len(utf16.Encode([]rune(text))) }
