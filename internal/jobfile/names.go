package jobfile

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/katacron/katacron/proto"
)

// nameIndex holds the live records of one kind, and the steps of the documents that have claimed one.
type nameIndex[D proto.Definition] struct {
	kind     Kind
	live     map[string][]*proto.Record[D]
	liveUIDs map[proto.UID]*proto.Record[D]

	claimed      map[proto.UID]*Step
	claimedNames map[string]*Step
	// printedAs holds the steps of printed records by the UID in the file, if no live record here has that.
	printedAs map[proto.UID]*Step
}

func newNameIndex[D proto.Definition](kind Kind, records []proto.Record[D]) *nameIndex[D] {
	s := &nameIndex[D]{
		kind:         kind,
		live:         map[string][]*proto.Record[D]{},
		liveUIDs:     map[proto.UID]*proto.Record[D]{},
		claimed:      map[proto.UID]*Step{},
		claimedNames: map[string]*Step{},
		printedAs:    map[proto.UID]*Step{},
	}
	for i, record := range records {
		s.live[record.Name] = append(s.live[record.Name], &records[i])
		s.liveUIDs[record.UID] = &records[i]
	}
	return s
}

// only returns the one live record of a name, or nil if there is none.
func (s *nameIndex[D]) only(field, name string) (*proto.Record[D], error) {
	records := s.live[name]
	if len(records) < 2 {
		return cmp.Or(records...), nil
	}
	var uids []string
	for _, record := range records {
		uids = append(uids, record.UID.String())
	}
	return nil, invalid(field, "%d live %ss are named %q: %s", len(records), s.kind, name, strings.Join(uids, ", ")).
		WithHint("rename or delete all but one")
}

// claim returns a document's step, without its action. A printed record's UID chooses among the live records of
// its name.
func (s *nameIndex[D]) claim(d *Document, newUID func() proto.UID) (_ *Step, err error) {
	current := s.liveUIDs[d.uid]
	if current == nil || current.Name != d.Name {
		if current, err = s.only("name", d.Name); err != nil {
			return nil, err
		}
	}
	step := &Step{Kind: s.kind, Name: d.Name, Document: d}
	earlier := s.claimedNames[d.Name]
	if current == nil {
		step.UID = newUID()
	} else {
		step.UID, step.Expected = current.UID, current.DefinitionEventUID
		earlier = s.claimed[current.UID]
	}
	if earlier != nil {
		return nil, invalid("name", "the %s %q is defined twice; the first is in %s",
			s.kind, d.Name, earlier.Document.Source)
	}
	s.claimed[step.UID], s.claimedNames[d.Name] = step, step
	if !d.uid.IsZero() && s.liveUIDs[d.uid] == nil {
		s.printedAs[d.uid] = step
	}
	return step, nil
}

func (s *nameIndex[D]) unclaimed() []*Step {
	var steps []*Step
	for _, name := range slices.Sorted(maps.Keys(s.live)) {
		for _, record := range s.live[name] {
			if s.claimed[record.UID] == nil {
				steps = append(steps, &Step{
					Kind:     s.kind,
					Name:     name,
					UID:      record.UID,
					Action:   Deleted,
					Expected: record.DefinitionEventUID,
				})
			}
		}
	}
	return steps
}

// LaterTwins finds the records that have the same name as an earlier one, and maps their UIDs to their versions.
func LaterTwins[D proto.Definition](records []proto.Record[D]) map[proto.UID]proto.UID {
	first, twins := map[string]int64{}, map[proto.UID]proto.UID{}
	for _, record := range records {
		first[record.Name] = min(record.ID, cmp.Or(first[record.Name], record.ID))
	}
	for _, record := range records {
		if record.ID != first[record.Name] {
			twins[record.UID] = record.DefinitionEventUID
		}
	}
	return twins
}
