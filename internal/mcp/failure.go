package mcp

import (
	"context"
	"errors"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/katacron/katacron/proto"
)

// CodeNoProject is the code with which Options.Connect says that the project could be any of several.
const CodeNoProject proto.Code = "project_required"

// advisedError is an error for which a tool knows the way on better than its code says.
type advisedError struct {
	error
	// advice holds no text from the daemon.
	advice string
}

func (e advisedError) Unwrap() error { return e.error }

func invalid(format string, args ...any) error {
	return proto.Errorf(proto.CodeValidation, format, args...)
}

// failure returns a tool error. The message may quote names that users chose, so it is data like any other.
func (t tool) failure(err error) (*sdk.CallToolResult, error) {
	cause := proto.AsError(err)
	if errors.Is(err, context.DeadlineExceeded) {
		cause = proto.Errorf(proto.CodeUnavailable, "the daemon did not answer within %s", callTimeout)
	}
	advice := t.adviceFor(cause.Code)
	if advised, ok := errors.AsType[advisedError](err); ok {
		advice = advised.advice
	}
	return answer{
		failed: true,
		advice: advice,
		data:   proto.Error{Code: cause.Code, Message: cause.Message, Hint: cause.Hint},
	}.result()
}

func (t tool) adviceFor(code proto.Code) string {
	switch code {
	case proto.CodeValidation, proto.CodeTooLarge:
		return "Correct the arguments as the message says, and call again. The tool's schema describes each."
	case CodeNoProject:
		return "Call again with one of the projects that the message names, as the argument project."
	case proto.CodeNotFound, proto.CodeIssueNotFound:
		return "Check the name or ID: list_jobs, list_runs and read_inbox show what there is. If the message gives " +
			"another cause, tell your user."
	case proto.CodeAuthRequired, proto.CodeTokenInvalid:
		return "This server has no token that the daemon accepts. Ask your user to start it with one, in " +
			"KATA_AUTH_TOKEN or from `kata login`."
	case proto.CodeForbidden, proto.CodeScopedForbidden:
		return "This server is not allowed to do that, and calling again will not help. Tell your user what was " +
			"refused; they can do it themselves, or start the server with a token that has the role."
	case proto.CodeUnavailable:
		if t.effect != reads {
			return "The daemon did not answer, so this may or may not have been done. Read the present state " +
				"before you call again, and tell your user if the daemon stays away."
		}
		return "The daemon or the machine is away. Call again in a moment, and tell your user if it stays away."
	case proto.CodeConflict, proto.CodeCronConflict, proto.CodeRevisionConflict:
		return "The present state does not allow that, and nothing was changed. Read it again, and decide anew."
	default:
		return "Calling again is unlikely to help. Tell your user what the message says."
	}
}
