package console

import "github.com/katacron/katacron/proto"

// skipReasons explains a skip that has no detail of its own.
var skipReasons = map[proto.FireSkipReason]string{
	proto.Suspended:            "The job was paused.",
	proto.SuspendedByDefault:   "The runner holds jobs that nobody has reviewed.",
	proto.MissedDeadline:       "No runner took it within its grace period.",
	proto.ConcurrencyForbidden: "An earlier run had not ended.",
	proto.DispatchCapReached:   "The runner already had as many runs as it allows.",
	proto.DispatchStartFailed:  "The runner could not start it.",
	proto.OutsideActiveHours:   "It fell outside the active hours.",
	proto.BudgetExceeded:       "The token budget was spent.",
	proto.HubUnreachable:       "The runner could not reach the hub to claim it.",
	proto.NotReady:             "Its issue was not ready.",
	proto.NotApproved:          "This version awaits approval on the runner.",
	proto.Unmapped:             "It names something that the runner does not have.",
}
