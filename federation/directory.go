package federation

import (
	"maps"
	"slices"
	"sync"

	"github.com/katacron/katacron/proto"
)

// directory holds a hub's live spokes in memory, so that finding one decodes nothing. It follows the store a moment
// late, and so decides nobody's access. The enrollments that it returns must not be changed.
type directory struct {
	mu        sync.RWMutex
	byUID     map[proto.UID]*proto.Enrollment
	byProject spokeGroups[proto.UID]
	byActor   spokeGroups[spokeActor]
	// fullReplicas holds, by project, the spokes that are sent every actor's runs.
	fullReplicas spokeGroups[proto.UID]
}

type spokeActor struct {
	project proto.UID
	actor   string
}

func newDirectory() *directory {
	return &directory{
		byUID:        map[proto.UID]*proto.Enrollment{},
		byProject:    spokeGroups[proto.UID]{},
		byActor:      spokeGroups[spokeActor]{},
		fullReplicas: spokeGroups[proto.UID]{},
	}
}

// spokeGroups keeps each group in the order of its UIDs.
type spokeGroups[K comparable] map[K][]*proto.Enrollment

func compareEnrollments(a, b *proto.Enrollment) int { return a.UID.Compare(b.UID) }

func (g spokeGroups[K]) add(key K, e *proto.Enrollment) {
	i, _ := slices.BinarySearchFunc(g[key], e, compareEnrollments)
	g[key] = slices.Insert(g[key], i, e)
}

func (g spokeGroups[K]) remove(key K, e *proto.Enrollment) {
	if i, found := slices.BinarySearchFunc(g[key], e, compareEnrollments); found {
		g[key] = slices.Delete(g[key], i, i+1)
	}
	if len(g[key]) == 0 {
		delete(g, key)
	}
}

// put takes in a live enrollment as it now stands. An unused invite is left out.
func (d *directory) put(e *proto.Enrollment) {
	if !e.Joined() {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.removeLocked(e.UID)
	d.byUID[e.UID] = e
	d.byProject.add(e.ProjectUID, e)
	d.byActor.add(spokeActor{e.ProjectUID, e.Actor}, e)
	if e.Runs == proto.RunsAll {
		d.fullReplicas.add(e.ProjectUID, e)
	}
}

func (d *directory) remove(enrollment proto.UID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.removeLocked(enrollment)
}

func (d *directory) removeLocked(enrollment proto.UID) {
	if e := d.byUID[enrollment]; e != nil {
		delete(d.byUID, enrollment)
		d.byProject.remove(e.ProjectUID, e)
		d.byActor.remove(spokeActor{e.ProjectUID, e.Actor}, e)
		d.fullReplicas.remove(e.ProjectUID, e)
	}
}

func (d *directory) has(enrollment proto.UID) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.byUID[enrollment] != nil
}

// all returns the spokes of every project.
func (d *directory) all() []*proto.Enrollment {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.AppendSeq(make([]*proto.Enrollment, 0, len(d.byUID)), maps.Values(d.byUID))
}

// sample returns up to n spokes that pass a test, and other ones from call to call.
func (d *directory) sample(n int, test func(enrollment proto.UID) bool) (found []*proto.Enrollment) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for _, e := range d.byUID {
		if len(found) == n {
			break
		}
		if test(e.UID) {
			found = append(found, e)
		}
	}
	return found
}

func (d *directory) inProject(project proto.UID) []*proto.Enrollment {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Clone(d.byProject[project])
}

func (d *directory) ofActor(project proto.UID, actor string) []*proto.Enrollment {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Clone(d.byActor[spokeActor{project, actor}])
}

func (d *directory) fullReplicasOf(project proto.UID) []*proto.Enrollment {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Clone(d.fullReplicas[project])
}
