package media

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/jpeg"
	"image/png"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reel/reel/internal/atomicfile"
)

func (e Encoding) encodeJPEG(w io.Writer, m image.Image) error {
	return jpeg.Encode(w, m, &jpeg.Options{Quality: cmp.Or(e.Quality, 95)})
}

// encodePNG keeps the image's own depth, unless another is asked for.
func (e Encoding) encodePNG(w io.Writer, m image.Image) error {
	switch {
	case e.BitDepth == 8 && hasAlpha(m):
		m = asNRGBA(m)
	case e.BitDepth == 8:
		m = asRGBA(m)
	case e.BitDepth == 16 && m.ColorModel() != color.NRGBA64Model:
		m = asRGBA64(m)
	}
	return png.Encode(w, m)
}

// asRGBA64 gives an image whose rows follow each other without a gap.
func asRGBA64(frame image.Image) *image.RGBA64 {
	deep, ok := frame.(*image.RGBA64)
	if !ok || len(deep.Pix) != 8*deep.Rect.Dx()*deep.Rect.Dy() {
		deep = image.NewRGBA64(frame.Bounds())
		draw.Draw(deep, deep.Rect, frame, deep.Rect.Min, draw.Src)
	}
	return deep
}

// nextEncoded compresses the next frame.
func nextEncoded(video Video, encode func(io.Writer, image.Image) error) ([]byte, error) {
	var data bytes.Buffer
	frame, err := video.Next()
	if err == nil {
		err = encode(&data, frame)
	}
	return data.Bytes(), err
}

// convertAhead returns a function that gives each frame in turn, converted. The next few are converted meanwhile.
func convertAhead(ctx context.Context, video Video, convert func(frame image.Image, number int) []byte) func() ([]byte, error) {
	const maxFrames, maxPixels = 8, 4 << 20 // under way
	ahead := min(maxFrames, 1+maxPixels/max(video.Size.X*video.Size.Y, 1))
	var pending []chan []byte
	taken := 0
	return func() ([]byte, error) {
		for ; taken < video.Frames && len(pending) < ahead; taken++ {
			frame, err := video.Next()
			if err != nil {
				return nil, err
			}
			rgba := asRGBA(frame) // a caller's own type of image is read by one goroutine only
			result, number := make(chan []byte, 1), taken
			go func() { result <- convert(rgba, number) }()
			pending = append(pending, result)
		}
		data := <-pending[0]
		pending = pending[1:]
		return data, ctx.Err()
	}
}

func writeStill(file *os.File, video Video, encode func(io.Writer, image.Image) error, at int, inserted []byte) error {
	data, err := nextEncoded(video, encode)
	if err == nil {
		_, err = file.Write(slices.Insert(data, at, inserted...))
	}
	return err
}

func writePNG(_ context.Context, file *os.File, video Video) error {
	const afterIHDR = 33
	return writeStill(file, video, video.encoding.encodePNG, afterIHDR, pngText(video.Parameters))
}

func writeJPEG(_ context.Context, file *os.File, video Video) error {
	const afterSOI = 2
	return writeStill(file, video, video.encoding.encodeJPEG, afterSOI, jpegExif(video.Parameters))
}

// encodeFrames pipes the video's frames to ffmpeg, which writes the file. pixels converts a frame to the raw format
// that the options in input describe.
func encodeFrames(ctx context.Context, file *os.File, video Video, pixels func(image.Image) []byte, input string, args []string) error {
	ticks, frameTicks := timeBase(video.FPS)
	args = slices.Concat(words("-f rawvideo -video_size %dx%d -framerate %d/%d %s -i pipe:0", video.Size.X, video.Size.Y, ticks, frameTicks, input),
		args, []string{"file:" + file.Name()})
	var frameErr error
	err := runEncoder(ctx, args, func(w io.WriteCloser, _ io.Reader) error {
		for range video.Frames {
			var frame image.Image
			frame, frameErr = video.Next()
			if frameErr != nil {
				return frameErr
			}
			if _, err := w.Write(pixels(frame)); err != nil {
				return err
			}
		}
		return nil
	})
	if frameErr != nil && ctx.Err() == nil {
		return frameErr
	}
	if err == nil && !isComplete(writtenTo(file)) {
		return errors.New("ffmpeg left the file unfinished; check that the disk has room")
	}
	return err
}

// encodeMovie writes frames, audio and a comment. ffmpeg gets only a placeholder of the comment's length, which is
// overwritten afterwards, because its own ways of taking text lose some characters.
func encodeMovie(ctx context.Context, file *os.File, video Video, comment func(span) span, options string) error {
	const color = " -colorspace bt709 -color_primaries bt709 -color_trc bt709 -color_range tv"
	var args []string
	var scratch atomicfile.Batch // never committed
	defer scratch.Abandon()
	input := func(format string, write func(io.Writer) error) error {
		return scratch.Fill(filepath.Join(filepath.Dir(file.Name()), format), func(file *os.File) error {
			args = append(args, "-f", format, "-i", "file:"+file.Name())
			return write(file)
		})
	}
	err := input("ffmetadata", func(w io.Writer) error {
		_, err := io.WriteString(w, ";FFMETADATA1\ncomment="+strings.Repeat("x", len(video.Parameters))+"\n")
		return err
	})
	if err == nil && video.Audio != nil {
		err = input("wav", func(w io.Writer) error { return video.Audio.writeWAV(w, "") })
	}
	pixels, pixelFormat := toYUV, "-pix_fmt yuv420p"+color
	if video.encoding.BitDepth > 8 {
		pixels, pixelFormat = toDeepYUV, "-pix_fmt yuv444p10le"+color
	}
	if err == nil {
		args = append(args, words("-map_metadata 1 %s", options+color)...)
		err = encodeFrames(ctx, file, video, pixels, pixelFormat, args)
	}
	if err != nil || video.Parameters == "" {
		return err
	}
	return overwrite(file, comment(writtenTo(file)), 0, video.Parameters)
}

func encodeAnimation(ctx context.Context, file *os.File, video Video, options string) error {
	frame := image.NewRGBA(image.Rectangle{Max: video.Size})
	return encodeFrames(ctx, file, video, func(m image.Image) []byte {
		if hasAlpha(m) {
			return asNRGBA(m).Pix
		}
		overWhite(frame, m, m.Bounds().Min)
		return frame.Pix
	}, "-pix_fmt rgba", words("%s", options))
}

// insert inserts data at an offset. It moves the rest of the file in chunks, starting from the end.
func insert(file *os.File, at int64, data []byte) error {
	const chunk = 1 << 20
	buffer := make([]byte, chunk)
	for end := writtenTo(file).Size(); end > at; end -= chunk {
		start := max(end-chunk, at)
		if _, err := file.ReadAt(buffer[:end-start], start); err != nil {
			return err
		}
		if _, err := file.WriteAt(buffer[:end-start], start+int64(len(data))); err != nil {
			return err
		}
	}
	_, err := file.WriteAt(data, at)
	return err
}

// maxGIFRate is the frame rate of a 20 ms delay. Players treat a shorter delay as 100 ms.
const maxGIFRate = 50

// writeGIF gives each frame its own palette, so that ffmpeg need not hold them all.
func writeGIF(ctx context.Context, file *os.File, video Video) error {
	err := encodeAnimation(ctx, file, video, "-vf split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1 -loop 0 -f gif")
	if err != nil || video.Parameters == "" {
		return err
	}
	at := gifHeaderLength(writtenTo(file))
	if hasAt(writtenTo(file), at, "\x21\xff\x0bNETSCAPE2.0\x03") { // the looping block must come first
		at += 19
	}
	return insert(file, at, gifCommentBlock(video.Parameters))
}

func writeWebP(ctx context.Context, file *os.File, video Video) error {
	err := encodeAnimation(ctx, file, video, fmt.Sprintf("-c:v libwebp -pix_fmt bgra -quality %d -loop 0 -f webp", cmp.Or(video.encoding.Quality, 90)))
	if err != nil || video.Parameters == "" {
		return err
	}
	if !hasAt(writtenTo(file), 12, "VP8X") { // a still, in the simple form that cannot hold EXIF
		header := slices.Concat(make([]byte, 4), pack(uint32(video.Size.X - 1))[:3], pack(uint32(video.Size.Y - 1))[:3])
		if err := insert(file, 12, riffChunk("VP8X", header)); err != nil {
			return err
		}
	}
	webp := writtenTo(file)
	exif := riffChunk("EXIF", exifWithComment(video.Parameters, 2*maxParameters))
	flags := peek(webp, 20, 1)
	if len(flags) == 0 {
		return errors.New("ffmpeg wrote no WebP")
	}
	riffLength := uint32(webp.Size() - 8 + int64(len(exif)))
	return errors.Join(
		insert(file, webp.Size(), exif),
		overwrite(file, webp, 20, string([]byte{flags[0] | webpEXIF})),
		overwrite(file, webp, 4, string(pack(riffLength))),
	)
}
