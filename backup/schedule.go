package backup

import (
	"github.com/katacron/katacron/backup/place"
	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/proto"
)

// Schedule says when and where a daemon backs itself up. Without Dir it does not.
type Schedule struct {
	// Dir is a directory or s3://bucket/prefix.
	Dir, Cron  string
	S3Endpoint string
	// Recipients are the age public keys to which the backups are encrypted.
	Recipients                 []string
	Keep                       int
	WithoutKeys, WithoutConfig bool
}

func (b Schedule) parse(timezone string) (*schedule.Schedule, error) {
	return schedule.Parse(b.Cron, schedule.Options{Timezone: timezone})
}

// Place returns where the backups go.
func (b Schedule) Place() (place.Place, error) {
	return place.New(b.Dir, place.Options{Endpoint: b.S3Endpoint})
}

// Validate checks the schedule, which is read in the given zone. It does not look at the place, since a daemon
// must be able to start while that is out of reach.
func (b Schedule) Validate(timezone string) error {
	// These two are checked even if unused, since a secret that was put in them would go into an export's settings.
	if _, err := ParseRecipients(b.Recipients); err != nil {
		return AboutFlag("--backup-recipient", err)
	}
	if b.S3Endpoint != "" {
		if err := place.CheckEndpoint(b.S3Endpoint); err != nil {
			return AboutFlag("--s3-endpoint", err)
		}
	}
	if b.Dir == "" {
		return nil
	}
	if _, err := b.Place(); err != nil {
		return AboutFlag("--backup-dir", err)
	}
	if ExposesKey(b.Dir, !b.WithoutKeys, len(b.Recipients) > 0) {
		return proto.Errorf(proto.CodeValidation,
			"--backup-dir: a backup holds the daemon's key, and so goes to object storage only encrypted").
			WithHint("give an age public key in --backup-recipient, or leave the key out with --backup-without-keys")
	}
	if _, err := b.parse(timezone); err != nil {
		return proto.Errorf(proto.CodeValidation, "--backup-schedule: %v", err)
	}
	if b.Keep < 1 {
		return proto.Errorf(proto.CodeValidation, "--backup-keep: must be 1 or more, not %d", b.Keep)
	}
	return nil
}

// AboutFlag says which flag's value an error is about, and keeps its code and its hint.
func AboutFlag(flag string, err error) error {
	refusal := *proto.AsError(err)
	refusal.Message = flag + ": " + refusal.Message
	return &refusal
}
