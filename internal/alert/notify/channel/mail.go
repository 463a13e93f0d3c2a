package channel

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/mail"
	"net/textproto"
	"slices"
	"strings"
	"sync"

	gomail "github.com/wneessen/go-mail"
	"github.com/wneessen/go-mail/smtp"
)

const (
	// maxPartlyDelivered bounds the messages whose recipients are remembered.
	maxPartlyDelivered = 10_000
	smtpSignInRequired = 530
)

// mailer sends by SMTP, on a new connection for each message.
type mailer struct {
	host               string
	port               int
	security           string
	tls                *tls.Config
	username, password string
	from               *mail.Address
	to                 []*mail.Address
	secrets            *redactor

	mu sync.Mutex
	// delivered holds, by message ID, who has a message that the server has put off for somebody else.
	delivered map[string][]string
}

// send delivers to every recipient that the server takes. Once somebody has the message, a recipient
// that is refused for good makes the error Partial. One that is put off makes it Refused and
// not Transient, so that one full mailbox does not hold up everybody's later mail.
func (m *mailer) send(ctx context.Context, message *Message) (string, error) {
	text, err := m.compose(message)
	if err != nil {
		return "", errorf(Refused, "cannot word the message: %s", m.secrets.quote(err.Error()))
	}
	// The end of this context also closes the connection.
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	client, err := m.connect(ctx)
	if err != nil {
		return "", connectionError(ctx, err, m.secrets)
	}
	defer func() { _ = client.Quit() }() // by then the server has said whether it takes the message
	if err := client.Mail(envelopeAddress(m.from)); err != nil {
		return "", m.replyError(ctx, "the sender", err)
	}

	m.mu.Lock()
	earlier := m.delivered[message.ID]
	m.mu.Unlock()
	accepted, refusal := m.addRecipients(ctx, client, earlier)
	answer := "SMTP: delivered earlier"
	if len(accepted) > 0 {
		if answer, err = m.writeMessage(client, text); err != nil {
			return "", m.replyError(ctx, "the message", err)
		}
	}

	delivered := slices.Concat(earlier, accepted)
	switch {
	case len(delivered) == 0:
		return "", refusal
	case refusal != nil && refusal.Kind == Transient:
		m.remember(message.ID, delivered)
		return "", errorf(Refused, "%d of %d recipients have it, but %s", len(delivered), len(m.to), refusal)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.delivered, message.ID)
	if refusal != nil {
		return "", errorf(Partial, "%d of %d recipients have it, but %s", len(delivered), len(m.to), refusal)
	}
	return answer, nil
}

// connect dials, secures the connection and signs in. The library's own Send is not used after it,
// because that gives up on all recipients if one is refused.
func (m *mailer) connect(ctx context.Context) (*smtp.Client, error) {
	dial := (&net.Dialer{}).DialContext
	if m.security == implicitTLS {
		dial = (&tls.Dialer{Config: m.tls}).DialContext
	}
	policy := gomail.NoTLS
	if m.security == startTLS {
		policy = gomail.TLSMandatory
	}
	options := []gomail.Option{
		gomail.WithPort(m.port), gomail.WithTLSPolicy(policy), gomail.WithTLSConfig(m.tls),
		gomail.WithTimeout(sendTimeout),
		// The library heeds a context only while it dials, and leaves the connection open after a failure.
		gomail.WithDialContextFunc(func(dialCtx context.Context, network, _ string) (net.Conn, error) {
			conn, err := dial(dialCtx, network, net.JoinHostPort(m.host, fmt.Sprint(m.port)))
			if err == nil {
				context.AfterFunc(ctx, func() { _ = conn.Close() })
			}
			return conn, err
		}),
	}
	if m.username != "" {
		options = append(options, gomail.WithUsername(m.username), gomail.WithPassword(m.password),
			gomail.WithOpportunisticSMTPAuth(gomail.SMTPAuthPlain, gomail.SMTPAuthLogin))
	}
	client, err := gomail.NewClient(m.host, options...)
	if err != nil {
		return nil, err
	}
	return client.DialToSMTPClientWithContext(ctx)
}

// addRecipients names those who lack the message. Of several refusals it returns one that may pass, if any may.
func (m *mailer) addRecipients(
	ctx context.Context, client *smtp.Client, delivered []string,
) (accepted []string, refusal *Error) {
	for _, to := range m.to {
		if slices.Contains(delivered, to.Address) {
			continue
		}
		if err := client.Rcpt(envelopeAddress(to)); err == nil {
			accepted = append(accepted, to.Address)
		} else if refusal == nil || refusal.Kind != Transient {
			refusal = m.replyError(ctx, to.Address, err)
		}
	}
	return accepted, refusal
}

func envelopeAddress(a *mail.Address) string { return (&mail.Address{Address: a.Address}).String() }

func (m *mailer) writeMessage(client *smtp.Client, text []byte) (answer string, err error) {
	data, err := client.Data()
	if err != nil {
		return "", err
	}
	if _, err := data.Write(text); err != nil {
		return "", err
	}
	if err := data.Close(); err != nil {
		return "", err
	}
	if closed, ok := data.(*smtp.DataCloser); ok {
		answer = m.secrets.quote(closed.ServerResponse())
	}
	return strings.TrimSuffix("SMTP 250: "+answer, ": "), nil
}

func (m *mailer) remember(id string, delivered []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.delivered) >= maxPartlyDelivered {
		clear(m.delivered) // the cost is one more copy of each, with the same Message-ID
	}
	m.delivered[id] = delivered
}

// replyError explains why the server did not take the sender, a recipient or the message.
func (m *mailer) replyError(ctx context.Context, what string, err error) *Error {
	reply, ok := errors.AsType[*textproto.Error](err)
	if !ok {
		return connectionError(ctx, err, m.secrets)
	}
	kind := Transient
	if reply.Code/100 == 5 && reply.Code != smtpSignInRequired {
		kind = Refused
	}
	return errorf(kind, "the server answered SMTP %d for %s: %s", reply.Code, what, m.secrets.quote(reply.Msg))
}
