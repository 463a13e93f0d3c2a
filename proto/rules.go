package proto

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// This file holds the rules that many fields share. Each returns nil or an
// error naming the field, so a Validate method is a cmp.Or of them.

// SystemActor is the author of what a daemon writes by itself.
const SystemActor = "system"

// Teammate names a participant within an actor: 1 to 64 ASCII letters, digits,
// hyphens or underscores. Empty means none, but is refused when spelled in JSON.
type Teammate string

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Teammate) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		return Errorf(CodeValidation, "must not be an empty string; leave it out or use null")
	}
	*t = Teammate(text)
	return nil
}

// Validate checks the name.
func (t Teammate) Validate() error {
	if len(t) > maxTeammateBytes || !asciiWord(string(t), "-_") {
		return invalid("teammate", "%s must be 1 to %d ASCII letters, digits, - or _", quote(t), maxTeammateBytes)
	}
	return nil
}

// CheckActor refuses a name that cannot be an actor or an owner.
func CheckActor(field, name string) error {
	if err := checkText(field, name, maxNameBytes); err != nil {
		return err
	}
	if strings.ContainsFunc(name, unicode.IsControl) {
		return invalid(field, "%s must not hold control characters", quote(name))
	}
	return nil
}

// CheckCaller is CheckActor for a name that a request, token or spoke writes
// under. The daemon's own is not among them.
func CheckCaller(field, name string) error {
	if name == SystemActor {
		return invalid(field, "%s is the daemon's own name; choose another", quote(name))
	}
	return CheckActor(field, name)
}

// CheckAddress refuses what cannot be an inbox address, such as worker/consumer.
func CheckAddress(field, address string) error {
	if err := checkText(field, address, maxAddressBytes); err != nil {
		return err
	}
	actor, teammate, slash := strings.Cut(address, "/")
	badTeammate := slash && (teammate == "" || strings.Contains(teammate, "/"))
	if strings.ContainsFunc(address, unicode.IsSpace) || actor == "" || badTeammate {
		return invalid(field, "%s must be an address like worker or worker/consumer: "+
			"no white space and at most one slash, between two names", quote(address))
	}
	return CheckActor(field, address)
}

func checkOptionalActor(field, name string) error {
	if name == "" {
		return nil
	}
	return CheckActor(field, name)
}

// word reports whether s holds only letters, digits and the given punctuation.
func word(s, punctuation string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(punctuation, r)
	})
}

func isASCII(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf })
}

func asciiWord(s, punctuation string) bool { return isASCII(s) && word(s, punctuation) }

// portable is the cron contract's rule for checkout keys, secrets and steps. Its letters need not be ASCII.
func portable(s string) bool {
	return s != "" && s != "." && s != ".." && len(s) <= maxNameBytes && word(s, "-_.")
}

const portableRule = "must be a portable name: 1 to 256 bytes of letters, digits, -, _ or ., and not . or .."

func checkPortable(field, s string) error {
	if portable(s) {
		return nil
	}
	for _, r := range s {
		// Such a character may look like a letter, or like part of one.
		if r >= utf8.RuneSelf && !word(string(r), "") {
			return invalid(field, "%s %s; its character %U is none of those", quote(s), portableRule, r)
		}
	}
	return invalid(field, "%s %s", quote(s), portableRule)
}

// asciiName is the rule for our own names, which also serve in NATS subjects, headers and file names.
func asciiName(s string) bool { return portable(s) && isASCII(s) }

func checkASCIIName(field, s string) error {
	if !asciiName(s) {
		return invalid(field, "%s must be 1 to 256 ASCII letters, digits, -, _ or ., and not . or ..", quote(s))
	}
	return nil
}

func blank(s string) bool { return strings.TrimSpace(s) == "" }

func required(field string, present bool) error {
	if !present {
		return invalid(field, "is required")
	}
	return nil
}

// refused is the rule for a field that has no place in its context.
func refused(field string, present bool, context string) error {
	if present {
		return invalid(field, "is not allowed %s", context)
	}
	return nil
}

func checkBytes(field, s string, most int) error {
	if len(s) > most {
		return invalid(field, "is %d bytes; the limit is %d", len(s), most)
	}
	if !utf8.ValidString(s) {
		return invalid(field, "%s is not valid UTF-8", quote(s))
	}
	return nil
}

func checkChars(field, s string, most int) error {
	if n := utf8.RuneCountInString(s); n > most {
		return invalid(field, "is %d characters; the limit is %d", n, most)
	}
	return checkBytes(field, s, most*utf8.UTFMax)
}

func checkNotBlank(field, s string) error {
	if blank(s) {
		return invalid(field, "is required and must not be blank")
	}
	return nil
}

func checkText(field, s string, mostBytes int) error {
	if err := checkNotBlank(field, s); err != nil {
		return err
	}
	return checkBytes(field, s, mostBytes)
}

func checkTitle(field, s string, mostChars int) error {
	if err := checkNotBlank(field, s); err != nil {
		return err
	}
	return checkChars(field, s, mostChars)
}

func checkRange(field string, n, least, most int64) error {
	if n < least || n > most {
		return invalid(field, "%d is out of range; it must be from %d to %d", n, least, most)
	}
	return nil
}

func checkOptionalRange(field string, n *int64, least, most int64) error {
	if n == nil {
		return nil
	}
	return checkRange(field, *n, least, most)
}

func checkVersion(field string, version int) error {
	if version != 1 {
		return invalid(field, "must be 1, not %d", version)
	}
	return nil
}

func oneOf[S ~string](field string, value S, choices ...S) error {
	if slices.Contains(choices, value) {
		return nil
	}
	list := strings.ReplaceAll(strings.Trim(fmt.Sprint(choices), "[]"), " ", ", ")
	if value == "" {
		return invalid(field, "is required; it must be one of %s", list)
	}
	return invalid(field, "%s must be one of %s", quote(value), list)
}

// checkInstant refuses a time whose offset carries it out of RFC 3339's years in UTC.
func checkInstant(field string, t time.Time) error {
	if year := t.UTC().Year(); year < 1 || year > 9999 {
		return invalid(field, "must fall in the years 0001 to 9999 in UTC")
	}
	return nil
}
