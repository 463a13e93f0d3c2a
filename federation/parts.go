package federation

import (
	"context"
	"crypto/rand"
	"crypto/sha256"

	"github.com/nats-io/nats.go"

	"github.com/katacron/katacron/proto"
)

// A message that is too large for the NATS server or for the link travels in parts, each in a signed exchange of its
// own. Batches are cut to size, so this is for a single large event or for many claims. This file has the spoke's side.

const (
	// partOverhead is the most that a message needs beside its part's data, which is in base64.
	partOverhead = 512
	// leastPartRoom is the smallest max_payload under which parts are sent.
	leastPartRoom = 1 << 10
)

// part is a stretch of a whole signed message of Size bytes. Of is the SHA-256 of the whole request.
type part struct {
	Of     proto.Hash `json:"of"`
	Offset int        `json:"offset,omitzero"`
	Size   int        `json:"size,omitzero"`
	Data   []byte     `json:"data,omitzero"`
}

// cutPart returns as much of a message, from an offset on, as fits into a message of room bytes.
func cutPart(of proto.Hash, whole []byte, offset, room int) *part {
	end := min(offset+(max(room, leastPartRoom)-partOverhead)/4*3, len(whole))
	return &part{Of: of, Offset: offset, Size: len(whole), Data: whole[offset:end]}
}

func (p *part) end() int { return p.Offset + len(p.Data) }

// maxPayloadOf returns the size of the largest message to send on a connection, which may be nil.
func maxPayloadOf(conn *nats.Conn) int {
	if conn == nil || conn.MaxPayload() <= 0 {
		return maxMessageBytes
	}
	return int(min(conn.MaxPayload(), maxMessageBytes))
}

// errMaxPayload has the code of a hub that is away, so that what a runner has to report waits.
func errMaxPayload(sender, receiver proto.Role, size, limit int) error {
	const message = "the %s must send a message of %d bytes, and its NATS server's max_payload is %d; " +
		"raise max_payload to at least %[2]d"
	err := proto.Errorf(proto.CodeUnavailable, message, sender, size, limit)
	if limit >= leastPartRoom {
		err.Message += ", or upgrade the " + string(receiver) + ", which can then take it in parts"
	}
	return err
}

// sendInParts returns the answer to the last part, which is the first part of the reply.
func (l *link) sendInParts(ctx context.Context, subject string, message []byte) (*reply, error) {
	of := proto.Hash(sha256.Sum256(message))
	for offset := 0; ; {
		push, _ := l.rooms()
		next := cutPart(of, message, offset, push)
		answer, err := l.exchangePart(ctx, subject, &request{Part: next})
		if offset = next.end(); err != nil || offset == len(message) {
			return answer, err
		}
	}
}

// fetchParts returns the whole reply to a message, given its first part.
func (l *link) fetchParts(ctx context.Context, subject string, message []byte, next *part) (*reply, error) {
	of := proto.Hash(sha256.Sum256(message))
	var whole []byte
	for {
		fits := next != nil && next.Of == of && next.Offset == len(whole) && len(next.Data) > 0
		if !fits || next.Size > maxMessageBytes {
			return nil, proto.Errorf(proto.CodeValidation, "the parts of the hub's reply do not fit together")
		}
		whole = append(whole, next.Data...)
		if len(whole) >= next.Size {
			return l.open(whole, message)
		}
		answer, err := l.exchangePart(ctx, subject, &request{Fetch: &part{Of: of, Offset: len(whole)}})
		if err != nil {
			return nil, err
		}
		next = answer.Part
	}
}

func (l *link) exchangePart(ctx context.Context, subject string, req *request) (*reply, error) {
	req.Protocol, req.Enrollment, req.Nonce = protocolVersion, l.enrollment, rand.Text()
	message, err := l.pack(subject, req)
	if err != nil {
		return nil, err
	}
	answer, err := l.roundTrip(ctx, subject, message)
	if err == nil && l.onPart != nil {
		l.onPart()
	}
	return answer, err
}
