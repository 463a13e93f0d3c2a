package api_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/proto/client"
)

// selfSigned writes a certificate for the loopback address and its key to one file.
func selfSigned(t *testing.T) (path string, roots *x509.CertPool) {
	t.Helper()
	public, private, keyErr := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate, certificateErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, marshalErr := x509.MarshalPKCS8PrivateKey(private)
	data := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	data = append(data, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	path, roots = filepath.Join(t.TempDir(), "tls.pem"), x509.NewCertPool()
	if err := errors.Join(keyErr, certificateErr, marshalErr, os.WriteFile(path, data, 0o600)); err != nil {
		t.Fatal(err)
	}
	roots.AppendCertsFromPEM(data)
	return path, roots
}

func TestDaemonWithACertificateServesOnlyTLS(t *testing.T) {
	t.Parallel()
	path, roots := selfSigned(t)
	d := daemontest.New(t, daemon.Config{TLSCert: path, TLSKey: path})
	status := func(url string, config *tls.Config) error {
		c, err := client.New(client.Options{URL: url, Token: d.Token, TLS: config})
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		_, err = c.Status(t.Context())
		return err
	}
	if err := status(d.URL, &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS13}); err != nil {
		t.Errorf("a client that trusts the certificate: %v", err)
	}
	if err := status(d.URL, nil); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("a client that does not trust it: %v", err)
	}
	if status(strings.Replace(d.URL, "https:", "http:", 1), nil) == nil {
		t.Error("plain HTTP was served")
	}
}
