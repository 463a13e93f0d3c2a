package notify_test

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/internal/alert/notify/channel/channeltest"
	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
)

const manualJob = `{"version":1,"kind":"job","enabled":true,"trigger":{"kind":"manual"},` +
	`"action":{"kind":"execute","command":"true"},"issue":{"kind":"on-failure"},"overlap":"allow","catchup":"skip"}`

// site is a daemon with one job, whose channels can be reloaded.
type site struct {
	*daemontest.Daemon
	t       *testing.T
	job     daemontest.Reply
	hangups chan os.Signal
	next    atomic.Pointer[channel.Config]
}

func newSite(t *testing.T, channels channel.Config) *site {
	s := &site{t: t, hangups: make(chan os.Signal)}
	s.Daemon = daemontest.New(t, daemon.Config{
		Reloadable:    daemon.Reloadable{Channels: channels},
		Reload:        func() (daemon.Reloadable, error) { return daemon.Reloadable{Channels: *s.next.Load()}, nil },
		ReloadSignals: s.hangups,
	})
	s.Do("POST projects", `{"name":"p"}`)
	s.job = s.Job("p", manualJob)
	return s
}

func webhooks(all ...channel.Webhook) channel.Config { return channel.Config{Webhooks: all} }

func (s *site) reload(channels channel.Config) {
	s.next.Store(&channels)
	s.hangups <- syscall.SIGHUP
}

func (s *site) await(what string, done func() bool) {
	s.t.Helper()
	daemontest.Eventually(s.t, what, done)
}

// run reports a run, and waits until the job's alert has followed it.
func (s *site) run(status string) {
	s.t.Helper()
	body := strings.Replace(daemontest.Observation(s.job), "running", status, 1)
	s.Do("PUT projects/p/cron/runs/"+daemontest.UID(), "%s", body)
	s.await("the alert follows the run", func() bool {
		return strings.Contains(s.Get("alerts").Body, "job is failing") == (status == "failed")
	})
}

// hears waits until a service has accepted as many posts as there are texts, and checks each.
func (s *site) hears(service *channeltest.Service, texts ...string) {
	s.t.Helper()
	s.await(service.Webhook.Name+" has its messages", func() bool { return len(service.Accepted()) >= len(texts) })
	for i, post := range service.Accepted() {
		if i >= len(texts) || !strings.Contains(post.Text, texts[i]) {
			s.t.Errorf("message %d of %s is %q; want %q", i, service.Webhook.Name, post.Text, texts)
		}
	}
}

func TestEveryServiceTakesAnAlertItsRecoveryAndATrial(t *testing.T) {
	t.Parallel()
	mail := channeltest.NewMailServer(t, "starttls")
	config := channel.Config{Mail: []channel.Mail{mail.Mail}}
	var services []*channeltest.Service
	for _, format := range []string{"slack", "discord", "teams", "googlechat", "mattermost", "ntfy"} {
		services = append(services, channeltest.NewService(t, format))
		config.Webhooks = append(config.Webhooks, services[len(services)-1].Webhook)
	}
	pager := channeltest.NewService(t, "pagerduty")
	config.Webhooks = append(config.Webhooks, pager.Webhook)
	s := newSite(t, config)
	s.run("failed")
	s.await("the incident opens", func() bool { return len(pager.OpenIncidents()) == 1 })
	ask(s.Daemon, "p", "ops", "no reason to page")
	s.run("succeeded")
	s.await("the incident ends", func() bool { return len(pager.OpenIncidents()) == 0 })
	s.await("the mails arrive", func() bool { return len(mail.Accepted()) == 3 })
	for _, service := range services {
		s.hears(service, "job is failing", "no reason to page", "RESOLVED")
	}
	for _, name := range s.Get("status").Each("webhooks", "name") {
		s.Do("POST alerts/channels/"+name+"/test", "").Want("ok", "true")
	}
	if posts, open := pager.Accepted(), pager.OpenIncidents(); len(posts) != 4 || len(open) > 0 {
		t.Errorf("the pager has %d posts and the open incidents %q, want 4 and none", len(posts), open)
	}
}

func TestAlertmanagerFollowsAnAlertAndLearnsOfOneThatWasOpen(t *testing.T) {
	t.Parallel()
	first, second := channeltest.StartAlertmanager(t), channeltest.StartAlertmanager(t)
	s := newSite(t, webhooks(first.Webhook))
	s.run("failed")
	s.await("it is active", func() bool { return len(first.Active(t)) == 1 })
	// One that has lost its memory is told again.
	s.reload(webhooks(second.Webhook))
	s.await("it is repeated", func() bool { return len(second.Active(t)) == 1 })
	if labels := second.Active(t)[0].Labels; labels["project"] != "p" || labels["job_name"] != "job" {
		t.Errorf("its labels are %v", labels)
	}
	s.run("succeeded")
	s.await("it has ended", func() bool { return len(second.Active(t)) == 0 })
}

func TestARefusedMessageIsSetAsideAndReportedThroughTheOthers(t *testing.T) {
	t.Parallel()
	chat, other := channeltest.NewService(t, "slack"), channeltest.NewService(t, "discord")
	s := newSite(t, webhooks(chat.Webhook, other.Webhook))
	chat.Fail(http.StatusBadRequest, nil)
	s.run("failed")
	const failing = "The channel slack does not take its messages"
	s.hears(other, "job is failing", failing)
	s.Get("status").Want("webhooks.0.set_aside", "1")

	s.Stop()
	s.Start()
	s.await("it is tried again", func() bool { return len(chat.Refusals()) > 1 })
	chat.Fail(0, nil)
	ask(s.Daemon, "p", "ops", "later")
	s.await("later messages go on", func() bool {
		isLater := func(p channeltest.Post) bool { return strings.Contains(p.Text, "later") }
		return slices.ContainsFunc(chat.Accepted(), isLater)
	})
	s.Advance(time.Minute)
	s.await("the refused one arrives", func() bool { return len(chat.Accepted()) == 2 })
	s.hears(other, "job is failing", failing, "later", "RESOLVED")
}

func TestARefusedAlertIsNotSentAfterItsRecovery(t *testing.T) {
	t.Parallel()
	pager := channeltest.NewService(t, "pagerduty")
	s := newSite(t, webhooks(pager.Webhook))
	pager.Fail(http.StatusBadRequest, nil)
	s.run("failed")
	s.run("succeeded")
	s.await("the recovery is refused too", func() bool { return len(pager.Refusals()) >= 3 })
	pager.Fail(0, nil)
	s.Advance(time.Minute)
	s.await("nothing waits", func() bool {
		return len(pager.Accepted()) > 0 && s.Get("status").Raw("webhooks.0.set_aside") == ""
	})
	if open := pager.OpenIncidents(); len(open) > 0 {
		t.Errorf("the incidents %q stay open", open)
	}
}

func TestAChannelThatIsGoneOrAsksForAPauseIsLeftAloneUntilAReload(t *testing.T) {
	inAnHour := http.Header{"Retry-After": {time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)}}
	for status, header := range map[int]http.Header{http.StatusGone: nil, http.StatusTooManyRequests: inAnHour} {
		t.Run(http.StatusText(status), func(t *testing.T) {
			t.Parallel()
			chat, other := channeltest.NewService(t, "slack"), channeltest.NewService(t, "discord")
			s := newSite(t, webhooks(chat.Webhook, other.Webhook))
			chat.Fail(status, header)
			ask(s.Daemon, "p", "ops", "first")
			s.await("the others are told", func() bool {
				s.Advance(time.Second)
				return len(other.Accepted()) == 2
			})
			// A few passes of the watcher outlast the first retries, had there been any.
			for range 3 {
				s.run("failed")
				s.run("succeeded")
			}
			if n := len(chat.Refusals()); n != 1 {
				t.Errorf("the channel was tried %d times, want once", n)
			}
			chat.Fail(0, nil)
			s.reload(webhooks(chat.Webhook, other.Webhook))
			s.hears(chat, "first", "ALERT", "RESOLVED", "ALERT", "RESOLVED", "ALERT", "RESOLVED")
		})
	}
}

func TestANewChannelIsSentTheAlertsThatAreOpen(t *testing.T) {
	t.Parallel()
	chat := channeltest.NewService(t, "slack")
	s := newSite(t, channel.Config{})
	s.run("failed")
	s.reload(webhooks(chat.Webhook))
	s.hears(chat, "ALERT")
	s.reload(webhooks(chat.Webhook))
	s.run("succeeded")
	s.hears(chat, "ALERT", "RESOLVED")
}

func TestARecipientWhoGetsNoMailIsReportedThroughTheOthers(t *testing.T) {
	t.Parallel()
	mail, chat := channeltest.NewMailServer(t, "none"), channeltest.NewService(t, "slack")
	mail.Mail.To = []string{"gone@example.com", "ops@example.com"}
	mail.Refuse("gone@example.com", 550)
	s := newSite(t, channel.Config{Mail: []channel.Mail{mail.Mail}, Webhooks: []channel.Webhook{chat.Webhook}})
	s.run("failed")
	s.hears(chat, "job is failing", "550 for gone@example.com")
	mail.Refuse("gone@example.com", 0)
	ask(s.Daemon, "p", "ops", "later")
	s.hears(chat, "job is failing", "550 for gone@example.com", "later", "RESOLVED")
	if n := len(mail.Accepted()); n != 2 {
		t.Errorf("the server took %d mails, want 2", n)
	}
}

func TestARefusedAlertIsKeptHoweverLongItsChannelIsBroken(t *testing.T) {
	t.Parallel()
	chat := channeltest.NewService(t, "slack")
	s := newSite(t, webhooks(chat.Webhook))
	chat.Fail(http.StatusForbidden, nil)
	s.run("failed")
	s.await("it is set aside", func() bool { return s.Get("status").Raw("webhooks.0.set_aside") == "1" })
	for range 2 {
		before := len(chat.Refusals())
		s.await("it is tried again", func() bool {
			s.Advance(7 * 24 * time.Hour)
			return len(chat.Refusals()) > before
		})
	}
	chat.Fail(0, nil)
	s.reload(webhooks(chat.Webhook))
	s.hears(chat, "job is failing")
}
