package mcp

import (
	"context"
	"fmt"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/katacron/katacron/internal/jobclient"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// callTimeout is under the minute after which many clients give up, so that the agent gets our error and not theirs.
const callTimeout = 55 * time.Second

// effect is what a tool may do, from which a client decides whether to ask its user first.
type effect int

const (
	// reads changes nothing.
	reads effect = iota
	// marks changes a record in a way that starts no work, and to which a repeat adds nothing.
	marks
	// runsCommands has machines run commands, or decides which they run. Those can do anything.
	runsCommands
)

func (e effect) annotations(title string) *sdk.ToolAnnotations {
	return &sdk.ToolAnnotations{
		Title:           title,
		ReadOnlyHint:    e == reads,
		IdempotentHint:  e != runsCommands,
		DestructiveHint: new(e == runsCommands),
		OpenWorldHint:   new(e == runsCommands),
	}
}

// tool is one thing that an agent can call.
type tool struct {
	name, title, description string
	effect                   effect
	handler
}

// handler is a tool's code, with the type of its arguments hidden.
type handler struct {
	schema func() (*jsonschema.Schema, error)
	// run calls check once the arguments have been decoded, which gives the clearer errors of the two.
	run func(ctx context.Context, opts *Options, arguments []byte, check func() error) (answer, error)
}

// withoutDaemon makes the handler of a tool that needs only its arguments.
func withoutDaemon[Args any](run func(args *Args) (answer, error)) handler {
	return newHandler(func(_ context.Context, _ *Options, args *Args) (answer, error) { return run(args) })
}

// projectArgs is part of the arguments of every tool that asks the daemon.
type projectArgs struct {
	Project string `json:"project,omitzero"`
}

func (a projectArgs) projectRef() string { return a.Project }

// call is one use of a tool, in one project.
type call struct {
	ctx        context.Context
	daemon     *client.Client
	project    client.Project
	projectRef string
	actor      string
}

// inProject makes the handler of a tool that asks the daemon.
func inProject[Args interface{ projectRef() string }](run func(c *call, args *Args) (answer, error)) handler {
	return newHandler(func(ctx context.Context, opts *Options, args *Args) (answer, error) {
		daemon, ref, err := opts.Connect(ctx, (*args).projectRef())
		if err != nil {
			return answer{}, err
		}
		defer daemon.Close()
		c := &call{ctx: ctx, daemon: daemon, project: daemon.Project(ref), projectRef: ref, actor: opts.Actor}
		return run(c, args)
	})
}

func (c *call) findJob(ref string) (proto.UID, error) {
	return jobclient.FindJob(c.ctx, c.project, ref)
}

func newHandler[Args any](run func(context.Context, *Options, *Args) (answer, error)) handler {
	return handler{
		schema: schemaOf[Args],
		run: func(ctx context.Context, opts *Options, arguments []byte, check func() error) (answer, error) {
			args := new(Args)
			if err := proto.Decode(arguments, args); err != nil {
				return answer{}, err
			}
			if err := check(); err != nil {
				return answer{}, err
			}
			return run(ctx, opts, args)
		},
	}
}

// addTo registers the tool. It does not use the SDK's typed handlers, since those round large numbers in a
// function's input, and quote a bad argument in their error however long it is.
func (t tool) addTo(serverCtx context.Context, server *sdk.Server, opts *Options) error {
	schema, err := t.schema()
	if err != nil {
		return fmt.Errorf("the arguments of %s: %w", t.name, err)
	}
	resolved, err := schema.Resolve(nil)
	if err != nil {
		return fmt.Errorf("the arguments of %s: %w", t.name, err)
	}
	described := &sdk.Tool{
		Name:         t.name,
		Title:        t.title,
		Description:  t.description,
		Annotations:  t.effect.annotations(t.title),
		InputSchema:  schema,
		OutputSchema: answerSchema(),
	}
	server.AddTool(described, func(ctx context.Context, req *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		defer context.AfterFunc(serverCtx, cancel)()

		arguments := []byte(req.Params.Arguments)
		if len(arguments) == 0 || string(arguments) == "null" {
			arguments = []byte("{}")
		}
		if len(arguments) > proto.MaxRequestBytes {
			tooLarge := proto.Errorf(proto.CodeTooLarge, "the arguments are over %d bytes", proto.MaxRequestBytes)
			return t.failure(tooLarge)
		}
		given, err := t.run(ctx, opts, arguments, func() error { return checkArguments(resolved, arguments) })
		if err != nil {
			return t.failure(err)
		}
		return given.result()
	})
	return nil
}
