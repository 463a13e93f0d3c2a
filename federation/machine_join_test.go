package federation

import (
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/katacron/katacron/proto"
)

// BenchmarkJoin times the hub's part in a join, in a fleet whose machines all have one host name.
// Each join adds a machine, so run it with -benchtime 100x.
func BenchmarkJoin(b *testing.B) {
	for _, fleet := range []int{5, 2000} {
		b.Run(fmt.Sprint(fleet), func(b *testing.B) {
			n, command := emptyHub(b)
			invite, err := n.InviteMachines(b.Context(), command, proto.MachineInviteRequest{})
			succeed(b, err)
			code, err := parseCode(invite.Code)
			succeed(b, err)
			join := func() {
				var key proto.PublicKey
				rand.Read(key[:])
				_, err := n.hub.join(b.Context(), key, &request{
					hello:      hello{Protocol: protocolVersion, Features: proto.SupportedFeatures()},
					Enrollment: code.Enrollment, Instance: proto.NewUID(time.Now()), Proof: code.proof(key),
					Machine: &machineWish{Name: "localhost", AnyName: true},
				})
				succeed(b, err)
			}
			for range fleet {
				join()
			}
			for b.Loop() {
				join()
			}
		})
	}
}
