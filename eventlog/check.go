package eventlog

import (
	"fmt"
	"slices"

	"github.com/katacron/katacron/eventlog/internal/boltcheck"
)

// pages returns the file's pages as this transaction sees them.
func (t *Tx) pages() boltcheck.Snapshot {
	return boltcheck.Snapshot{Tx: t.tx, File: t.log.file, PageSize: t.log.pageSize, NestingTable: journalTable.Name}
}

// failIfDamaged ends the transaction if a check of its pages returned an error.
func (t *Tx) failIfDamaged(err error) {
	if err != nil {
		t.Fail(fmt.Errorf("%w: %w", ErrDamaged, err))
	}
}

// CheckPages reads the whole file, and ends the View unless every table is soundly built.
func (t *Tx) CheckPages() { t.failIfDamaged(t.pages().CheckAll()) }

// checkForReading checks a table of a read-only log at its first use, so that
// damage to one leaves the others readable.
func (t *Tx) checkForReading(name string) {
	if slices.Contains(t.log.damagedTables, name) {
		t.Fail(errDamagedInJournal([]string{name}))
	}
	if header, unchecked := t.log.unchecked.Load(name); unchecked {
		t.failIfDamaged(t.pages().CheckTable(name, header.(boltcheck.TableHeader)))
		t.log.unchecked.Delete(name)
	}
}
