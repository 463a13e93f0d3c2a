package fold

import (
	"iter"

	"github.com/katacron/katacron/proto"
)

// NewestEnrollments is Enrollments, from the newest back.
func (v *View) NewestEnrollments() iter.Seq[proto.Enrollment] {
	return each(uids(v.tx.Descend(enrollmentsTable.Table, nil, nil)), v.Enrollment)
}
