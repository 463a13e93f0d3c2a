package metrics

import (
	"fmt"
	"testing"

	"github.com/katacron/katacron/proto"
)

func TestTheJobsInTroubleKeepTheirSeriesPastTheBound(t *testing.T) {
	var jobs []jobSeries
	for i := range maxJobs + 1 {
		jobs = append(jobs, jobSeries{name: fmt.Sprint(i), state: proto.HealthOK})
	}
	jobs = append(jobs, jobSeries{name: "last", state: proto.HealthFailing})

	shown, omitted := withinBound(jobs)
	if len(shown) != maxJobs || omitted != 2 || shown[0].name != "last" || shown[1].name != "0" {
		t.Errorf("%d are shown and %d omitted, starting with %v", len(shown), omitted, shown[:2])
	}
}
