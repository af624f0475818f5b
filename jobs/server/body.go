package server

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
)

const (
	maxBodyBytes   = 32 << 20
	smallBodyBytes = 64 << 10 // a larger one goes to disk while it arrives
	maxBodies      = 16       // whole ones in memory at once
)

var errTooLarge = refuse(http.StatusRequestEntityTooLarge, "the body is over %d MiB; send smaller pictures", maxBodyBytes>>20)

// body is a request's body that has arrived. Until then it holds nothing for which other requests wait.
type body struct {
	start bytes.Buffer
	rest  *os.File // nil for a small one
}

// receive reads to the end of the body, or net/http does not watch for the client hanging up.
func (s *server) receive(r *http.Request) (*body, error) {
	if r.ContentLength > maxBodyBytes {
		return nil, errTooLarge
	}
	b := &body{}
	_, err := io.Copy(&b.start, io.LimitReader(r.Body, smallBodyBytes))
	if err == nil && b.start.Len() == smallBodyBytes {
		err = s.receiveRest(b, r.Body)
	}
	if err == nil {
		return b, nil
	}
	b.close()
	_, isTooLarge := errors.AsType[*http.MaxBytesError](err)
	_, isRefusal := errors.AsType[*refusal](err)
	_, isDisks := errors.AsType[*fs.PathError](err)
	switch {
	case isTooLarge:
		return nil, errTooLarge
	case isRefusal, isDisks:
		return nil, err
	}
	return nil, refuse(http.StatusRequestTimeout, "the body did not arrive whole; send it again")
}

func (s *server) receiveRest(b *body, from io.Reader) error {
	if err := s.store.checkRoom(maxBodyBytes); err != nil {
		return err
	}
	var err error
	if b.rest, err = os.CreateTemp(s.store.workFolder(), "body"); err != nil {
		return err
	}
	_, err = io.Copy(struct{ io.Writer }{b.rest}, from) // the file's own ReadFrom would call the client's errors its own
	return err
}

func (b *body) params(contentType string) (params, error) {
	if b.rest != nil {
		if _, err := b.start.ReadFrom(io.NewSectionReader(b.rest, 0, maxBodyBytes)); err != nil {
			return nil, err
		}
	}
	return parseParams(contentType, b.start.Bytes())
}

func (b *body) close() {
	if b.rest != nil {
		_ = b.rest.Close()
		_ = os.Remove(b.rest.Name()) // or it goes when the server ends
	}
}
