// Package proto is katacron's wire contract: identifiers, events, definitions,
// runs, issues, errors, features and limits.
//
// Every rule about the shape of a value lives here, so that the HTTP API,
// federation ingest and import cannot disagree. The package does no I/O, and
// knows nothing of what a daemon has stored.
package proto
