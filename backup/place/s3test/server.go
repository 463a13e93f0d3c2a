// Package s3test serves S3 on loopback for tests. It checks each request's signature, and has faults to switch on.
package s3test

import (
	"bytes"
	"encoding/xml"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
)

// The server has one bucket, and knows one set of credentials.
const (
	Bucket       = "backups"
	Region       = "us-east-1"
	AccessKey    = "AKIATESTACCESSKEY"
	SecretKey    = "test/secret+key"
	SessionToken = "test-session-token"
)

// Fault is a way in which the server fails until it is given another.
type Fault string

// The faults.
const (
	None Fault = "none"
	// CutUploads drops the connection in the middle of each part.
	CutUploads Fault = "cut-uploads"
	// CutUploadsAndAborts also drops the request that would clear the upload away.
	CutUploadsAndAborts Fault = "cut-uploads-and-aborts"
	// CutDownloads drops the connection in the middle of each object.
	CutDownloads Fault = "cut-downloads"
	// DamageUploads accepts each part, and stores it with a wrong byte.
	DamageUploads Fault = "damage-uploads"
	// StallUploads takes a part only once the fault has ended.
	StallUploads Fault = "stall-uploads"
	// StallDownloads sends half of each object, and the rest once the fault has ended.
	StallDownloads Fault = "stall-downloads"
	// ReadOnly refuses each request that would change something.
	ReadOnly Fault = "read-only"
	// Revoked refuses the credentials.
	Revoked Fault = "revoked"
)

// Faults lists every Fault.
var Faults = []Fault{
	None, CutUploads, CutUploadsAndAborts, CutDownloads, DamageUploads, StallUploads, StallDownloads, ReadOnly, Revoked,
}

// Server is an S3 server that keeps its objects in memory.
type Server struct {
	*httptest.Server
	storage http.Handler

	mu    sync.Mutex
	fault Fault
	// faultEnded is closed when fault changes.
	faultEnded chan struct{}
}

// Start starts a server that speaks plain HTTP.
func Start() *Server { return start(httptest.NewServer) }

// StartTLS starts a server whose certificate no system trusts.
func StartTLS() *Server { return start(httptest.NewTLSServer) }

func start(listen func(http.Handler) *httptest.Server) *Server {
	s := &Server{storage: gofakes3.New(s3mem.New()).Server(), fault: None, faultEnded: make(chan struct{})}
	s.ask(http.MethodPut, "", nil)
	// Until a bucket has had an upload, gofakes3 answers a request for its uploads with an error, unlike S3.
	var first struct {
		ID string `xml:"UploadId"`
	}
	decode(s.ask(http.MethodPost, "/first?uploads", nil), &first)
	s.ask(http.MethodDelete, "/first?uploadId="+first.ID, nil)
	s.Server = listen(http.HandlerFunc(s.serve))
	return s
}

// Close stops the server.
func (s *Server) Close() {
	s.SetFault(None)
	s.Server.Close()
}

// Env returns the variables with which a client reaches the server.
func (s *Server) Env() map[string]string {
	return map[string]string{
		"AWS_ENDPOINT_URL_S3":   s.URL,
		"AWS_REGION":            Region,
		"AWS_ACCESS_KEY_ID":     AccessKey,
		"AWS_SECRET_ACCESS_KEY": SecretKey,
		"AWS_SESSION_TOKEN":     SessionToken,
	}
}

// SetFault replaces the fault that is in force.
func (s *Server) SetFault(fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.faultEnded)
	s.fault, s.faultEnded = fault, make(chan struct{})
}

// Keys returns the keys of the objects in the bucket.
func (s *Server) Keys() []string {
	var list struct {
		Keys []string `xml:"Contents>Key"`
	}
	decode(s.ask(http.MethodGet, "", nil), &list)
	return slices.Sorted(slices.Values(list.Keys))
}

// Unfinished returns the keys of the uploads that were neither completed nor aborted.
func (s *Server) Unfinished() []string {
	var list struct {
		Keys []string `xml:"Upload>Key"`
	}
	decode(s.ask(http.MethodGet, "?uploads", nil), &list)
	return list.Keys
}

// Object returns an object that exists.
func (s *Server) Object(key string) []byte { return s.ask(http.MethodGet, "/"+key, nil) }

// SetObject stores an object.
func (s *Server) SetObject(key string, data []byte) { s.ask(http.MethodPut, "/"+key, data) }

// ask makes a request that no fault touches, and that must succeed.
func (s *Server) ask(method, target string, body []byte) []byte {
	r := httptest.NewRequest(method, "/"+Bucket+target, bytes.NewReader(body))
	r.Header.Set("Content-Length", strconv.Itoa(len(body)))
	answer := httptest.NewRecorder()
	s.storage.ServeHTTP(answer, r)
	if answer.Code >= http.StatusMultipleChoices {
		panic(method + " " + target + ": " + answer.Body.String())
	}
	return answer.Body.Bytes()
}

func decode(answer []byte, into any) {
	if err := xml.Unmarshal(answer, into); err != nil {
		panic(err)
	}
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	fault, faultEnded := s.fault, s.faultEnded
	s.mu.Unlock()
	isUpload := r.Method == http.MethodPut
	isAbort := r.Method == http.MethodDelete && r.URL.Query().Has("uploadId")
	isDownload := r.Method == http.MethodGet && strings.Contains(strings.Trim(r.URL.Path, "/"), "/")
	switch refusal := checkSignature(r); {
	case refusal != "":
		refuse(w, r, refusal)
	case fault == Revoked:
		refuse(w, r, "InvalidAccessKeyId")
	case fault == ReadOnly && r.Method != http.MethodGet:
		refuse(w, r, "AccessDenied")
	case fault == CutUploads && isUpload, fault == CutUploadsAndAborts && (isUpload || isAbort):
		_, _ = io.CopyN(io.Discard, r.Body, r.ContentLength/2)
		panic(http.ErrAbortHandler)
	case fault == StallUploads && isUpload:
		<-faultEnded
		s.storage.ServeHTTP(w, r)
	case fault == DamageUploads && isUpload:
		part, _ := io.ReadAll(r.Body)
		part[len(part)/2]++
		r.Body = io.NopCloser(bytes.NewReader(part))
		r.Header.Del("Content-Md5")
		s.storage.ServeHTTP(w, r)
	case fault == CutDownloads && isDownload:
		s.serveHalves(w, r, func() { panic(http.ErrAbortHandler) })
	case fault == StallDownloads && isDownload:
		s.serveHalves(w, r, func() { <-faultEnded })
	default:
		s.storage.ServeHTTP(w, r)
	}
}

func (s *Server) serveHalves(w http.ResponseWriter, r *http.Request, between func()) {
	answer := httptest.NewRecorder()
	s.storage.ServeHTTP(answer, r)
	for name, values := range answer.Header() {
		w.Header()[name] = values
	}
	w.WriteHeader(answer.Code)
	_, _ = w.Write(answer.Body.Next(answer.Body.Len() / 2))
	_ = http.NewResponseController(w).Flush()
	between()
	_, _ = answer.Body.WriteTo(w)
}

// refuse repeats the request's token, as a careless server might, so that tests see whether a client passes it on.
func refuse(w http.ResponseWriter, r *http.Request, code string) {
	w.WriteHeader(http.StatusForbidden)
	_ = xml.NewEncoder(w).Encode(struct {
		XMLName       xml.Name `xml:"Error"`
		Code, Message string
	}{Code: code, Message: "refused with the token " + r.Header.Get("X-Amz-Security-Token")})
}
