package media

import (
	"bytes"
	"context"
	"errors"
	"image"
	"image/jpeg"
	"image/png"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reel/reel/internal/atomicfile"
)

func encodeJPEG(w io.Writer, m image.Image) error {
	return jpeg.Encode(w, m, &jpeg.Options{Quality: 95})
}

// nextEncoded compresses the next frame.
func nextEncoded(clip Video, encode func(io.Writer, image.Image) error) ([]byte, error) {
	var data bytes.Buffer
	frame, err := clip.Next()
	if err == nil {
		err = encode(&data, frame)
	}
	return data.Bytes(), err
}

func writeStill(file *os.File, clip Video, encode func(io.Writer, image.Image) error, at int, inserted []byte) error {
	data, err := nextEncoded(clip, encode)
	if err == nil {
		_, err = file.Write(slices.Insert(data, at, inserted...))
	}
	return err
}

func writePNG(_ context.Context, file *os.File, clip Video) error {
	const afterIHDR = 33
	return writeStill(file, clip, png.Encode, afterIHDR, pngText(clip.Parameters))
}

func writeJPEG(_ context.Context, file *os.File, clip Video) error {
	const afterSOI = 2
	return writeStill(file, clip, encodeJPEG, afterSOI, jpegExif(clip.Parameters))
}

// encodeFrames has ffmpeg write a file from frames that pixels lays out as the input's options say.
func encodeFrames(ctx context.Context, file *os.File, clip Video, pixels func(image.Image) []byte, input string, args []string) error {
	ticks, frameTicks := timeBase(clip.FPS)
	args = slices.Concat(words("-f rawvideo -video_size %dx%d -framerate %d/%d %s -i pipe:0", clip.Size.X, clip.Size.Y, ticks, frameTicks, input),
		args, []string{"file:" + file.Name()})
	var missing error
	err := runEncoder(ctx, args, func(w io.WriteCloser, _ io.Reader) (err error) {
		for i := 0; i < clip.Frames && err == nil && missing == nil; i++ {
			var frame image.Image
			if frame, missing = clip.Next(); missing == nil {
				_, err = w.Write(pixels(frame))
			}
		}
		return err
	})
	if missing != nil && ctx.Err() == nil {
		return missing
	}
	if err == nil && !isWhole(writtenTo(file)) {
		return errors.New("ffmpeg left the file unfinished; check that the disk has room")
	}
	return err
}

// encodeMovie writes frames, sound and a comment. ffmpeg is given only a blank of the comment's length, which is
// then filled in: its own ways of taking text lose some characters.
func encodeMovie(ctx context.Context, file *os.File, clip Video, channels int, comment func(span) span, options string) error {
	const colour = " -colorspace bt709 -color_primaries bt709 -color_trc bt709 -color_range tv"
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
		_, err := io.WriteString(w, ";FFMETADATA1\ncomment="+strings.Repeat("x", len(clip.Parameters))+"\n")
		return err
	})
	if err == nil && clip.Audio != nil {
		err = input("wav", func(w io.Writer) error { return clip.Audio.within(channels).writeWAV(w, "") })
	}
	if err == nil {
		err = encodeFrames(ctx, file, clip, toYUV, "-pix_fmt yuv420p"+colour, append(args, words("-map_metadata 1 %s", options+colour)...))
	}
	if err != nil || clip.Parameters == "" {
		return err
	}
	return overwrite(file, comment(writtenTo(file)), 0, clip.Parameters)
}

var mp4Encoders = []string{"libx264", "aac"}

func writeMP4(ctx context.Context, file *os.File, clip Video) error {
	if missing := checkFFmpeg(ctx, mp4Encoders...); missing != nil {
		return writeRawMP4(ctx, file, clip)
	}
	return encodeMovie(ctx, file, clip, mp4Channels, mp4Comment, "-c:a aac -b:a 192k -c:v libx264 -preset veryfast -crf 17 -movflags +faststart -f mp4")
}

func writeWebM(ctx context.Context, file *os.File, clip Video) error {
	return encodeMovie(ctx, file, clip, 2, webmComment,
		"-c:a libopus -ar 48000 -b:a 160k -c:v libvpx-vp9 -crf 22 -b:v 0 -deadline good -cpu-used 5 -row-mt 1 -f webm")
}

func encodeAnimation(ctx context.Context, file *os.File, clip Video, options string) error {
	frame := image.NewRGBA(image.Rectangle{Max: clip.Size})
	return encodeFrames(ctx, file, clip, func(m image.Image) []byte {
		overWhite(frame, m, m.Bounds().Min)
		return frame.Pix
	}, "-pix_fmt rgba", words("%s", options))
}

// insert moves the rest of the file back to make room, last bytes first.
func insert(file *os.File, at int64, data []byte) error {
	const piece = 1 << 20
	buffer := make([]byte, piece)
	for end := writtenTo(file).Size(); end > at; end -= piece {
		start := max(end-piece, at)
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

// maxGIFRate is a delay of two hundredths of a second. Players take a shorter one for a tenth.
const maxGIFRate = 50

// writeGIF gives each frame its own palette, so that ffmpeg need not hold them all.
func writeGIF(ctx context.Context, file *os.File, clip Video) error {
	err := encodeAnimation(ctx, file, clip, "-vf split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1 -loop 0 -f gif")
	if err != nil || clip.Parameters == "" {
		return err
	}
	at := gifHeaderLength(writtenTo(file))
	if hasAt(writtenTo(file), at, "\x21\xff\x0bNETSCAPE2.0\x03") { // the looping block must come first
		at += 19
	}
	return insert(file, at, gifCommentBlock(clip.Parameters))
}

func writeWebP(ctx context.Context, file *os.File, clip Video) error {
	err := encodeAnimation(ctx, file, clip, "-c:v libwebp -pix_fmt bgra -quality 90 -loop 0 -f webp")
	if err != nil || clip.Parameters == "" {
		return err
	}
	if !hasAt(writtenTo(file), 12, "VP8X") { // a still, in the simple form that cannot hold EXIF
		header := slices.Concat(make([]byte, 4), pack(uint32(clip.Size.X - 1))[:3], pack(uint32(clip.Size.Y - 1))[:3])
		if err := insert(file, 12, riffChunk("VP8X", header)); err != nil {
			return err
		}
	}
	webp, exif := writtenTo(file), riffChunk("EXIF", exifWithComment(clip.Parameters, 2*maxParameters))
	flags := peek(webp, 20, 1)
	if len(flags) == 0 {
		return errors.New("ffmpeg wrote no WebP")
	}
	return errors.Join(insert(file, webp.Size(), exif), overwrite(file, webp, 20, string([]byte{flags[0] | webpEXIF})),
		overwrite(file, webp, 4, string(pack(uint32(webp.Size()-8+int64(len(exif)))))))
}
