package main

import (
	"bytes"
	endian "encoding/binary"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/katacron/katacron/proto"
)

// eventBytes is about the size of one observation's event.
const eventBytes = 600

func (b *bench) bareBolt(buckets ...string) *bolt.DB {
	db := must(bolt.Open(filepath.Join(b.tempDir(), "bare.db"), 0o600, nil))
	b.cleanup(func() { _ = db.Close() })
	for _, name := range buckets {
		check(db.Update(func(tx *bolt.Tx) error { _, err := tx.CreateBucket([]byte(name)); return err }))
	}
	return db
}

func appendEvent(tx *bolt.Tx, event []byte) (key []byte, err error) {
	log := tx.Bucket([]byte("log"))
	n, err := log.NextSequence()
	key = endian.BigEndian.AppendUint64(nil, n)
	return key, errors.Join(err, log.Put(key, event))
}

// oneKeyCommits returns a round of n fsynced commits that each add one key.
func (b *bench) oneKeyCommits(n int) func() float64 {
	db, event := b.bareBolt("log"), make([]byte, eventBytes)
	return func() float64 {
		return rate(1, n, func(int) error {
			return db.Update(func(tx *bolt.Tx) error { _, err := appendEvent(tx, event); return err })
		})
	}
}

// indexedCommits returns the rate at which n events go into a new file, a thousand
// to a commit, each with an index by its ULID, by its run, and by its job of a hundred.
func (b *bench) indexedCommits(n int) float64 {
	const perCommit = 1000
	db, event := b.bareBolt("log", "uids", "runs", "jobs"), make([]byte, eventBytes)
	return perCommit * rate(1, n/perCommit, func(int) error {
		return db.Update(func(tx *bolt.Tx) (err error) {
			for i := 0; i < perCommit && err == nil; i++ {
				var seq []byte
				uid, run := proto.NewUID(time.Now()), proto.NewUID(time.Now())
				seq, err = appendEvent(tx, event)
				err = errors.Join(err,
					tx.Bucket([]byte("uids")).Put(uid[:], seq),
					tx.Bucket([]byte("runs")).Put(run[:], seq),
					tx.Bucket([]byte("jobs")).Put(slices.Concat([]byte{byte(i % 100)}, run[:]), seq))
			}
			return err
		})
	})
}

// emptyRequests returns a round of n requests to a handler, in this process, that does nothing.
func (b *bench) emptyRequests(clients, n int) func() float64 {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
	}))
	b.cleanup(server.Close)
	sender, body := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}}, make([]byte, 300)
	return func() float64 {
		return rate(clients, n, func(int) error {
			res, err := sender.Post(server.URL, "application/json", bytes.NewReader(body))
			if err != nil {
				return err
			}
			return res.Body.Close()
		})
	}
}
