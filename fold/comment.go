package fold

import "github.com/katacron/katacron/proto"

// A comment has more than one event only if it came back with a moved issue.
func (t *Tx) applyComment(s *issueState, e *decodedEvent, p *proto.CommentText) {
	uid := e.UID
	if p.Original != nil {
		uid = p.Original.UID
	}
	key := s.markKey(markComment, uid)
	row, _ := marksTable.Get(t.tx, key)
	row.set(e.seq, stampOf(e.Content))
	marksTable.Put(t.tx, key, &row)
}

// Comments returns an issue's comments, oldest first.
func (v *View) Comments(project, issue proto.UID) []proto.Comment {
	comments := []proto.Comment{}
	for row := range marksTable.Rows(v.tx, pair(project, issue, byte(markComment)), nil) {
		event := eventAt[proto.CommentText](v, row.Value)
		by := event.Payload.Original
		if by == nil {
			by = &proto.Authorship{UID: event.UID, Author: event.Actor, CreatedAt: event.CreatedAt}
		}
		comments = append(comments, proto.Comment{
			UID: by.UID, Author: by.Author, CreatedAt: by.CreatedAt,
			Teammate: event.Payload.Teammate, Body: event.Payload.Body,
		})
	}
	return comments
}
