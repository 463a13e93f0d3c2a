package proto

import (
	"cmp"

	"github.com/katacron/katacron/cron/schedule"
)

// Machines differ in the time zones that they know. A request is refused unless this machine knows its zones, which
// catches a slip of the pen. An event needs only well-formed names, because history that one machine has accepted
// must fold on every other. A machine that lacks a zone holds back just what depends on it.

// checkZoneName is the rule for an event.
func checkZoneName(field, name string) error {
	if err := schedule.CheckZoneName(name); err != nil {
		return invalid(field, "%v", err)
	}
	return nil
}

// checkZoneKnown is the rule for a request.
func checkZoneKnown(field, name string) error {
	if _, err := schedule.Zone(name); err != nil {
		return invalid(field, "%v", err)
	}
	return nil
}

// zoneField is a field that names a zone.
type zoneField struct{ field, zone string }

func (d JobDefinition) zoneFields() []zoneField {
	outline, _ := d.Trigger.outline() // the trigger's validation reports a bad expression
	hours := cmp.Or(d.Runner.ActiveHours, &ActiveHours{})
	return []zoneField{
		{"definition.trigger.timezone", d.Trigger.Timezone},
		{"definition.trigger.cron", outline.Timezone},
		{"definition.runner.active_hours.timezone", hours.Timezone},
	}
}

func (d JobDefinition) checkZonesKnown() error {
	for _, f := range d.zoneFields() {
		if err := checkZoneKnown(f.field, f.zone); err != nil {
			return err
		}
	}
	return nil
}

// MissingZone returns a time zone that the job names and this machine does not know, or "" if there is none.
func (d JobDefinition) MissingZone() string {
	for _, f := range d.zoneFields() {
		if ZoneIsMissing(f.zone) {
			return f.zone
		}
	}
	return ""
}

// ZoneIsMissing reports whether this machine does not know a time zone.
func ZoneIsMissing(zone string) bool {
	_, err := schedule.Zone(zone)
	return err != nil
}

// MissingZoneText says that a machine does not know a time zone, and what to do about it.
func MissingZoneText(zone string) string {
	return "this machine does not know the time zone " + zone + "; update its tzdata package, or kata"
}
