package federation_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/proto"
)

func TestMetricsCountMachinesByStateAndForgetRemovedOnes(t *testing.T) {
	hub := newHub(t)
	awaitCounts := func(online, noRunner, offline, spokeSeries int) {
		t.Helper()
		daemontest.Eventually(t, fmt.Sprint("the counts are ", online, noRunner, offline, spokeSeries), func() bool {
			body := hub.Get("/metrics").Body
			has := func(state proto.MachineState, n int) bool {
				return strings.Contains(body, fmt.Sprintf("kata_machines{project=\"p\",state=%q} %d\n", state, n))
			}
			return has(proto.MachineOnline, online) && has(proto.MachineNoRunner, noRunner) &&
				has(proto.MachineOffline, offline) && strings.Count(body, "kata_spoke_connected{") == spokeSeries
		})
	}
	code, _ := hub.machineCode(`{}`)
	web, db := hub.machine(code, "web"), hub.machine(code, "db")
	const checkIn = `{"runner":{"executor_label":"web","start_uid":%q,"state":"up","os":"linux","arch":"arm64"}}`
	web.Do("POST projects/p/cron/check-ins", checkIn, proto.NewUID(time.Now()))
	awaitCounts(1, 1, 0, 2)
	db.Stop()
	awaitCounts(1, 0, 1, 2)
	hub.Do("POST projects/p/machines/db/remove", `{}`)
	awaitCounts(1, 0, 0, 1)
}
