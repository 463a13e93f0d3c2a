package function

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/proto"
)

// These work on JSON as it is spelled, so that a number of any size stays exact.

// arrayIndex reads an array index as RFC 6901 spells one: no sign and no leading zero.
func arrayIndex(token string, length int) (int, bool) {
	i, err := strconv.Atoi(token)
	return i, err == nil && strconv.Itoa(i) == token && i >= 0 && i < length
}

// resolve returns what a pointer leads to, or nil.
func resolve(value jsontext.Value, pointer string) jsontext.Value {
	for token := range jsontext.Pointer(pointer).Tokens() {
		var members map[string]jsontext.Value
		var items []jsontext.Value
		if value.Kind() == '{' && json.Unmarshal(value, &members) == nil {
			value = members[token]
		} else if value.Kind() != '[' || json.Unmarshal(value, &items) != nil {
			return nil
		} else if i, ok := arrayIndex(token, len(items)); ok {
			value = items[i]
		} else {
			return nil
		}
	}
	return value
}

// splice returns the document with a value at a pointer. It makes the objects that are missing on the way.
func splice(document jsontext.Value, pointer string, value jsontext.Value) (jsontext.Value, error) {
	return spliceAt(document, slices.Collect(jsontext.Pointer(pointer).Tokens()), value)
}

func spliceAt(document jsontext.Value, tokens []string, value jsontext.Value) (_ jsontext.Value, err error) {
	if len(tokens) == 0 {
		return value, nil
	}
	members := map[string]jsontext.Value{}
	var items []jsontext.Value
	absent := len(document) == 0 || document.Kind() == 'n'
	switch token := tokens[0]; {
	case absent, document.Kind() == '{' && json.Unmarshal(document, &members) == nil:
		if members[token], err = spliceAt(members[token], tokens[1:], value); err != nil {
			return nil, err
		}
		return proto.Encode(members)
	case document.Kind() == '[' && json.Unmarshal(document, &items) == nil:
		if token == "-" {
			token = strconv.Itoa(len(items))
			items = append(items, nil)
		}
		if i, ok := arrayIndex(token, len(items)); ok {
			if items[i], err = spliceAt(items[i], tokens[1:], value); err != nil {
				return nil, err
			}
			return proto.Encode(items)
		}
	}
	return nil, fmt.Errorf("the input has no place for %q of cursor_into", tokens[0])
}
