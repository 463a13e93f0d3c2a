package proto

import (
	"cmp"
	"strings"
	"time"
)

// Project is a set of issues, definitions and runs that is shared as a whole.
type Project struct {
	ID         int64     `json:"id"`
	UID        UID       `json:"uid"`
	Name       string    `json:"name"`
	CreatedAt  time.Time `json:"created_at"`
	ArchivedAt time.Time `json:"archived_at,omitzero"`
	Retention
	// Requires lists every feature that the project's history has used.
	Requires Features `json:"required_features,omitempty"`
}

// ProjectRequest creates or renames a project.
type ProjectRequest struct {
	Actor string `json:"actor,omitzero"`
	Name  string `json:"name"`
}

// MergeRequest merges the project in the path into Target, an ID, ULID or name.
type MergeRequest struct {
	Actor  string `json:"actor,omitzero"`
	Target string `json:"target"`
}

// RestoreProjectRequest brings back an archived project.
type RestoreProjectRequest struct {
	Actor string `json:"actor,omitzero"`
	// DiscardMissed also skips the backlogs of its native jobs, except those that are paused or deleted.
	// It does nothing in a project that is not archived.
	DiscardMissed bool `json:"discard_missed,omitzero"`
}

// ActorRequest is the body of a write that needs nothing but its author.
type ActorRequest struct {
	Actor string `json:"actor,omitzero"`
}

// ProjectResponse holds one project.
type ProjectResponse struct {
	Project Project `json:"project"`
	// RestoredAt is when the daemon last put it back from a backup or a copy, after which an event's ID may be
	// another's. Only a read of the project has it.
	RestoredAt time.Time `json:"restored_at,omitzero"`
}

// ProjectList holds projects, in the order of their names.
type ProjectList struct {
	Projects []Project `json:"projects"`
}

// ProjectName is the payload that names a project.
type ProjectName struct {
	Name string `json:"name"`
}

// A name stands in paths and refs, where it must not read as an ID or a ULID.
func (p *ProjectName) validate(*Content) error {
	if !asciiName(p.Name) || len(p.Name) > maxProjectNameBytes {
		return invalid("name",
			"%s must be 1 to %d ASCII letters, digits, -, _ or ., and not . or ..",
			quote(p.Name), maxProjectNameBytes)
	}
	_, err := ParseUID(p.Name)
	isULID := err == nil
	isNumber := strings.Trim(p.Name, "0123456789") == ""
	if isULID || isNumber {
		return invalid("name", "%s would read as a project's ID or ULID; choose a name that is neither", quote(p.Name))
	}
	return nil
}

// ProjectMerge is the payload that records which project was merged into this one.
type ProjectMerge struct {
	SourceUID  UID    `json:"source_uid"`
	SourceName string `json:"source_name"`
}

func (p *ProjectMerge) validate(*Content) error {
	return cmp.Or(required("source_uid", !p.SourceUID.IsZero()), checkASCIIName("source_name", p.SourceName))
}
