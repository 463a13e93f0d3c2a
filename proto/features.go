package proto

import (
	"slices"
	"strings"
)

// Feature names a kind of event that a peer must understand before it may
// hold a project whose history has one.
type Feature string

// The features of this version.
const (
	FeatureCron           Feature = "cron_v1"                 // jobs, workflows and runs
	FeatureNotifyChildren Feature = "cron_notify_children_v1" // native delivery
	FeatureExtended       Feature = "cron_extended_v1"        // job fields beyond the cron contract
	FeatureFleet          Feature = "cron_fleet_v1"           // fields and values that the first release refuses
)

// FeaturesHeader is the HTTP header in which a daemon advertises its features.
const FeaturesHeader = "X-Kata-Event-Features"

// Features is a set of features.
type Features []Feature

// SupportedFeatures returns every feature of this version.
func SupportedFeatures() Features {
	return Features{FeatureCron, FeatureNotifyChildren, FeatureExtended, FeatureFleet}
}

// ParseFeatures reads a comma-separated list, keeping names it does not know.
func ParseFeatures(list string) Features {
	features := Features{}
	for name := range strings.SplitSeq(list, ",") {
		if f := Feature(strings.TrimSpace(name)); f != "" && !slices.Contains(features, f) {
			features = append(features, f)
		}
	}
	return features
}

// Without returns the members of f that are not in other.
func (f Features) Without(other Features) Features {
	var rest Features
	for _, feature := range f {
		if !slices.Contains(other, feature) {
			rest = append(rest, feature)
		}
	}
	return rest
}

// Union returns the members of either set, sorted.
func (f Features) Union(other Features) Features {
	all := slices.Concat(f, other)
	slices.Sort(all)
	return slices.Compact(all)
}

// String returns the comma-separated list.
func (f Features) String() string {
	names := make([]string, len(f))
	for i, feature := range f {
		names[i] = string(feature)
	}
	return strings.Join(names, ",")
}

// Capabilities is what a daemon supports for a project.
type Capabilities struct {
	ProjectUID    UID      `json:"project_uid"`
	EventFeatures Features `json:"event_features"`
}
