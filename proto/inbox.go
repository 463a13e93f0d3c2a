package proto

import (
	"cmp"
	"encoding/base64"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

const slotPrefix = "notify."

// Slot is a request for one recipient's attention, held in an issue's metadata.
type Slot struct {
	From     string   `json:"from"`
	Teammate Teammate `json:"teammate,omitzero"`
	Message  string   `json:"message"`
}

// SlotKey returns the metadata key of an address's slot. The key of the empty
// address is the prefix of all.
func SlotKey(address string) string {
	return slotPrefix + base64.RawURLEncoding.EncodeToString([]byte(address))
}

// SlotAddress returns the address that a metadata key is the slot of, and whether the key is a slot.
// Any actor's name is a valid address here, since requests are routed to owners and authors.
func SlotAddress(key string) (string, bool) {
	encoded, ok := strings.CutPrefix(key, slotPrefix)
	if !ok {
		return "", false
	}
	decoded, err := base64.RawURLEncoding.DecodeString(encoded)
	address := string(decoded)
	return address, err == nil && SlotKey(address) == key && CheckActor("address", address) == nil
}

// Validate checks the slot, calling its fields by their plain names.
func (s Slot) Validate() error {
	return cmp.Or(CheckActor("from", s.From), s.Teammate.Validate(), checkText("message", s.Message, maxMessageBytes))
}

func checkSlot(field, key string, value jsontext.Value) error {
	if _, ok := SlotAddress(key); !ok {
		return invalid(field, "an inbox key is %s followed by an address in unpadded base64url", slotPrefix)
	}
	var slot Slot
	if err := cmp.Or(Decode(value, &slot), slot.Validate()); err != nil {
		return invalid(field, "%v", err)
	}
	return nil
}

// InboxRequest is one open issue's request for a recipient's attention.
type InboxRequest struct {
	Ref   string `json:"ref"`
	Title string `json:"title"`
	Slot
	IssueUID UID `json:"issue_uid"`
	// RequestUID tells this request from one that later replaces it in the slot.
	RequestUID UID `json:"request_uid"`
}

// Inbox holds the requests for one exact address, oldest issue first.
type Inbox struct {
	Recipient  string         `json:"recipient"`
	Requests   []InboxRequest `json:"requests"`
	NextCursor UID            `json:"next_cursor,omitzero"`
}

// NotifyRequest puts a request in the slot of the address To, replacing any there.
type NotifyRequest struct {
	Actor    string   `json:"actor,omitzero"`
	Teammate Teammate `json:"teammate,omitzero"`
	To       string   `json:"to"`
	Message  string   `json:"message"`
}

// ClearRequest empties the slot of the address To. With RequestUID it clears
// that request only, and leaves a newer one in place.
type ClearRequest struct {
	Actor      string `json:"actor,omitzero"`
	To         string `json:"to"`
	RequestUID UID    `json:"request_uid,omitzero"`
}
