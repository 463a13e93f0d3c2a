package console

import "github.com/katacron/katacron/proto"

// skipReasons explains a proto.FireSkipReason or a proto.SkipReason.
var skipReasons = map[any]string{
	proto.Suspended:            "The job was paused.",
	proto.SuspendedByDefault:   "The runner holds jobs that nobody has reviewed.",
	proto.MissedDeadline:       "No runner took it within its grace period.",
	proto.ConcurrencyForbidden: "An earlier run had not ended.",
	proto.DispatchCapReached:   "The runner had no free slot.",
	proto.DispatchStartFailed:  "The runner could not start it.",
	proto.OutsideActiveHours:   "It fell outside the active hours.",
	proto.BudgetExceeded:       "The token budget was spent.",
	proto.HubUnreachable:       "The runner could not reach the hub to claim it.",
	proto.NotReady:             "Its issue was not ready.",
	proto.NotApproved:          "This version awaits approval on the runner.",
	proto.Unmapped:             "It names something that the runner does not have.",
	proto.SkipSuperseded:       "A newer occurrence was due.",
	proto.SkipTooLate:          "It was older than the grace period.",
	proto.SkipDiscarded:        "An operator discarded the backlog.",
}
