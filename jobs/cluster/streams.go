package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/reel/reel/jobs"
)

// Error codes of nats-server for which the client has no names.
const (
	codeAccountFull         jetstream.ErrorCode = 10002
	codeNoResources         jetstream.ErrorCode = 10023
	codeNoPeers             jetstream.ErrorCode = 10005 // a cluster has no server with room
	codeTooManyStreams      jetstream.ErrorCode = 10027
	codeStorageExceeded     jetstream.ErrorCode = 10047
	codeStoreFailed         jetstream.ErrorCode = 10077 // as when a stream that discards new messages is at its limit
	codeMaxBytesRequired    jetstream.ErrorCode = 10113
	codeStreamLimitExceeded jetstream.ErrorCode = 10122
)

func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, refusal.ErrorCode)
}

// isOverLimit reports whether the account or the server has no room for a new stream.
func isOverLimit(err error) bool {
	return hasCode(err, codeAccountFull, codeNoResources, codeNoPeers, codeTooManyStreams, codeStorageExceeded, codeStreamLimitExceeded)
}

var errFull = errors.New("the object store is at its limit")

// isFull reports whether a message or an object was refused for lack of room.
func isFull(err error) bool {
	return errors.Is(err, errFull) || hasCode(err, codeStoreFailed, codeAccountFull, codeNoResources)
}

func (c *connection) noticeFull(err error) {
	c.notice(fmt.Sprintf("NATS is full (%v); waiting for batches to collect their results, or for a higher max_bytes on the streams %s, %s and %s",
		err, jobStream, resultStream, objectStream))
}

// Where an account requires max_bytes, each stream reserves a fraction of the account's storage, and leaves the rest
// to its other users.
const (
	jobsDivisor, resultsDivisor, objectsDivisor = 16, 16, 2

	assumedStorage = 64 << 30 // of an account without a limit
	minStreamBytes = 16 << 10
)

func (s *session) ensureStreams(ctx context.Context) (err error) {
	s.jobs, err = s.ensureMessageStream(ctx, jobStream, jobSubjects, jetstream.WorkQueuePolicy, jobsDivisor)
	if err != nil {
		return err
	}
	s.results, err = s.ensureMessageStream(ctx, resultStream, resultSubjects, jetstream.LimitsPolicy, resultsDivisor)
	if err != nil {
		return err
	}
	s.objectStream, err = s.ensureStream(ctx, objectStream, objectsDivisor, func(maxBytes int64) error {
		_, err := s.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: bucket, TTL: objectLife, MaxBytes: maxBytes})
		return err
	})
	if err != nil {
		return err
	}
	s.objects, err = s.ObjectStore(ctx, bucket)
	return err
}

func (s *session) ensureMessageStream(ctx context.Context, name, subjects string, retention jetstream.RetentionPolicy, divisor int64) (jetstream.Stream, error) {
	return s.ensureStream(ctx, name, divisor, func(maxBytes int64) error {
		_, err := s.CreateStream(ctx, jetstream.StreamConfig{
			Name: name, Subjects: []string{subjects + ">"}, Retention: retention,
			MaxAge: messageLife, MaxBytes: maxBytes, Discard: jetstream.DiscardNew,
		})
		return err
	})
}

// ensureStream creates a missing stream without a size if the account allows that. Otherwise it halves the size until
// the server takes it, since older servers do not report what other streams have reserved.
func (s *session) ensureStream(ctx context.Context, name string, divisor int64, create func(maxBytes int64) error) (jetstream.Stream, error) {
	stream, err := s.Stream(ctx, name)
	var maxBytes int64
	for errors.Is(err, jetstream.ErrStreamNotFound) {
		refusal := create(maxBytes)
		stream, err = s.Stream(ctx, name) // another process may have created it meanwhile
		switch {
		case err == nil:
		case maxBytes == 0 && hasCode(refusal, codeMaxBytesRequired):
			maxBytes = firstSize(s.limits(ctx), divisor)
		case maxBytes/2 >= minStreamBytes && isOverLimit(refusal):
			maxBytes /= 2
		default:
			return nil, cmp.Or(refusal, err)
		}
	}
	return stream, err
}

func firstSize(limits jetstream.AccountLimits, divisor int64) int64 {
	size := assumedStorage / divisor
	if limits.MaxStore > 0 {
		size = limits.MaxStore / divisor
	}
	if limits.StoreMaxStreamBytes > 0 {
		size = min(size, limits.StoreMaxStreamBytes)
	}
	return max(size, 1)
}

// limits are those for streams of one replica. They are zero if this user may not ask for them.
func (s *session) limits(ctx context.Context) jetstream.AccountLimits {
	account, err := s.AccountInfo(ctx)
	if err != nil {
		return jetstream.AccountLimits{}
	}
	if tier, ok := account.Tiers["R1"]; ok {
		return tier.Limits
	}
	return account.Limits
}

func (s *session) ensureConsumer(ctx context.Context, model string, modelInfo modelInfo) (err error) {
	s.consumer, err = s.jobs.Consumer(ctx, model)
	if err == nil && s.consumer.CachedInfo().Config.Description == "" { // as the first release made it
		config := s.consumer.CachedInfo().Config
		config.Description = modelInfo.String()
		_, _ = s.jobs.CreateOrUpdateConsumer(ctx, config) // it works without one too
	}
	if !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return err
	}
	// MaxDeliver would drop a job without telling its submitter, so workers count the tries.
	config := jetstream.ConsumerConfig{
		Durable: model, Description: modelInfo.String(), FilterSubject: jobSubjects + model + ".>", AckPolicy: jetstream.AckExplicitPolicy,
		AckWait: lease, MaxWaiting: maxWorkers, MaxAckPending: 2 * maxWorkers, InactiveThreshold: objectLife,
	}
	limit := s.limits(ctx).MaxAckPending
	if limit > 0 {
		config.MaxAckPending = min(config.MaxAckPending, limit)
	}
	s.consumer, err = s.jobs.CreateOrUpdateConsumer(ctx, config)
	return err
}

// withOverhead is the most that an object takes in its stream, with the headers of its chunks and its description.
func withOverhead(bytes int64) int64 { return bytes + bytes/512 + 1024 }

// objectLimit is the store's size in bytes as it is now, or 0 if it has none.
func (c *connection) objectLimit(ctx context.Context) (limit int64, err error) {
	err = c.do(ctx, func(ctx context.Context, s *session) error {
		stream, err := s.Stream(ctx, objectStream)
		if err == nil {
			limit = max(stream.CachedInfo().Config.MaxBytes, 0)
		}
		return err
	})
	return limit, err
}

// checkRoom fails early for an object that the store would refuse partway through the upload.
func (s *session) checkRoom(ctx context.Context, bytes int64) error {
	if s.objectStream.CachedInfo().Config.MaxBytes <= 0 {
		return nil
	}
	stream, err := s.Stream(ctx, objectStream)
	if err != nil {
		return err
	}
	info := stream.CachedInfo()
	if info.Config.MaxBytes > 0 && int64(info.State.Bytes)+withOverhead(bytes) > info.Config.MaxBytes {
		return errFull
	}
	return nil
}

// checkResultFits refuses a result that could wait for room forever, since inputs may hold half of the store.
func (c *connection) checkResultFits(ctx context.Context, bytes, inputBytes int64) error {
	limit, err := c.objectLimit(ctx)
	if err != nil || limit == 0 {
		return err
	}
	room := limit - withOverhead(max(limit/2, inputBytes))
	if withOverhead(bytes) > room {
		return errOverLimit("its result has", bytes, max(room, 0))
	}
	return nil
}

func errOverLimit(what string, bytes, room int64) error {
	return jobs.Refusef("%s %d bytes, and NATS has room for %d; raise max_bytes of the stream %s", what, bytes, room, objectStream)
}
