package cluster

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// chunkBytes is four times the NATS client's default, since get asks for one chunk at a time.
const chunkBytes = 512 << 10

// withTransferTimeout allows for a link of 0.1 MB/s. Without a deadline, the NATS client gives an object five seconds.
func withTransferTimeout(ctx context.Context, bytes int64) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, time.Minute+time.Duration(bytes/100_000)*time.Second)
}

func (c *connection) put(ctx context.Context, object, path string) (info *jetstream.ObjectInfo, err error) {
	err = c.do(ctx, func(ctx context.Context, s *session) error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }() // it was only read
		stat, err := file.Stat()
		if err != nil {
			return err
		}
		if err := s.checkRoom(ctx, stat.Size()); err != nil {
			return err
		}
		ctx, cancel := withTransferTimeout(ctx, stat.Size())
		defer cancel()
		options := &jetstream.ObjectMetaOptions{ChunkSize: uint32(min(chunkBytes, c.client.MaxPayload()/2))}
		info, err = s.objects.Put(ctx, jetstream.ObjectMeta{Name: object, Opts: options}, file)
		return err
	})
	return info, err
}

// get writes an object to a file, and checks its hash.
func (c *connection) get(ctx context.Context, object, path string) error {
	return c.do(ctx, func(ctx context.Context, s *session) error {
		info, err := s.objects.GetInfo(ctx, object)
		if err != nil {
			return err
		}
		ctx, cancel := withTransferTimeout(ctx, int64(info.Size))
		defer cancel()
		file, err := os.Create(path)
		if err != nil {
			return err
		}
		return errors.Join(s.copyChunks(ctx, file, info), file.Sync(), file.Close())
	})
}

// copyChunks reads an object without a consumer, unlike the NATS client's Get. Accounts limit their consumers, and
// nats-server 2.9 moves one past its messages whenever another object is deleted.
func (s *session) copyChunks(ctx context.Context, to io.Writer, info *jetstream.ObjectInfo) error {
	hash := sha256.New()
	next := uint64(1)
	for range info.Chunks {
		chunk, err := s.objectStream.GetMsg(ctx, next, jetstream.WithGetMsgSubject(chunkSubjects+info.NUID))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			break
		}
		if err != nil {
			return err
		}
		if _, err := io.MultiWriter(to, hash).Write(chunk.Data); err != nil {
			return err
		}
		next = chunk.Sequence + 1
	}
	if jetstream.GetObjectDigestValue(hash) != info.Digest {
		return jetstream.ErrDigestMismatch
	}
	return nil
}

// drop deletes objects, and leaves any that it cannot to expire. It avoids the NATS client's Delete, whose marker
// message fails in a full store and fills a small one.
func (c *connection) drop(ctx context.Context, objects iter.Seq[string]) {
	for object := range objects {
		var info *jetstream.ObjectInfo
		err := c.do(ctx, func(ctx context.Context, s *session) (err error) {
			info, err = s.objects.GetInfo(ctx, object)
			return err
		})
		if err == nil {
			err = c.purge(ctx, metaSubjects+base64.URLEncoding.EncodeToString([]byte(object)))
		}
		if err == nil {
			_ = c.purge(ctx, chunkSubjects+info.NUID)
		}
	}
}

// purge empties a subject of the object store.
func (c *connection) purge(ctx context.Context, subject string) error {
	if strings.HasPrefix(c.client.ConnectedServerVersion(), "2.9.") { // there, purged bytes still count against the account
		return c.remove(ctx, objectStream, subject, math.MaxUint64)
	}
	return c.do(ctx, func(ctx context.Context, s *session) error {
		return s.objectStream.Purge(ctx, jetstream.WithPurgeSubject(subject))
	})
}

func hasHash(info *jetstream.ObjectInfo, sum string) bool {
	raw, _ := jetstream.DecodeObjectDigest(info.Digest)
	return fmt.Sprintf("%x", raw) == sum
}

// objectsUnder lists the objects whose names start with a prefix.
func (c *connection) objectsUnder(ctx context.Context, prefix string) (map[string]*jetstream.ObjectInfo, error) {
	objects := map[string]*jetstream.ObjectInfo{}
	subjects, err := c.subjects(ctx, objectStream, metaSubjects+">") // List would take one of the account's consumers
	if err != nil {
		return nil, err
	}
	for subject := range subjects {
		name, _ := base64.URLEncoding.DecodeString(strings.TrimPrefix(subject, metaSubjects))
		if !strings.HasPrefix(string(name), prefix) {
			continue
		}
		err := c.do(ctx, func(ctx context.Context, s *session) error {
			info, err := s.objects.GetInfo(ctx, string(name))
			if err == nil {
				objects[info.Name] = info
			}
			return err
		})
		if err != nil && !errors.Is(err, jetstream.ErrObjectNotFound) {
			return nil, err
		}
	}
	return objects, nil
}
