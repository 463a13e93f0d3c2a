package runner

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/internal/durable"
	"github.com/katacron/katacron/proto"
)

// A running runner holds its state locked, so its operator's commands reach it over
// loopback, with a token that only the state directory holds. This is no public API.

// Command is something that an operator asks of a runner, running or stopped.
type Command[In, Out any] struct {
	name string
	// Do asks a runner that the caller has opened.
	Do func(*Runner, context.Context, In) (Out, error)
}

// The commands.
var (
	StatusCommand   = Command[StatusRequest, Status]{"status", (*Runner).Status}
	CheckCommand    = Command[CheckRequest, Check]{"check", (*Runner).Check}
	HintsCommand    = Command[struct{}, Hints]{"hints", (*Runner).Hints}
	ApproveCommand  = Command[ApproveRequest, Approval]{"approve", (*Runner).Approve}
	WorkflowCommand = Command[WorkflowRequest, WorkflowRun]{"workflow", (*Runner).RunWorkflow}
	ReplaceCommand  = Command[struct{}, struct{}]{"replace", (*Runner).Replace}
)

// Remote is how to reach a running runner.
type Remote struct {
	URL   string `json:"url"`
	Token string `json:"token"`
	PID   int    `json:"pid"`
	// MetricsURL is set if it serves metrics.
	MetricsURL string `json:"metrics_url,omitzero"`
}

// Running returns the runner that is alive in a state directory, if one is.
// One that was killed leaves its file behind, but not its lock on that file.
func Running(dir string) (remote Remote, ok bool) {
	file, err := os.Open(filepath.Join(dir, controlFile))
	if err != nil {
		return remote, false
	}
	defer file.Close()
	locked := errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
	ok = locked && json.UnmarshalRead(file, &remote) == nil
	return remote, ok
}

// Exists reports whether a runner has kept its state in a directory.
func Exists(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, stateFile))
	return err == nil
}

type answer[Out any] struct {
	Result Out          `json:"result,omitzero"`
	Error  *proto.Error `json:"error,omitzero"`
}

// Ask sends the command to a running runner.
func (c Command[In, Out]) Ask(ctx context.Context, remote Remote, in In) (Out, error) {
	var out answer[Out]
	body, err := proto.Encode(in)
	if err != nil {
		return out.Result, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, remote.URL+"/"+c.name, bytes.NewReader(body))
	if err != nil {
		return out.Result, err
	}
	req.Header.Set("Authorization", remote.Token)
	res, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err == nil {
		defer res.Body.Close()
		err = json.UnmarshalRead(res.Body, &out)
	}
	switch {
	case ctx.Err() != nil:
		return out.Result, ctx.Err()
	case err != nil:
		return out.Result, proto.Errorf(proto.CodeUnavailable, "no answer from the runner: %v", err)
	case out.Error != nil:
		return out.Result, out.Error
	default:
		return out.Result, nil
	}
}

func (c Command[In, Out]) register(mux *http.ServeMux, r *Runner, token string) {
	mux.HandleFunc("POST /"+c.name, func(w http.ResponseWriter, req *http.Request) {
		if subtle.ConstantTimeCompare([]byte(req.Header.Get("Authorization")), []byte(token)) != 1 {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		var in In
		var out answer[Out]
		err := json.UnmarshalRead(io.LimitReader(req.Body, proto.MaxRequestBytes), &in)
		if err == nil {
			out.Result, err = c.Do(r, req.Context(), in)
		}
		if err != nil {
			out.Error = proto.AsError(err)
		}
		_ = json.MarshalWrite(w, &out) // an operator who has gone needs no answer
	})
}

// listen serves until stop is called. Answers that are under way then have a second to go out.
func listen(address string, handler http.Handler) (url string, stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address)
	if err != nil {
		return "", nil, err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: requestTimeout, IdleTimeout: time.Minute}
	go server.Serve(listener) //nolint:errcheck // it ends with stop
	return "http://" + listener.Addr().String(), func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = server.Shutdown(ctx)
		_ = server.Close()
	}, nil
}

// serve answers the operator's commands and, if it is asked to, Prometheus.
func (r *Runner) serve() (stop func(), err error) {
	var stops []func()
	stopAll := sync.OnceFunc(func() {
		for _, stop := range slices.Backward(stops) {
			stop()
		}
	})
	defer func() {
		if err != nil {
			stopAll()
		}
	}()
	r.serving = true
	remote := Remote{Token: rand.Text(), PID: os.Getpid()}
	mux := http.NewServeMux()
	if r.config().MetricsListen != "" {
		r.metrics = newMetrics(r)
		if remote.MetricsURL, stop, err = listen(r.config().MetricsListen, r.metrics.handler()); err != nil {
			return nil, proto.Errorf(proto.CodeUnavailable, "--metrics-listen: %v", err)
		}
		stops = append(stops, stop)
		remote.MetricsURL += "/metrics"
		r.logger.Info("serving metrics", "url", remote.MetricsURL)
	}
	for _, register := range []func(*http.ServeMux, *Runner, string){
		StatusCommand.register,
		CheckCommand.register,
		HintsCommand.register,
		ApproveCommand.register,
		WorkflowCommand.register,
		ReplaceCommand.register,
	} {
		register(mux, r, remote.Token)
	}
	if remote.URL, stop, err = listen("127.0.0.1:0", mux); err != nil {
		return nil, err
	}
	stops = append(stops, stop)
	path := filepath.Join(r.config().StateDir, controlFile)
	if err := durable.Write(path, func(w io.Writer) error { return json.MarshalWrite(w, &remote) }); err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	stops = append(stops, func() {
		_ = os.Remove(path)
		_ = file.Close()
	})
	return stopAll, syscall.Flock(int(file.Fd()), syscall.LOCK_EX)
}
