package client

import (
	"context"
	"net/http"

	"github.com/katacron/katacron/proto"
)

// InviteMachines makes the daemon the project's hub, and returns a code that machines can join with.
func (p Project) InviteMachines(ctx context.Context, req proto.MachineInviteRequest) (proto.MachineInvite, error) {
	r := request{method: http.MethodPost, path: "/machine-codes", body: req}
	return sendInProject[proto.MachineInvite](ctx, p, r)
}

// MachineCodes lists the project's machine codes, without their secrets.
func (p Project) MachineCodes(ctx context.Context) (proto.MachineCodeList, error) {
	return sendInProject[proto.MachineCodeList](ctx, p, request{method: http.MethodGet, path: "/machine-codes"})
}

// RevokeMachineCode lets no more machines join with a code. Those that have joined stay.
func (p Project) RevokeMachineCode(
	ctx context.Context, id proto.UID, req proto.ActorRequest,
) (proto.MachineCode, error) {
	r := request{method: http.MethodPost, path: "/machine-codes/" + id.String() + "/revoke", body: req}
	return sendInProject[proto.MachineCode](ctx, p, r)
}
