package agenda

import (
	"container/heap"
	"time"
)

// queue holds each task at most once, earliest first.
type queue struct {
	items []item
	place map[key]int
}

type item struct {
	task key
	due  time.Time
}

// set schedules a task; the zero time removes it.
func (q *queue) set(task key, due time.Time) {
	if i, ok := q.place[task]; ok {
		heap.Remove(q, i)
	}
	if !due.IsZero() {
		heap.Push(q, item{task, due})
	}
}

func (q *queue) next() (time.Time, bool) {
	if len(q.items) == 0 {
		return time.Time{}, false
	}
	return q.items[0].due, true
}

func (q *queue) takeDue(now time.Time, most int) []key {
	var due []key
	for len(due) < most && len(q.items) > 0 && !q.items[0].due.After(now) {
		due = append(due, q.items[0].task)
		heap.Pop(q)
	}
	return due
}

func (q *queue) Len() int           { return len(q.items) }
func (q *queue) Less(i, j int) bool { return q.items[i].due.Before(q.items[j].due) }

func (q *queue) Swap(i, j int) {
	q.items[i], q.items[j] = q.items[j], q.items[i]
	q.place[q.items[i].task], q.place[q.items[j].task] = i, j
}

func (q *queue) Push(x any) {
	if q.place == nil {
		q.place = map[key]int{}
	}
	it := x.(item)
	q.place[it.task] = len(q.items)
	q.items = append(q.items, it)
}

func (q *queue) Pop() any {
	last := q.items[len(q.items)-1]
	q.items = q.items[:len(q.items)-1]
	delete(q.place, last.task)
	return last
}
