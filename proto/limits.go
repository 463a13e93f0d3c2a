package proto

// Bounds that a client may need to plan for.
const (
	MaxRequestBytes     = 1 << 20   // any HTTP request body
	MaxEventBytes       = 512 << 10 // any event's canonical form; one always fits a NATS message
	MaxDefinitionBytes  = 256 << 10 // a job or workflow definition, as compact JSON
	MaxObservationBytes = 96 << 10  // an observation, and its event
	MaxSummaryBytes     = 64 << 10  // a run's summary, as compact JSON
	MaxCursorBytes      = 64 << 10  // a function's cursor, as compact JSON
	MaxClaimBytes       = 512 << 10 // the operations of one request on claims
	MaxClaimOps         = 1000
	MaxLockSeconds      = 7 * 24 * 3600
	DefaultPageSize     = 100
	MaxPageSize         = 1000
)

const (
	maxNameBytes          = 256
	maxAddressBytes       = 128
	maxMessageBytes       = 1024
	maxTeammateBytes      = 64
	maxProjectNameBytes   = 64
	maxTitleChars         = 1024
	maxNativeTitleChars   = 991 // leaves a child's title room for its occurrence
	maxOccurrenceKeyChars = 1024
	maxBodyBytes          = 256 << 10
	maxMetadataKeyBytes   = 512
	maxMetadataValueBytes = 64 << 10
	maxQuarantineBytes    = 2*MaxRequestBytes + MaxEventBytes // a whole message, quoted
	maxLeaseSeconds       = 30 * 24 * 3600
	maxJitterSeconds      = 24 * 3600
	maxTriggerEnvBytes    = 64 << 10
	maxRetries            = 100
	maxOpaqueDepth        = 64
	minNativeInterval     = 60
	maxSeconds            = 9_000_000_000 // about 285 years; fits a time.Duration
)
