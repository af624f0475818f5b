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

var errTooLarge = refuse(http.StatusRequestEntityTooLarge, "the body is over %d MiB; send smaller images, or upload them to /api/v1/files", maxBodyBytes>>20)

// body is a request's complete body. While it arrives it holds no lock, so a slow upload delays no other request.
type body struct {
	start bytes.Buffer
	rest  *os.File // nil for a small one
}

// receive reads the whole body. Only then does net/http notice a client that hangs up.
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
	return nil, explainBody(err, errTooLarge)
}

// explainBody tells the client's faults from the disk's.
func explainBody(err, tooLarge error) error {
	_, isTooLarge := errors.AsType[*http.MaxBytesError](err)
	_, isRefusal := errors.AsType[*refusal](err)
	_, isDiskError := errors.AsType[*fs.PathError](err)
	switch {
	case isTooLarge:
		return tooLarge
	case isRefusal, isDiskError:
		return err
	}
	return refuse(http.StatusRequestTimeout, "the body did not arrive whole; send it again")
}

func (s *server) receiveRest(b *body, from io.Reader) error {
	if err := s.checkRoom(maxBodyBytes); err != nil {
		return err
	}
	var err error
	b.rest, err = os.CreateTemp(s.store.WorkFolder(), "body")
	if err != nil {
		return err
	}
	_, err = io.Copy(struct{ io.Writer }{b.rest}, from) // File.ReadFrom would wrap the client's errors as disk errors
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
		_ = os.Remove(b.rest.Name()) // what is left is removed when the server ends
	}
}
