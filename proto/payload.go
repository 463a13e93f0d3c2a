package proto

import "strings"

// EventType says what an event records, and so which payload it has.
type EventType string

// The types of a project's events.
const (
	ProjectCreated  EventType = "project.created"
	ProjectRenamed  EventType = "project.renamed"
	ProjectArchived EventType = "project.archived"
	ProjectRestored EventType = "project.restored"
	ProjectMerged   EventType = "project.merged"
	RetentionSet    EventType = "project.retention_set"

	JobCreated   EventType = "cron.job.created"
	JobUpdated   EventType = "cron.job.updated"
	JobDeleted   EventType = "cron.job.deleted"
	JobRestored  EventType = "cron.job.restored"
	JobTriggered EventType = "cron.job.triggered"
	// The other triggers have types of their own, since a runner that lacks FeatureFleet would run them wrongly.
	JobTriggeredOnTarget   EventType = "cron.job.triggered_on_target"
	JobTriggeredWithEnv    EventType = "cron.job.triggered_with_env"
	JobTriggeredAfter      EventType = "cron.job.triggered_after"
	JobTriggeredToBackfill EventType = "cron.job.triggered_to_backfill"
	JobBackfillCancelled   EventType = "cron.job.backfill_cancelled"
	JobActorRetired        EventType = "cron.job.actor_retired"
	WorkflowCreated        EventType = "cron.workflow.created"
	WorkflowUpdated        EventType = "cron.workflow.updated"
	WorkflowDeleted        EventType = "cron.workflow.deleted"
	WorkflowRestored       EventType = "cron.workflow.restored"
	RunObserved            EventType = "cron.run.observed"
	RunCancelRequested     EventType = "cron.run.cancel_requested"
	RunsPruned             EventType = "cron.run.pruned"
	OccurrenceSkipped      EventType = "cron.occurrence.skipped"
	HistorySummarized      EventType = "cron.history.summarized"
	MachineReported        EventType = "cron.machine.reported"
	MachineConfigured      EventType = "cron.machine.configured"

	IssueCreated            EventType = "issue.created"
	IssueUpdated            EventType = "issue.updated"
	IssueAssigned           EventType = "issue.assigned"
	IssueUnassigned         EventType = "issue.unassigned"
	IssueClosed             EventType = "issue.closed"
	IssueReopened           EventType = "issue.reopened"
	IssueDeleted            EventType = "issue.deleted"
	IssueRestored           EventType = "issue.restored"
	IssueCommented          EventType = "issue.commented"
	IssueMetadataUpdated    EventType = "issue.metadata_updated"
	IssueDateReached        EventType = "issue.date_reached"
	IssueCheckpointed       EventType = "issue.checkpointed"
	IssueCheckpointRepaired EventType = "issue.checkpoint_repaired"
	IssueLeased             EventType = "issue.leased"
	IssueLeaseReleased      EventType = "issue.lease_released"
	IssueDeparted           EventType = "issue.departed"
	IssueArrived            EventType = "issue.arrived"

	RecurrenceCreated EventType = "recurrence.created"
	RecurrenceUpdated EventType = "recurrence.updated"
	RecurrenceDeleted EventType = "recurrence.deleted"
)

// The types of a daemon's private events, which never federate.
const (
	TokenCreated          EventType = "token.created"
	TokenRevoked          EventType = "token.revoked"
	FederationBound       EventType = "federation.bound"
	FederationInvited     EventType = "federation.invited"
	FederationJoined      EventType = "federation.joined"
	FederationRevoked     EventType = "federation.revoked"
	FederationLapsed      EventType = "federation.lapsed"
	FederationQuarantined EventType = "federation.quarantined"
	FederationReleased    EventType = "federation.released"
	FederationDropped     EventType = "federation.dropped"
	AlertsSilenced        EventType = "alerts.silenced"
	PingSecretIssued      EventType = "ping.secret_issued"
	PingSecretRevoked     EventType = "ping.secret_revoked"
)

// Private reports whether events of this type stay on the daemon that wrote them.
func (t EventType) Private() bool {
	return strings.HasPrefix(string(t), "token.") || strings.HasPrefix(string(t), "federation.") ||
		strings.HasPrefix(string(t), "ping.") || t == AlertsSilenced
}

// Revokes reports whether events of this type take access away, which a restore must not give back.
func (t EventType) Revokes() bool {
	return t == TokenRevoked || t == FederationRevoked || t == PingSecretRevoked
}

// AboutMachine reports whether events of this type go up to the hub, and down only to the machine
// that they are about. Replicas need not hold them, so they make a project require no feature.
func (t EventType) AboutMachine() bool {
	return t == OccurrenceSkipped || t == HistorySummarized || t == MachineReported || t == MachineConfigured
}

func (t EventType) ofIssue() bool { return strings.HasPrefix(string(t), "issue.") }

// Payload is the typed body of an event: a pointer to one of this package's
// payload structs.
type Payload interface {
	// validate checks the payload by itself and against its envelope.
	validate(event *Content) error
}

// Decode returns the event's payload, checking its JSON shape alone.
func (c *Content) Decode() (Payload, error) {
	payload := emptyPayload(c.Type)
	if payload == nil {
		return nil, invalid("type", "%s is not an event type that this version knows", quote(c.Type))
	}
	if c.Payload.Kind() != '{' {
		return nil, invalid("payload", "must be an object")
	}
	return payload, Decode(c.Payload, payload)
}

func emptyPayload(t EventType) Payload {
	switch t {
	case ProjectCreated, ProjectRenamed:
		return new(ProjectName)
	case ProjectMerged:
		return new(ProjectMerge)
	case JobCreated, JobUpdated, JobDeleted, JobRestored:
		return new(Document[JobDefinition])
	case WorkflowCreated, WorkflowUpdated, WorkflowDeleted, WorkflowRestored:
		return new(Document[WorkflowDefinition])
	case RunObserved:
		return new(RunDocument)
	case JobTriggered, JobTriggeredOnTarget, JobTriggeredWithEnv, JobTriggeredAfter, JobTriggeredToBackfill,
		JobBackfillCancelled, JobActorRetired, RunCancelRequested:
		return new(Signal)
	case OccurrenceSkipped:
		return new(SkippedSpan)
	case HistorySummarized:
		return new(HistorySummary)
	case MachineReported:
		return new(MachineReport)
	case MachineConfigured:
		return new(MachineSettings)
	case RunsPruned:
		return new(Prune)
	case RetentionSet:
		return new(Retention)
	case IssueCreated:
		return new(IssueCreation)
	case IssueUpdated:
		return new(IssueEdit)
	case IssueAssigned:
		return new(Assignment)
	case IssueUnassigned, IssueClosed, IssueReopened, IssueDeleted, IssueRestored, IssueLeaseReleased,
		ProjectArchived, ProjectRestored:
		return new(Transition)
	case IssueCommented:
		return new(CommentText)
	case IssueMetadataUpdated:
		return new(MetadataPatch)
	case IssueDateReached:
		return new(DateReached)
	case IssueCheckpointed, IssueCheckpointRepaired:
		return new(Checkpoint)
	case IssueLeased:
		return new(Lease)
	case IssueDeparted:
		return new(Departure)
	case IssueArrived:
		return new(Arrival)
	case RecurrenceCreated, RecurrenceUpdated, RecurrenceDeleted:
		return new(RecurrenceDocument)
	case TokenCreated, TokenRevoked:
		return new(TokenDocument)
	case PingSecretIssued, PingSecretRevoked:
		return new(PingSecret)
	case FederationQuarantined:
		return new(Quarantined)
	case FederationReleased:
		return new(Release)
	case FederationDropped:
		return new(Drop)
	case AlertsSilenced:
		return new(Silence)
	case FederationBound:
		return new(Binding)
	case FederationInvited, FederationJoined, FederationRevoked, FederationLapsed:
		return new(Enrollment)
	default:
		return nil
	}
}

// RequiredFeatures returns what a peer must support to hold an event with this payload.
func RequiredFeatures(payload Payload) Features {
	native := Features{FeatureCron, FeatureNotifyChildren}
	switch p := payload.(type) {
	case *Document[JobDefinition]:
		features := Features{FeatureCron}
		if p.Definition.Native() {
			features = native
		}
		if p.Definition.extended() {
			features = append(features, FeatureExtended)
		}
		if p.Definition.needsFleet() {
			features = append(features, FeatureFleet)
		}
		return features
	case *Document[WorkflowDefinition]:
		if p.Definition.needsFleet() {
			return Features{FeatureCron, FeatureFleet}
		}
		return Features{FeatureCron}
	case *Signal:
		if p.NeedsFleet() {
			return Features{FeatureCron, FeatureFleet}
		}
		return Features{FeatureCron}
	case *RunDocument:
		if !p.BackfillUID.IsZero() {
			return Features{FeatureCron, FeatureFleet}
		}
		return Features{FeatureCron}
	case *Prune, *SkippedSpan, *HistorySummary:
		return Features{FeatureCron}
	case *Checkpoint:
		return native
	case *IssueCreation:
		if p.Metadata[OccurrenceKey] != nil {
			return native
		}
	case *Arrival:
		return RequiredFeatures(&p.IssueCreation)
	}
	return nil
}

// Transition is the payload of an event whose type says all that changed.
type Transition struct {
	Reason string `json:"reason,omitzero"`
}

func (t *Transition) validate(*Content) error { return checkBytes("reason", t.Reason, maxMessageBytes) }
