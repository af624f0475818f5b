package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/gofrs/flock"
)

// What a job's folder has only until the job ends.
const (
	DraftFolder    = "draft"          // the results, while they are written
	CheckpointFile = "checkpoint.zip" // what was finished when the server was stopped
	startsFile     = "starts"         // has a byte for each start that no orderly stop has followed
)

var runFiles = []string{requestFile, DraftFolder, CheckpointFile, startsFile}

// claimQueue locks the first queue that no server holds, and moves the jobs of all other such queues into it.
func (s *Store) claimQueue() error {
	parent := filepath.Join(s.Folder, ".queue")
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	for n := 0; s.queueLock == nil; n++ {
		s.queue = filepath.Join(parent, strconv.Itoa(n))
		lock := flock.New(s.queue + ".lock")
		locked, err := lock.TryLock()
		if err != nil {
			return err
		}
		if locked {
			s.queueLock = lock
		}
	}
	others, _ := os.ReadDir(parent) // those that are missed wait for the next start
	for _, other := range others {
		if path := filepath.Join(parent, other.Name()); other.IsDir() && path != s.queue {
			s.adopt(path)
		}
	}
	return nil
}

func (s *Store) adopt(queue string) {
	lock := flock.New(queue + ".lock")
	locked, _ := lock.TryLock()
	if !locked {
		return
	}
	defer func() { _ = lock.Close() }() // it holds no data
	ids, _ := jobsIn(queue)
	for _, id := range ids {
		if err := s.moveToQueue(filepath.Join(queue, id), id); err != nil {
			s.log(fmt.Sprintf("%s is not resumed: %v", id, err))
		}
	}
}

func (s *Store) moveToQueue(folder, id string) error {
	if err := os.MkdirAll(s.queue, 0o700); err != nil {
		return err
	}
	return os.Rename(folder, s.QueuedAt(id))
}

// QueuedAt is where an accepted job is until it ends.
func (s *Store) QueuedAt(id string) string { return filepath.Join(s.queue, id) }

// Accept moves a job's folder, with its inputs, into the queue. From then on the job outlasts the server.
func (s *Store) Accept(folder string, r Request) error {
	r.Version = requestVersion
	if err := writeJSON(filepath.Join(folder, requestFile), r); err != nil {
		return err
	}
	return s.moveToQueue(folder, r.ID)
}

// Withdraw keeps any later server from running the job in a folder. Its other files may still be in use.
func Withdraw(folder string) {
	_ = os.Remove(filepath.Join(folder, requestFile)) // a job that was never stored has none
}

// Resume returns the accepted jobs that earlier servers have not ended. It completes an interrupted Commit or
// removal, so call it before Records. A job that it cannot read is logged, and left as it is.
func (s *Store) Resume() (requests []Request) {
	ids, _ := jobsIn(s.queue) // the folder comes with the first job
	for _, id := range ids {
		folder := s.QueuedAt(id)
		_, noRecord := os.Stat(filepath.Join(folder, recordFile))
		r, err := readFile(filepath.Join(folder, requestFile), parseRequest)
		switch {
		case noRecord == nil:
			err = s.publish(folder, id)
		case errors.Is(err, os.ErrNotExist):
			err = os.RemoveAll(folder)
		case err == nil:
			r.ID = id
			requests = append(requests, r)
		}
		if err != nil {
			s.log(fmt.Sprintf("%s is not resumed: %v", id, err))
		}
	}
	return requests
}

// CountStart notes that the job in a folder starts, and returns how many servers have died while they ran it.
func CountStart(folder string) (deaths int, err error) {
	file, err := os.OpenFile(filepath.Join(folder, startsFile), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	info, err := file.Stat()
	if err == nil {
		deaths = int(info.Size())
		_, err = file.Write([]byte{'.'})
	}
	return deaths, errors.Join(err, file.Close())
}

// CountStop notes that the job in a folder was stopped in order.
func CountStop(folder string) {
	_ = os.Remove(filepath.Join(folder, startsFile)) // at worst the stop counts as a death
}
