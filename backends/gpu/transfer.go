package gpu

import (
	"context"
	"sort"

	"golang.org/x/sync/errgroup"

	"github.com/reel/reel/shaders"
)

// piece is data that belongs at an offset.
type piece struct {
	offset int
	data   []byte
}

func (p piece) end() int { return p.offset + len(p.data) }

// upload writes pieces, which are in order, and anything at all into the gaps between them. Many small weights
// thus share one transfer, and several threads read the mapped files at once.
func upload(ctx context.Context, driver Driver, base shaders.Address, pieces []piece) error {
	if len(pieces) == 0 {
		return nil
	}
	return inChunks(ctx, driver, pieces[0].offset, pieces[len(pieces)-1].end(), func(start, size int) error {
		return driver.Upload(base+shaders.Address(start), size, func(staging []byte) {
			first := sort.Search(len(pieces), func(i int) bool { return pieces[i].end() > start })
			for _, p := range pieces[first:] {
				if p.offset >= start+size {
					break
				}
				copy(staging[max(0, p.offset-start):], p.data[max(0, start-p.offset):])
			}
		})
	})
}

func download(driver Driver, from shaders.Address, data []byte) error {
	return inChunks(context.Background(), driver, 0, len(data), func(start, size int) error {
		return driver.Download(from+shaders.Address(start), size, func(staging []byte) { copy(data[start:], staging) })
	})
}

func inChunks(ctx context.Context, driver Driver, start, end int, transfer func(start, size int) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(driver.Traits().Transfers)
	for at := start; at < end && running.Err() == nil; at += StagingBytes {
		group.Go(func() error { return transfer(at, min(StagingBytes, end-at)) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}
