package media

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"image"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// VideoEnd is the last frames of a video.
type VideoEnd struct {
	Frames []image.Image
	FPS    float64
	Audio  *Audio // from the start of the first of the frames to the end of the last; nil if there is none
}

// exactScaling are the flags of ffmpeg's scale filter that interpolate chroma and round correctly.
const exactScaling = "bicubic+accurate_rnd+full_chroma_int"

// VideoEnd decodes up to that many final frames with ffmpeg: at a constant rate, upright, in sRGB and with square
// pixels. The video before them is read for its timestamps, but hardly any of it is decoded and none is kept.
func (r Reader) VideoEnd(ctx context.Context, path string, frames int) (*VideoEnd, error) {
	return withFile(path, func(file span) (*VideoEnd, error) {
		if frames < 1 {
			return nil, fmt.Errorf("%d frames cannot be read", frames)
		}
		end, err := r.readVideoEnd(ctx, videoInput(path, file), frames)
		if errors.Is(err, errNoStream) {
			err = errors.New("it holds no video")
		}
		return end, err
	})
}

// videoInput has ffmpeg read a file with its own timestamps.
func videoInput(path string, file span) []string {
	input := append([]string{"-copyts"}, localInput(path)...)
	// MPEG streams omit some timestamps. AVI has none, and there the order of the frames is more reliable.
	if formatOf(file) != "AVI" {
		input = append(words("-fflags +genpts"), input...)
	}
	return input
}

// firstFrame gives the size of a video's frames as they are shown, and the rate that its file states.
func firstFrame(ctx context.Context, input []string) (size image.Point, stated float64, err error) {
	first, err := listFrames(ctx, slices.Concat(input, words("-map 0:V:0 -vf setpts=0 -frames:v 1")), 1)
	if err != nil {
		return size, 0, err
	}
	size = image.Pt(int(math.Round(float64(first.size.X)*first.pixelAspect)), first.size.Y)
	return size, 1 / first.tick, checkSize(size.X, size.Y)
}

// audioFrom has the audio start at a timestamp, and fills its gaps with silence.
func audioFrom(start float64) []string {
	return words("-af atrim=start=%f,asetpts=PTS-(%[1]f)/TB,aresample=async=1:first_pts=0", start)
}

// rawFrames ends a chain of filters, and gives RGBA. The frames are renumbered as seconds, so that none is repeated or dropped.
func rawFrames(size image.Point) string {
	return fmt.Sprintf("settb=1,setpts=N,fps=1,scale=%d:%d:flags=%s,format=rgba -r 1 -threads 1", size.X, size.Y, exactScaling)
}

// decoderFrames is ffmpeg's own memory, counted in RGBA frames.
const decoderFrames = 10

func (r Reader) readVideoEnd(ctx context.Context, input []string, frames int) (*VideoEnd, error) {
	size, stated, err := firstFrame(ctx, input)
	if err != nil {
		return nil, err
	}
	// List more frames than are wanted: enough to estimate the rate, and to cover frames that come in a burst.
	stored, err := listFrames(ctx, slices.Concat(input, words("-map 0:V:0 -c copy")), 8*frames+120)
	if err != nil {
		return nil, err
	}
	fps, shown := constantRate(stored.times, stated, frames)
	times := stored.times[shown[0]:]
	if err := r.check(4 * size.X * size.Y * (len(times) + decoderFrames)); err != nil {
		return nil, err
	}
	transform, err := videoColors(ctx, input)
	if err != nil {
		return nil, err
	}

	// A seek lands on the previous key frame, but can miss in formats with no index. The fallback decodes the whole
	// file.
	inputs := [][]string{input}
	if seek := times[0] - stored.start - 2; seek > 0 {
		inputs = [][]string{slices.Concat(words("-noaccurate_seek -ss %f", seek), input), input}
	}
	var decoded []image.Image
	for _, from := range inputs {
		decoded, err = lastFrames(ctx, from, times[0]-1, size, len(times))
		if len(decoded) == len(times) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	if len(decoded) == 0 {
		return nil, errors.New("its last frames cannot be decoded")
	}
	for i, frame := range decoded {
		decoded[i] = transform.apply(frame)
	}
	end := &VideoEnd{FPS: fps}
	for _, index := range shown {
		if i := index - (len(stored.times) - len(decoded)); i >= 0 {
			end.Frames = append(end.Frames, decoded[i])
		}
	}

	start := times[len(times)-1] - float64(len(end.Frames)-1)/fps
	seconds := float64(len(end.Frames)) / fps
	audio, err := r.decodeAudio(ctx, time.Duration(seconds*float64(time.Second)), slices.Concat(inputs[0], audioFrom(start)))
	if errors.Is(err, errNoStream) || err == nil && len(audio.Samples) == 0 {
		return end, nil
	}
	if err != nil {
		return nil, err
	}
	length := max(int(math.Round(seconds*float64(audio.Rate))), 1)
	padded := make([]float32, length*audio.Channels) // silent where the audio has ended
	copy(padded, audio.Samples)
	audio.Samples = padded
	end.Audio = audio
	return end, nil
}

// videoColors has ffmpeg put a corner of the first frame in Matroska, whose header has the color tags as code points.
// ffmpeg applies the matrix and the range by itself, but neither the primaries nor the transfer function.
func videoColors(ctx context.Context, input []string) (colorTransform, error) {
	const segment, tracks, track, videoSettings, color = "\x18\x53\x80\x67", "\x16\x54\xae\x6b", "\xae", "\xe0", "\x55\xb0"
	const transfer, primaries = "\x55\xba", "\x55\xbb"
	var data []byte
	args := words("-map 0:V:0 -vf setpts=0,crop=min(iw\\,16):min(ih\\,16) -frames:v 1 -c:v ffv1 -f matroska pipe:1")
	err := readFFmpeg(ctx, slices.Concat(input, args), func(r io.Reader) (err error) {
		data, err = io.ReadAll(r)
		return err
	})
	if err != nil {
		return nil, err
	}
	tags := spanOf(data)
	for _, name := range []string{segment, tracks, track, videoSettings, color} {
		tags = find(ebmlElements(tags), name)
	}
	code := func(name string) uint8 {
		value := boxReader(peek(find(ebmlElements(tags), name), 0, 8))
		return uint8(value.number(8))
	}
	return cicp{code(primaries), code(transfer)}.toSRGB()
}

// frameList is what ffmpeg's framecrc format tells of a stream. Times are in seconds.
type frameList struct {
	tick        float64 // the time base; for decoded frames, the stated duration of one
	size        image.Point
	pixelAspect float64
	start       float64
	times       []float64 // of the last frames, in order
}

func listFrames(ctx context.Context, args []string, keep int) (list frameList, err error) {
	err = readFFmpeg(ctx, append(args, words("-f framecrc pipe:1")...), func(r io.Reader) (err error) {
		list, err = parseFrameList(r, keep)
		return err
	})
	return list, err
}

func parseFrameList(r io.Reader, keep int) (frameList, error) {
	const discarded = 4 // the flag of a frame that an edit list cuts
	list := frameList{pixelAspect: 1, start: math.Inf(1)}
	lines := bufio.NewScanner(r)
	for lines.Scan() {
		line := lines.Text()
		scan := func(format string, values ...any) bool {
			_, err := fmt.Sscanf(line, format, values...)
			return err == nil
		}
		var a, b int64
		switch {
		case scan("0, %d, %d,", &a, &b): // DTS and PTS
			_, flags, _ := strings.Cut(line, "F=0x")
			flags, _, _ = strings.Cut(flags, ",")
			if bits, _ := strconv.ParseUint(flags, 16, 32); bits&discarded != 0 {
				continue
			}
			if b == math.MinInt64 { // AVI has no PTS
				b = a
			}
			at := float64(b) * list.tick
			place, _ := slices.BinarySearch(list.times, at)
			list.times = slices.Insert(list.times, place, at)
			list.times = list.times[max(len(list.times)-keep, 0):]
			list.start = min(list.start, at)
		case scan("#tb 0: %d/%d", &a, &b) && a > 0 && b > 0:
			list.tick = float64(a) / float64(b)
		case scan("#sar 0: %d/%d", &a, &b) && a > 0 && b > 0:
			list.pixelAspect = float64(a) / float64(b)
		case scan("#dimensions 0: %dx%d", &a, &b):
			list.size = image.Pt(int(a), int(b))
		}
	}
	if len(list.times) == 0 || list.tick == 0 {
		return list, errNoStream
	}
	return list, lines.Err()
}

// lastFrames decodes from a time to the end.
func lastFrames(ctx context.Context, input []string, from float64, size image.Point, keep int) (frames []image.Image, err error) {
	args := words("-map 0:V:0 -vf trim=start=%f,%s -f rawvideo pipe:1", from, rawFrames(size))
	err = readFFmpeg(ctx, slices.Concat(input, args), func(r io.Reader) error {
		frame := image.NewNRGBA(image.Rectangle{Max: size})
		for {
			_, err := io.ReadFull(r, frame.Pix)
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err != nil {
				return err
			}
			frames = append(frames, frame)
			if len(frames) > keep { // reuse the oldest frame's memory
				frame = frames[0].(*image.NRGBA)
				frames = slices.Delete(frames, 0, 1)
			} else {
				frame = image.NewNRGBA(frame.Rect)
			}
		}
	})
	return frames, err
}
