package supervisor

import (
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"sync"
	"syscall"
	"time"
)

const (
	shell = "/bin/sh"
	// Output that some process still holds open is read for this long after a command is over.
	outputGrace = 500 * time.Millisecond
	// The log explains a wait for processes in the background once that has taken this long.
	explainAfter = 10 * time.Second
)

// This matches a last line that ends in the operator &, but for a comment.
var endsInBackground = regexp.MustCompile(`(\A|\n)[^#\n]*[^#\n&|<>\\]&([ \t]+#.*)?\s*\z`)

// shellArgv returns the arguments that run a command. A shell reports success for a command that it only puts in
// the background. So where that is its last act, it is told to wait for that command and report its status.
func shellArgv(command string, detach bool) []string {
	if !detach && endsInBackground.MatchString(command) {
		// The pattern knows no quotes, so a failure of the command itself must stand.
		command += "\n(exit $?) && wait $!"
	}
	return []string{shell, "-c", command}
}

// process is a command, or one attempt of a step.
type process struct {
	argv, env []string
	input     string
	output    io.Writer
}

// runProcess returns once the command has exited and, unless the plan detaches, what it has left in its process
// group or holding its output has too. Its error means that nothing was started.
func (e *execution) runProcess(p *process) (status syscall.WaitStatus, err error) {
	output, writer, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	group, exit, err := e.start(p, writer)
	_ = writer.Close()
	if err != nil {
		_ = output.Close()
		return 0, err
	}
	sink := &closableWriter{w: p.output}
	defer sink.close()
	drained, markDrained := context.WithCancel(context.Background())
	e.readers.Go(func() {
		_, _ = io.Copy(sink, output)
		_ = output.Close()
		markDrained()
	})
	status = <-exit
	if !e.Detach {
		// The output may have been handed to a process outside the tree, which is not waited for.
		e.awaitBackground(func() bool { return drained.Err() != nil && e.tree.isGroupEmpty(group) || e.tree.isEmpty() })
	}
	sleep(drained, outputGrace)
	return status, nil
}

func (e *execution) start(p *process, output *os.File) (group int, exit <-chan syscall.WaitStatus, err error) {
	input, err := openInput(p.input)
	if err != nil {
		return 0, nil, err
	}
	defer input.Close()
	files := []uintptr{input.Fd(), output.Fd(), output.Fd()}
	return e.tree.start(p.argv, &syscall.ProcAttr{Dir: e.Dir, Env: p.env, Files: files})
}

func openInput(text string) (*os.File, error) {
	if text == "" {
		return os.Open(os.DevNull)
	}
	input, writer, err := os.Pipe()
	if err == nil {
		go func() {
			_, _ = writer.WriteString(text) // a process need not read its input
			_ = writer.Close()
		}()
	}
	return input, err
}

func (e *execution) awaitBackground(over func() bool) {
	defer time.AfterFunc(explainAfter, func() {
		e.explainWait.Do(func() {
			e.log.Note("waiting for processes that were left in the background; runner.detach would leave them alone")
		})
	}).Stop()
	e.tree.await(context.Background(), over)
}

// closableWriter drops what is written to it after it has been closed.
type closableWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (c *closableWriter) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.w.Write(p)
}

func (c *closableWriter) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.w = io.Discard
}

func describeExit(status syscall.WaitStatus) string {
	switch {
	case !status.Signaled():
		return fmt.Sprint("exit status ", status.ExitStatus())
	case status.CoreDump():
		return "signal: " + status.Signal().String() + " (core dumped)"
	default:
		return "signal: " + status.Signal().String()
	}
}
