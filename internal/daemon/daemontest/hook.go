package daemontest

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/internal/daemon"
)

// Hook is a webhook endpoint. It checks each signature with the specification's own library.
type Hook struct {
	Config channel.Webhook

	mu              sync.Mutex
	status          int
	tried, accepted []Reply
}

// NewHook starts an endpoint that ends with the test.
func NewHook(t testing.TB) *Hook {
	t.Helper()
	const secret = "whsec_a2F0YWNyb24ncyB0ZXN0cyBzaWduIHdpdGggdGhpcw==" //nolint:gosec // only tests use it
	h := &Hook{status: http.StatusNoContent, Config: channel.Webhook{Secret: secret}}
	verifier, err := standardwebhooks.NewWebhook(h.Config.Secret)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return // the daemon has stopped, and will send it again
		}
		if err := verifier.Verify(body, r.Header); err != nil {
			t.Errorf("the signature of %s: %v", body, err)
		}
		status := h.record(Reply{Header: r.Header, Body: string(body), t: t, route: "the webhook"})
		if status == NoAnswer {
			<-r.Context().Done()
			return
		}
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
	}))
	t.Cleanup(server.Close)
	h.Config.URL = server.URL + "/a-secret-path"
	return h
}

// NoAnswer is a status with which the endpoint reads each message, and then keeps the daemon waiting.
const NoAnswer = 0

// record returns the status with which to answer a message.
func (h *Hook) record(message Reply) (status int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tried = append(h.tried, message)
	if h.status/100 == 2 {
		h.accepted = append(h.accepted, message)
	}
	return h.status
}

// Answer sets the status of the answers from now on.
func (h *Hook) Answer(status int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.status = status
}

// Messages returns every attempt so far, and those that were answered with success.
func (h *Hook) Messages() (tried, accepted []Reply) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.tried), slices.Clone(h.accepted)
}

// Await returns one field of each accepted message, once there are at least n.
func (h *Hook) Await(t testing.TB, n int, field string) (values []string) {
	t.Helper()
	var accepted []Reply
	Eventually(t, "the webhook has its messages", func() bool {
		_, accepted = h.Messages()
		return len(accepted) >= n
	})
	for _, message := range accepted {
		values = append(values, message.Text(field))
	}
	return values
}

// WithHooks returns the config of a daemon that posts to the hooks.
func WithHooks(hooks ...*Hook) (cfg daemon.Config) {
	for _, hook := range hooks {
		cfg.Channels.Webhooks = append(cfg.Channels.Webhooks, hook.Config)
	}
	return cfg
}
