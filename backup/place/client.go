package place

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	amazonEndpoint      = "https://s3.amazonaws.com"
	defaultStallTimeout = time.Minute
	// The library's ten attempts at each request would wait ten minutes for a stalled server.
	attempts = 3
)

// getenv drops the carriage return that a file of variables leaves if it was saved with CRLF.
func getenv(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// EndpointFromEnv returns the endpoint that the AWS variables name, if they do.
func EndpointFromEnv() string {
	return cmp.Or(getenv("AWS_ENDPOINT_URL_S3"), getenv("AWS_ENDPOINT_URL"))
}

// CheckEndpoint refuses what cannot be a server's URL. It does not repeat it, since it may hold a password.
func CheckEndpoint(endpoint string) error {
	_, err := parseEndpoint(endpoint)
	return err
}

func parseEndpoint(endpoint string) (*url.URL, error) {
	u, err := url.Parse(endpoint)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" ||
		!strings.EqualFold(strings.TrimSuffix(endpoint, "/"), u.Scheme+"://"+u.Host) {
		return nil, invalid("an S3 endpoint is https://HOST[:PORT] or http://HOST[:PORT], with no user and no path").
			WithHint("it comes from --s3-endpoint, AWS_ENDPOINT_URL_S3 or AWS_ENDPOINT_URL")
	}
	return u, nil
}

func newClient(opts Options) (*minio.Core, error) {
	endpoint, err := parseEndpoint(cmp.Or(opts.Endpoint, EndpointFromEnv(), amazonEndpoint))
	if err != nil {
		return nil, err
	}
	transport, err := newTransport(cmp.Or(opts.StallTimeout, defaultStallTimeout))
	if err != nil {
		return nil, err
	}
	client, err := minio.NewCore(endpoint.Host, &minio.Options{
		Creds:     credentials.New(awsCredentials{}),
		Secure:    endpoint.Scheme == "https",
		Transport: transport,
		// Without a region, the library asks the server for the bucket's.
		Region:     cmp.Or(getenv("AWS_REGION"), getenv("AWS_DEFAULT_REGION")),
		MaxRetries: attempts,
	})
	if err != nil {
		return nil, invalid("the S3 endpoint: %v", err)
	}
	return client, nil
}

func newTransport(stallTimeout time.Duration) (*http.Transport, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if bundle := getenv("AWS_CA_BUNDLE"); bundle != "" {
		pem, err := os.ReadFile(bundle)
		if err != nil {
			return nil, invalid("AWS_CA_BUNDLE: %v", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, invalid("AWS_CA_BUNDLE: %s holds no PEM certificate", bundle)
		}
	}
	dialer := &net.Dialer{Timeout: stallTimeout}
	return &http.Transport{
		Proxy:           http.ProxyFromEnvironment,
		TLSClientConfig: config,
		IdleConnTimeout: stallTimeout / 2,
		// A .gz file must arrive as it was stored.
		DisableCompression: true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return stallGuard{conn, stallTimeout}, nil
		},
	}, nil
}

// stallGuard fails a connection that moves no byte for a time. A limit on the whole request would not do,
// since a large file may rightly take hours. Each call moves the deadline of both directions, because net/http
// is already waiting for the answer while it sends.
type stallGuard struct {
	net.Conn
	timeout time.Duration
}

func (s stallGuard) Read(p []byte) (int, error) {
	if err := s.SetDeadline(time.Now().Add(s.timeout)); err != nil {
		return 0, err
	}
	return s.Conn.Read(p)
}

func (s stallGuard) Write(p []byte) (int, error) {
	if err := s.SetDeadline(time.Now().Add(s.timeout)); err != nil {
		return 0, err
	}
	return s.Conn.Write(p)
}
