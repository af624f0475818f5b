package media

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"image"
	"math"
	"os"

	mp4flac "github.com/bluenviron/mediacommon/v2/pkg/codecs/flac"
	"github.com/bluenviron/mediacommon/v2/pkg/formats/mp4/codecs"
	"github.com/bluenviron/mediacommon/v2/pkg/formats/pmp4"
	"github.com/mewkiz/flac"
	"github.com/mewkiz/flac/frame"
	"github.com/mewkiz/flac/meta"
)

// maxRawBytes leaves room for the audio under the 32-bit offsets of the MP4 writer.
const maxRawBytes = 4_000_000_000

// timeBase returns a frame rate as ticks per second and ticks per frame. NTSC rates such as 23.976 mean 24000/1001.
func timeBase(fps float64) (second, frame int) {
	if ntsc := math.Round(fps*1.001) * 1000; math.Abs(ntsc/1001-fps) < 0.0005 {
		return int(ntsc), 1001
	}
	return int(math.Round(fps * 1000)), 1000
}

// writeRawMP4 needs no codec: it stores the frames as uncompressed H.264, and the audio as FLAC.
func writeRawMP4(ctx context.Context, file *os.File, video Video) error {
	size := video.Size
	ticks, frameTicks := timeBase(video.FPS)
	videoTrack := &pmp4.Track{ID: 1, TimeScale: uint32(ticks), Codec: &codecs.H264{SPS: spsNAL(size), PPS: ppsNAL()}}
	next := convertAhead(ctx, video, func(frame image.Image, number int) []byte { return rawFrame(toYUV(frame), size, number) })
	for range video.Frames {
		videoTrack.Samples = append(videoTrack.Samples, &pmp4.Sample{
			Duration: uint32(frameTicks), PayloadSize: uint32(rawFrameBytes(size.X, size.Y)), GetPayload: next,
		})
	}
	movie := pmp4.Presentation{Tracks: []*pmp4.Track{videoTrack}}
	if video.Audio != nil {
		audio, err := flacTrack(video.Audio)
		if err != nil {
			return err
		}
		movie.Tracks = append(movie.Tracks, audio)
	}
	w := bufio.NewWriterSize(file, 1<<20)
	if err := cmp.Or(movie.Marshal(w), w.Flush()); err != nil {
		return err
	}
	return appendMP4Comment(file, video.Parameters)
}

// appendMP4Comment puts a movie box with the comment at the end, and makes the first one free space. A longer box in
// its place could move the samples that it points at.
func appendMP4Comment(file *os.File, comment string) error {
	if comment == "" {
		return nil
	}
	first := find(mp4Boxes(writtenTo(file)), "moov")
	if _, err := file.Write(mp4Box("moov", peek(first, 0, first.Size()), mp4UserData(comment))); err != nil {
		return err
	}
	return overwrite(file, first, -4, "free")
}

func flacTrack(audio *Audio) (*pmp4.Track, error) {
	const blockSize, bits = 4096, 16
	pcm := audio.pcm16()
	channels, rate := audio.Channels, uint32(audio.Rate)
	length := len(pcm) / channels
	var stream bytes.Buffer
	encoder, err := flac.NewEncoder(&stream, &meta.StreamInfo{
		BlockSizeMin: blockSize, BlockSizeMax: blockSize, SampleRate: rate, NChannels: uint8(channels), BitsPerSample: bits,
	})
	if err != nil {
		return nil, err
	}
	encoder.EnablePredictionAnalysis(false) // the frames would wait five times as long, and they are most of the file
	track := &pmp4.Track{ID: 2, TimeScale: rate, Codec: &codecs.FLAC{StreamInfo: &mp4flac.StreamInfo{
		MinBlockSize: blockSize, MaxBlockSize: blockSize, SampleRate: rate,
		ChannelCount: uint8(channels), BitDepth: bits, TotalSamples: uint64(length),
	}}}
	for start := 0; start < length; start += blockSize {
		n := min(blockSize, length-start)
		block := &frame.Frame{Header: frame.Header{
			HasFixedBlockSize: true, BlockSize: uint16(n), SampleRate: rate, Channels: frame.Channels(channels - 1), BitsPerSample: bits,
		}}
		for channel := range channels {
			samples := make([]int32, n)
			for i := range samples {
				samples[i] = int32(pcm[(start+i)*channels+channel])
			}
			block.Subframes = append(block.Subframes,
				&frame.Subframe{SubHeader: frame.SubHeader{Pred: frame.PredVerbatim}, Samples: samples, NSamples: n})
		}
		stream.Reset()
		if err := encoder.WriteFrame(block); err != nil {
			return nil, err
		}
		payload := bytes.Clone(stream.Bytes())
		track.Samples = append(track.Samples, &pmp4.Sample{
			Duration: uint32(n), PayloadSize: uint32(len(payload)), GetPayload: func() ([]byte, error) { return payload, nil },
		})
	}
	return track, nil
}
