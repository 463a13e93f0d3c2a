// Package boltcheck finds the damage in a bbolt file that bbolt itself would not survive.
//
// bbolt trusts its pages. One that leads back to itself overflows the stack, a wrong length
// exhausts memory, and a wrong entry in the list of free pages makes a write overwrite data.
// No recover helps there, and bbolt's own Tx.Check fails in the same ways, so this package
// reads bbolt's format itself. Every error that it returns describes damage.
package boltcheck

import (
	"io"

	bolt "go.etcd.io/bbolt"
)

// quickCheckPages is how many pages CheckForWriting reads, so that start-up does not grow with history.
// A file with more has only its branches read, and they lead to about a hundred times as many pages.
const quickCheckPages = 8192

// Snapshot is the pages that one transaction sees.
type Snapshot struct {
	Tx *bolt.Tx
	// File is the database's file. It is read directly, never through bbolt's memory map.
	File     io.ReaderAt
	PageSize int
	// NestingTable names the one table that may hold other tables.
	NestingTable string
}

// TableHeader is a table's entry in the directory. A small table's only page is part of it.
type TableHeader []byte

// Tables checks the directory, and returns the header of each table in it.
func (s Snapshot) Tables() (tables map[string]TableHeader, err error) {
	err = catchDamage(func() { tables = s.newWalk().directory() })
	return tables, err
}

// CheckTable checks that one table can be scanned. It does not check the order of the keys.
func (s Snapshot) CheckTable(name string, header TableHeader) error {
	return catchDamage(func() { s.newWalk().table(name, header) })
}

// CheckAll reads every page of every table, and checks the order of the keys too.
func (s Snapshot) CheckAll() error {
	return catchDamage(s.newWalk().everyTable)
}

// CheckForWriting looks for the damage that a write would spread. Nothing may commit meanwhile.
func (s Snapshot) CheckForWriting() error {
	w := s.newWalk()
	w.readsLeft.Store(quickCheckPages)
	w.branchesOnly = w.pageCount > quickCheckPages
	return catchDamage(func() {
		w.everyTable()
		w.freelist()
	})
}
