package channeltest

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"mime"
	"mime/quotedprintable"
	"net/mail"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/emersion/go-sasl"
	"github.com/emersion/go-smtp"
)

const mailUsername, mailPassword = "kata", "a-secret-password"

// Letter is a mail that the server has accepted.
type Letter struct {
	// From and To are the addresses of the envelope.
	From   string
	To     []string
	Header mail.Header
	// Subject and Text are decoded.
	Subject, Text string
}

type mailSession struct {
	server   *MailServer
	signedIn bool
	letter   Letter
}

func (s *mailSession) AuthMechanisms() []string { return []string{sasl.Plain} }

func (s *mailSession) Auth(string) (sasl.Server, error) {
	return sasl.NewPlainServer(func(_, username, password string) error {
		if s.signedIn = username == mailUsername && password == mailPassword; !s.signedIn {
			// Like a careless server, it repeats what it was given.
			return &smtp.SMTPError{Code: 535, Message: "wrong password " + password}
		}
		return nil
	}), nil
}

func (s *mailSession) Mail(from string, _ *smtp.MailOptions) error {
	if !s.signedIn {
		return &smtp.SMTPError{Code: 530, Message: "sign in first"}
	}
	s.letter.From = from
	return s.server.refusal(from)
}

func (s *mailSession) Rcpt(to string, _ *smtp.RcptOptions) error {
	err := s.server.refusal(to)
	if err == nil {
		s.letter.To = append(s.letter.To, to)
	}
	return err
}

func (s *mailSession) Data(r io.Reader) error {
	raw, err := io.ReadAll(r)
	if err := cmp.Or(err, s.server.refusal("DATA"), s.letter.parse(raw)); err != nil {
		return err
	}
	s.server.mu.Lock()
	defer s.server.mu.Unlock()
	s.server.accepted = append(s.server.accepted, s.letter)
	return nil
}

func (s *mailSession) Reset()        { s.letter = Letter{} }
func (s *mailSession) Logout() error { return nil }

// parse holds a mail to RFC 5322. The server itself limits the length of a line.
func (l *Letter) parse(raw []byte) error {
	if slices.Max(append(raw, 0)) >= utf8.RuneSelf {
		return errors.New("the mail is not all ASCII")
	}
	if bytes.ContainsAny(bytes.ReplaceAll(raw, []byte("\r\n"), nil), "\r\n") {
		return errors.New("a line does not end in CRLF")
	}
	message, err := mail.ReadMessage(bytes.NewReader(raw))
	if err != nil {
		return err
	}
	l.Header = message.Header
	for _, name := range []string{"From", "Date", "Subject", "Message-Id"} {
		if len(l.Header[name]) != 1 {
			return errors.New("the mail must have exactly one " + name)
		}
	}
	if l.Subject, err = new(mime.WordDecoder).DecodeHeader(l.Header.Get("Subject")); err != nil {
		return err
	}
	if l.Header.Get("Content-Transfer-Encoding") == "quoted-printable" {
		message.Body = quotedprintable.NewReader(message.Body)
	}
	text, err := io.ReadAll(message.Body)
	l.Text = strings.ReplaceAll(string(text), "\r\n", "\n")
	return err
}
