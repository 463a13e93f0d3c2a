package api

import (
	"net/http"

	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/proto"
)

const machineCodesPath = projectPath + "/machine-codes"

func (s *server) machineCodeRoutes() {
	act(s, op{
		id:      "inviteMachines",
		method:  http.MethodPost,
		path:    machineCodesPath,
		need:    adminProject,
		summary: "Make a code that machines can join with",
	}, func(c *call, in *proto.MachineInviteRequest) (proto.MachineInvite, error) {
		if err := c.caller.CheckMayInvite(); err != nil {
			return proto.MachineInvite{}, err
		}
		return s.Federation.InviteMachines(c.r.Context(), c.command(in.Actor), *in)
	})
	read(s, op{
		id:      "listMachineCodes",
		path:    machineCodesPath,
		need:    adminProject,
		summary: "List machine codes, without their secrets",
	}, func(c *call) (proto.MachineCodeList, error) {
		return federation.ListMachineCodes(c.view, c.project.UID), nil
	})
	act(s, op{
		id:      "revokeMachineCode",
		method:  http.MethodPost,
		path:    machineCodesPath + "/{code_uid}/revoke",
		need:    adminProject,
		revokes: true,
		summary: "Let no more machines join with a code",
	}, func(c *call, in *proto.ActorRequest) (proto.MachineCode, error) {
		var id proto.UID
		if err := c.read(func() error { id = c.pathUID("code_uid"); return nil }); err != nil {
			return proto.MachineCode{}, err
		}
		return s.Federation.RevokeMachineCode(c.r.Context(), c.command(in.Actor), id)
	})
}
