package channel

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"strings"

	gomail "github.com/wneessen/go-mail"
)

const maxMailBytes = 64 << 10

// compose returns a message as it goes to the server.
func (m *mailer) compose(message *Message) ([]byte, error) {
	w := wordingOf(message)
	letter := gomail.NewMsg(gomail.WithNoDefaultUserAgent())
	letter.FromMailAddress(m.from)
	letter.ToMailAddress(m.to...)
	// A mail program would decode an encoded word in the title, and show whatever is hidden in it.
	letter.Subject("[" + w.label + "] " + strings.ReplaceAll(w.subject, "=?", "="+zeroWidthSpace+"?"))
	letter.SetGenHeader(gomail.HeaderMessageID, m.messageID("message", message.ID))
	if a := message.Alert; a != nil {
		// A recovery does not know its alert's Message-ID. All mails about one alert name the same
		// ancestor instead, by which mail programs thread them although it was never sent.
		thread := m.messageID("alert", a.Key)
		letter.SetGenHeader(gomail.HeaderReferences, thread)
		if a.Status != Raised {
			letter.SetGenHeader(gomail.HeaderInReplyTo, thread)
		}
	}
	letter.SetGenHeader("Auto-Submitted", "auto-generated")
	letter.SetGenHeader("X-Auto-Response-Suppress", "All")
	layout := func(w wording) string { return w.headline() + "\n\n" + w.body() + "\n" }
	letter.SetBodyString(gomail.TypeTextPlain, w.render(layout, maxMailBytes, utf8Bytes))
	var text bytes.Buffer
	_, err := letter.WriteTo(&text)
	return text.Bytes(), err
}

// messageID hashes an ID, which may hold characters that the header does not allow. The recipients are
// part of it, so that a mailbox does not take the mails of two channels for duplicates.
func (m *mailer) messageID(kind, id string) string {
	sum := sha256.Sum256(fmt.Append(nil, id, m.to))
	domain := m.from.Address[strings.LastIndex(m.from.Address, "@")+1:]
	if !hostName.MatchString(domain) {
		domain = "katacron.invalid"
	}
	return fmt.Sprintf("<%s.%x@%s>", kind, sum[:12], domain)
}
