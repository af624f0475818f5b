package media

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
)

// writeAVI writes AVI 1.0 with a JPEG for each frame, followed by that frame's share of the sound as 16-bit PCM.
func writeAVI(ctx context.Context, file *os.File, clip Video) error {
	const keyFrame = 0x10
	var index, pcm []byte
	length, largest := 4, 0 // of the movi list, with its name; of a chunk
	add := func(name string, data []byte) error {
		index = append(index, pack([]byte(name), uint32(keyFrame), uint32(length), uint32(len(data)))...)
		n, err := file.Write(riffChunk(name, data))
		if length, largest = length+n, max(largest, n); int64(length) > maxRawBytes {
			return errors.New("an AVI cannot pass 4 GB; name an .mp4")
		}
		return err
	}
	if clip.Audio != nil {
		pcm = pack(clip.Audio.pcm16())
	}
	if _, err := file.Seek(int64(len(aviHeader(clip, 0, 0, 0))), io.SeekStart); err != nil {
		return err
	}
	for i, written := 1, 0; i <= clip.Frames; i++ {
		frame, err := nextEncoded(clip, encodeJPEG)
		if err != nil {
			return err
		}
		err = errors.Join(ctx.Err(), add("00dc", frame))
		end := len(pcm)
		if clip.Audio != nil && i < clip.Frames {
			end = min(end, int(float64(i)/clip.FPS*float64(clip.Audio.Rate))*2*clip.Audio.Channels)
		}
		if err == nil && end > written {
			err, written = add("01wb", pcm[written:end]), end
		}
		if err != nil {
			return err
		}
	}
	n, err := file.Write(riffChunk("idx1", index))
	if err == nil {
		_, err = file.WriteAt(aviHeader(clip, length, n, largest), 0)
	}
	return err
}

// aviHeader is all that comes before the first frame. Its structures are AVIMAINHEADER, AVISTREAMHEADER and BITMAPINFOHEADER.
func aviHeader(clip Video, moviLength, indexLength, largest int) []byte {
	numbers := func(values ...int) (data []byte) {
		for _, v := range values {
			data = le.AppendUint32(data, uint32(v))
		}
		return data
	}
	stream := func(kind string, scale, rate, length, sampleBytes, corner int, format ...[]byte) []byte {
		return riffChunk("LIST", []byte("strl"),
			riffChunk("strh", []byte(kind), numbers(0, 0, 0, scale, rate, 0, length, largest, -1, sampleBytes, 0, corner)),
			riffChunk("strf", format...))
	}
	ticks, frameTicks := timeBase(clip.FPS)
	width, height := clip.Size.X, clip.Size.Y
	streams := [][]byte{stream("vidsMJPG", frameTicks, ticks, clip.Frames, 0, height<<16|width,
		numbers(40, width, height, 24<<16|1), []byte("MJPG"), numbers(3*width*height, 0, 0, 0, 0))}
	if s := clip.Audio; s != nil {
		streams = append(streams, stream("auds\x00\x00\x00\x00", 1, s.Rate, len(s.Samples)/s.Channels, 2*s.Channels, 0, s.waveFormat()))
	}
	const indexedAndInterleaved = 0x110
	main := numbers(int(1e6/clip.FPS+0.5), 0, 0, indexedAndInterleaved, clip.Frames, 0, len(streams), largest, width, height, 0, 0, 0, 0)
	lists := slices.Concat(riffChunk("LIST", []byte("hdrl"), riffChunk("avih", main), slices.Concat(streams...)), riffInfo(clip.Parameters))
	return slices.Concat([]byte("RIFF"), numbers(4+len(lists)+8+moviLength+indexLength), []byte("AVI "), lists,
		[]byte("LIST"), numbers(moviLength), []byte("movi"))
}
