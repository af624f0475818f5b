package media

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
)

// writeAVI writes AVI 1.0 with a JPEG for each frame, followed by that frame's part of the audio as 16-bit PCM.
func writeAVI(ctx context.Context, file *os.File, video Video) error {
	const keyFrame = 0x10
	var index, pcm []byte
	length := 4  // bytes of the movi list, with its name
	largest := 0 // bytes of the largest chunk
	add := func(name string, data []byte) error {
		index = append(index, pack([]byte(name), uint32(keyFrame), uint32(length), uint32(len(data)))...)
		n, err := file.Write(riffChunk(name, data))
		length += n
		largest = max(largest, n)
		if int64(length) > maxRawBytes {
			return errors.New("an AVI cannot pass 4 GB; name an .mp4")
		}
		return err
	}
	if video.Audio != nil {
		pcm = pack(video.Audio.pcm16())
	}
	if _, err := file.Seek(int64(len(aviHeader(video, 0, 0, 0))), io.SeekStart); err != nil {
		return err
	}
	written := 0 // bytes of pcm
	for i := 1; i <= video.Frames; i++ {
		frame, err := nextEncoded(video, video.encoding.encodeJPEG)
		if err != nil {
			return err
		}
		err = errors.Join(ctx.Err(), add("00dc", frame))
		end := len(pcm)
		if video.Audio != nil && i < video.Frames {
			end = min(end, int(float64(i)/video.FPS*float64(video.Audio.Rate))*2*video.Audio.Channels)
		}
		if err == nil && end > written {
			err = add("01wb", pcm[written:end])
			written = end
		}
		if err != nil {
			return err
		}
	}
	n, err := file.Write(riffChunk("idx1", index))
	if err == nil {
		_, err = file.WriteAt(aviHeader(video, length, n, largest), 0)
	}
	return err
}

// aviHeader is all that comes before the first frame. Its structures are AVIMAINHEADER, AVISTREAMHEADER and BITMAPINFOHEADER.
func aviHeader(video Video, moviLength, indexLength, largest int) []byte {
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
	ticks, frameTicks := timeBase(video.FPS)
	width, height := video.Size.X, video.Size.Y
	streams := [][]byte{stream("vidsMJPG", frameTicks, ticks, video.Frames, 0, height<<16|width,
		numbers(40, width, height, 24<<16|1), []byte("MJPG"), numbers(3*width*height, 0, 0, 0, 0))}
	if s := video.Audio; s != nil {
		streams = append(streams, stream("auds\x00\x00\x00\x00", 1, s.Rate, len(s.Samples)/s.Channels, 2*s.Channels, 0, s.waveFormat()))
	}
	const indexedAndInterleaved = 0x110
	main := numbers(int(1e6/video.FPS+0.5), 0, 0, indexedAndInterleaved, video.Frames, 0, len(streams), largest, width, height, 0, 0, 0, 0)
	lists := slices.Concat(riffChunk("LIST", []byte("hdrl"), riffChunk("avih", main), slices.Concat(streams...)), riffInfo(video.Parameters))
	return slices.Concat([]byte("RIFF"), numbers(4+len(lists)+8+moviLength+indexLength), []byte("AVI "), lists,
		[]byte("LIST"), numbers(moviLength), []byte("movi"))
}
