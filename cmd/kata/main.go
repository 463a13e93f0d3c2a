// Kata is katacron's one binary: the daemon and its command line.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/katacron/katacron/internal/cli"
	"github.com/katacron/katacron/internal/gcpace"
	"github.com/katacron/katacron/internal/idlemem"
	"github.com/katacron/katacron/internal/runner/supervisor"
)

func main() {
	if supervisor.Invoked() {
		os.Exit(supervisor.Main())
	}
	gcpace.Start()
	go idlemem.Watch()
	signalled, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	ctx, cancel := context.WithCancelCause(context.Background())
	// After the first signal, a second one ends the process at once. That holds before the command begins to stop.
	context.AfterFunc(signalled, func() {
		stop()
		cancel(context.Cause(signalled))
	})
	os.Exit(cli.Main(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
