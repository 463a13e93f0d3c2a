package channel_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/internal/alert/notify/channel/channeltest"
)

func TestMailIsSentWithEachKindOfSecurity(t *testing.T) {
	for _, security := range []string{"starttls", "implicit", "none"} {
		server := channeltest.NewMailServer(t, security)
		server.Mail.TLS = " " + strings.ToUpper(security)
		c := open(t, server.Mail)
		var senders sync.WaitGroup
		for range 3 {
			senders.Go(func() {
				if answer, err := c.Send(t.Context(), alert(channel.Raised)); !strings.HasPrefix(answer, "SMTP 250") {
					t.Errorf("%s: got %q and %v", security, answer, err)
				}
			})
		}
		senders.Wait()
		if letters := server.Accepted(); len(letters) != 3 || letters[0].From != "kata@example.com" {
			t.Errorf("%s: the server has %+v", security, letters)
		}
	}
}

func TestMailIsNotSentWithoutTrustOrSignIn(t *testing.T) {
	for _, c := range []struct {
		security string
		change   func(*channel.Mail)
		want     string
	}{
		{"none", func(m *channel.Mail) { m.TLS = "" }, "STARTTLS"},
		{"starttls", func(m *channel.Mail) { m.CAFile = "" }, "certificate"},
		{"implicit", func(m *channel.Mail) { m.CAFile = "" }, "certificate"},
		{"starttls", func(m *channel.Mail) { m.Password = "hush hush" }, "wrong password ***"},
		{"starttls", func(m *channel.Mail) { m.Username, m.Password = "", "" }, "SMTP 530"},
	} {
		server := channeltest.NewMailServer(t, c.security)
		c.change(&server.Mail)
		said := sendFails(t, open(t, server.Mail), request(), channel.Transient).Error()
		wantAll(t, said, c.want)
		wantNone(t, said, "hush")
		if len(server.Accepted()) > 0 {
			t.Errorf("a mail was sent in spite of %q", said)
		}
	}
}

func TestTheReplyCodeDecidesTheKindOfMailError(t *testing.T) {
	server := channeltest.NewMailServer(t, "none")
	c := open(t, server.Mail)
	for _, stage := range []string{"kata@example.com", "ops@example.com", "DATA"} {
		for code, kind := range map[int]channel.ErrorKind{451: channel.Transient, 550: channel.Refused} {
			server.Refuse(stage, code)
			wantAll(t, sendFails(t, c, request(), kind).Error(), fmt.Sprint("SMTP ", code), "not taken")
		}
		server.Refuse(stage, 0)
	}
}

func TestOneBadRecipientNeitherStopsNorRepeatsTheOthersMail(t *testing.T) {
	server := channeltest.NewMailServer(t, "none")
	server.Mail.To = []string{"gone@example.com", "Öps <ops@example.com>", "full@example.com", "ops@example.com"}
	c := open(t, server.Mail)
	server.Refuse("gone@example.com", 550)
	server.Refuse("full@example.com", 452)
	for range 3 {
		wantAll(t, sendFails(t, c, request(), channel.Refused).Error(), "1 of 3", "452 for full@example.com")
	}
	server.Refuse("full@example.com", 0)
	wantAll(t, sendFails(t, c, request(), channel.Partial).Error(), "2 of 3", "550 for gone@example.com")
	var got []string
	for _, letter := range server.Accepted() {
		got = append(got, letter.To...)
	}
	if strings.Join(got, " ") != "ops@example.com full@example.com" {
		t.Errorf("the mail went to %q", got)
	}
}

func TestARecoveryThreadsWithItsAlert(t *testing.T) {
	server := channeltest.NewMailServer(t, "none")
	other := alert(channel.Raised)
	other.ID, other.Alert.Key = "msg_other", "other"
	for _, m := range []*channel.Message{alert(channel.Raised), alert(channel.Raised), alert(channel.Resolved), other} {
		send(t, open(t, server.Mail), m)
	}
	letters := server.Accepted()
	id := func(i int) string { return letters[i].Header.Get("Message-Id") }
	thread := func(i int) string { return letters[i].Header.Get("References") }
	if id(0) != id(1) || id(0) == id(2) || !strings.HasSuffix(id(0), "@example.com>") {
		t.Errorf("the IDs are %s, %s and %s", id(0), id(1), id(2))
	}
	if thread(0) != thread(2) || thread(0) == thread(3) || letters[2].Header.Get("In-Reply-To") != thread(0) {
		t.Errorf("the threads are %s, %s and %s", thread(0), thread(2), thread(3))
	}
	wantAll(t, letters[2].Subject, "[RESOLVED] fleet#k7m2: backup is failing")
	wantAll(t, letters[2].Header.Get("Auto-Submitted"), "auto-generated")
}

func TestUsersTextCannotAddAMailHeader(t *testing.T) {
	server := channeltest.NewMailServer(t, "none")
	encodedWord := alert(channel.Raised)
	encodedWord.Alert.Title = "=?utf-8?q?=0D=0AEVIL?="
	for _, m := range []*channel.Message{markupAlert(), markupRequest(), encodedWord} {
		m.ID = markup
		send(t, open(t, server.Mail), m)
		letter := last(server.Accepted())
		wantAll(t, letter.Subject, "EVIL")
		wantNone(t, letter.Subject, "\r", "\n")
		if letter.Header["Bcc"] != nil || len(letter.To) != 1 {
			t.Errorf("the mail went to %q with %v", letter.To, letter.Header)
		}
	}
}

func TestASilentMailServerIsLeftWhenTheContextEnds(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	ctx, cancel := context.WithCancel(t.Context())
	var server sync.WaitGroup
	defer server.Wait()
	server.Go(func() {
		conn, err := listener.Accept()
		cancel()
		if err == nil {
			defer conn.Close()
			_, _ = io.Copy(io.Discard, conn) // until the client hangs up
		}
	})
	port := listener.Addr().(*net.TCPAddr).Port
	c := open(t, channel.Mail{Host: "127.0.0.1", Port: port, From: "a@example.com", To: []string{"b@example.com"}})
	_, err = c.Send(ctx, request())
	wantAll(t, fmt.Sprint(err), "cancelled")
}
