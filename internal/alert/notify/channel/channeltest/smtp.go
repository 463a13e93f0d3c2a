package channeltest

import (
	"crypto/tls"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/emersion/go-smtp"

	"github.com/katacron/katacron/internal/alert/notify/channel"
)

// MailServer stands in for a submission server. It takes mail only from a client that has signed in.
type MailServer struct {
	// Mail is a config that sends through it to ops@example.com, and is named "mail".
	Mail channel.Mail

	mu       sync.Mutex
	accepted []Letter
	codes    map[string]int
}

// NewMailServer starts a server whose security is "starttls", "implicit" or "none".
func NewMailServer(t testing.TB, security string) *MailServer {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &MailServer{codes: map[string]int{}, Mail: channel.Mail{
		Name: "mail", Host: "127.0.0.1", Port: listener.Addr().(*net.TCPAddr).Port, TLS: security,
		Username: mailUsername, Password: mailPassword,
		From: "Katacron <kata@example.com>", To: []string{"ops@example.com"},
	}}
	server := smtp.NewServer(smtp.BackendFunc(func(*smtp.Conn) (smtp.Session, error) {
		return &mailSession{server: s}, nil
	}))
	server.Domain, server.ErrorLog = "localhost", log.New(io.Discard, "", 0)
	server.MaxLineLength, server.MaxMessageBytes = 1000, 1<<20
	if security == "none" {
		server.AllowInsecureAuth = true
	} else {
		server.TLSConfig, s.Mail.CAFile = loopbackCertificate(t)
	}
	if security == "implicit" {
		listener = tls.NewListener(listener, server.TLSConfig)
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	t.Cleanup(func() {
		_ = listener.Close() // the server may not have been handed it yet
		_ = server.Close()
		serving.Wait()
	})
	return s
}

// loopbackCertificate borrows the certificate of package httptest, which is valid for 127.0.0.1.
func loopbackCertificate(t testing.TB) (config *tls.Config, caFile string) {
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	caFile = filepath.Join(t.TempDir(), "ca.pem")
	encoded := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})
	if err := os.WriteFile(caFile, encoded, 0o600); err != nil {
		t.Fatal(err)
	}
	return &tls.Config{Certificates: lender.TLS.Certificates, MinVersion: tls.VersionTLS12}, caFile
}

// Accepted returns the mails that were accepted, oldest first.
func (s *MailServer) Accepted() []Letter {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.accepted)
}

// Refuse makes the server answer a sender's or recipient's address with an SMTP code, or every message
// if the address is "DATA". The code zero ends that.
func (s *MailServer) Refuse(address string, code int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.codes[address] = code
}

func (s *MailServer) refusal(address string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if code := s.codes[address]; code != 0 {
		return &smtp.SMTPError{Code: code, Message: "not taken"}
	}
	return nil
}
