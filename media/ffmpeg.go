package media

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"image"
	"io"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// ErrNoFFmpeg is wrapped by the errors of work that needs a missing ffmpeg, or an encoder that it lacks.
var ErrNoFFmpeg = errors.New("ffmpeg")

func lookForFFmpeg() (string, error) {
	path, err := exec.LookPath("ffmpeg")
	if err != nil {
		return "", fmt.Errorf("%w is not on PATH", ErrNoFFmpeg)
	}
	return path, nil
}

// encodersSeen has each ffmpeg's last list of encoders, by its path. Only a success relies on it, so an update is noticed.
var encodersSeen sync.Map

// checkFFmpeg returns an error unless there is an ffmpeg with all the encoders.
func checkFFmpeg(ctx context.Context, encoders ...string) error {
	path, err := lookForFFmpeg()
	if err != nil {
		return err
	}
	firstLacking := func(list []byte) int {
		return slices.IndexFunc(encoders, func(encoder string) bool { return !bytes.Contains(list, []byte(" "+encoder+" ")) })
	}
	if list, seen := encodersSeen.Load(path); seen && firstLacking(list.([]byte)) < 0 {
		return nil
	}
	list, err := exec.CommandContext(ctx, path, "-hide_banner", "-encoders").Output()
	if err != nil {
		return cmp.Or(ctx.Err(), fmt.Errorf("%w at %s does not run (%w)", ErrNoFFmpeg, path, err))
	}
	encodersSeen.Store(path, list)
	if at := firstLacking(list); at >= 0 {
		return fmt.Errorf("%w at %s lacks the %s encoder", ErrNoFFmpeg, path, encoders[at])
	}
	return nil
}

// words formats reel's own text and numbers, and splits them into arguments. Users' text never goes through it.
func words(format string, values ...any) []string {
	return strings.Fields(fmt.Sprintf(format, values...))
}

// localInput restricts ffmpeg to one file: no format that can name another file, and no network.
// The prefix file: keeps it from taking the path for an option or a URL.
func localInput(path string) []string {
	const formats = "aac,ac3,aiff,amr,ape,apng,asf,au,avi,caf,dts,eac3,flac,flv,gif,ivf,matroska,mov,mp3,mpeg,mpegts,mxf,nut,ogg,w64,wav,wv,yuv4mpegpipe"
	return []string{"-protocol_whitelist", "file", "-format_whitelist", formats, "-i", "file:" + path}
}

// ffmpegLog keeps the start of what ffmpeg prints, which names the cause.
type ffmpegLog struct {
	text   []byte
	logged bool // a message had one of the errorLevels
}

func (c *ffmpegLog) Write(p []byte) (int, error) {
	c.text = append(c.text, p[:min(len(p), 600-len(c.text))]...)
	c.logged = c.logged || errorLevels.Match(p)
	return len(p), nil
}

func (c *ffmpegLog) String() string {
	return strings.Join(strings.Fields(errorLevels.ReplaceAllString(string(c.text), "")), " ")
}

// runFFmpeg starts ffmpeg, calls use with its standard input and output, and waits for it to exit.
func runFFmpeg(ctx context.Context, args []string, use func(io.WriteCloser, io.Reader) error) error {
	return runWithLog(ctx, "error", &ffmpegLog{}, args, use)
}

// errorLevels are the prefixes that the log level "level+error" gives to ffmpeg's own messages.
var errorLevels = regexp.MustCompile(`\[(error|fatal|panic)\] ?`)

// runEncoder is runFFmpeg for writing a file. ffmpeg 5 exits with 0 when it cannot write the end of
// a file, so any error that it logs is a failure. Other text, such as a linker's warning, is not.
func runEncoder(ctx context.Context, args []string, use func(io.WriteCloser, io.Reader) error) error {
	var log ffmpegLog
	err := runWithLog(ctx, "level+error", &log, args, use)
	if err == nil && log.logged {
		return fmt.Errorf("ffmpeg failed: %s", &log)
	}
	return err
}

func runWithLog(ctx context.Context, level string, log *ffmpegLog, args []string, use func(io.WriteCloser, io.Reader) error) error {
	path, err := lookForFFmpeg()
	if err != nil {
		return fmt.Errorf("this needs ffmpeg, and %w", err)
	}
	command := exec.CommandContext(ctx, path, append(words("-hide_banner -loglevel %s -nostdin -y", level), args...)...)
	command.Stderr = log
	input, err := command.StdinPipe()
	if err != nil {
		return err
	}
	output, err := command.StdoutPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return err
	}
	err = use(input, bufio.NewReaderSize(output, 1<<16))
	_ = input.Close()                  // a broken pipe shows in a write or in the exit status
	_, _ = io.Copy(io.Discard, output) // likewise
	exit := command.Wait()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case exit == nil:
		return err
	case bytes.Contains(log.text, []byte("not on whitelist")):
		return errors.New("it is not audio or a video in a format that is read, as stills and playlists are not; convert it to MP4 or WAV")
	case bytes.Contains(log.text, []byte("matches no streams")):
		return errNoStream
	default:
		return fmt.Errorf("ffmpeg failed (%w): %s", exit, log)
	}
}

var errNoStream = errors.New("it has no such stream")

func readFFmpeg(ctx context.Context, args []string, read func(io.Reader) error) error {
	return runFFmpeg(ctx, args, func(_ io.WriteCloser, r io.Reader) error { return read(r) })
}

// convert passes data through ffmpeg.
func convert(ctx context.Context, data []byte, args []string) (result []byte, err error) {
	var writer sync.WaitGroup
	defer writer.Wait()
	err = runFFmpeg(ctx, args, func(w io.WriteCloser, r io.Reader) (err error) {
		writer.Go(func() {
			_, _ = w.Write(data) // a broken pipe shows in the exit status
			_ = w.Close()
		})
		result, err = io.ReadAll(r)
		return err
	})
	return result, err
}

// H264RoundTrip gives an image the artifacts of a video frame: it is cropped to even sides, composited over white,
// compressed by x264 and decoded again. A crf of 0, or a side of one pixel, leaves it unchanged.
func H264RoundTrip(ctx context.Context, m image.Image, crf int) (image.Image, error) {
	width, height := m.Bounds().Dx()&^1, m.Bounds().Dy()&^1
	if crf == 0 || width == 0 || height == 0 {
		return m, nil
	}
	if err := checkFFmpeg(ctx, "libx264"); err != nil {
		return nil, err
	}
	frame := image.NewRGBA(image.Rect(0, 0, width, height))
	overWhite(frame, m, m.Bounds().Min)
	// One thread, so that the result does not depend on the machine.
	stream, err := convert(ctx, frame.Pix, words("-f rawvideo -pix_fmt rgba -video_size %dx%d -framerate 1 -i pipe:0 "+
		"-sws_flags bilinear -pix_fmt yuv420p -c:v libx264 -preset veryfast -crf %d -threads 1 -f h264 pipe:1", width, height, crf))
	if err == nil {
		frame.Pix, err = convert(ctx, stream, words("-f h264 -i pipe:0 -sws_flags bilinear -pix_fmt rgba -f rawvideo pipe:1"))
	}
	if err == nil && len(frame.Pix) != 4*width*height {
		err = fmt.Errorf("ffmpeg gave %d bytes for an image of %dx%d", len(frame.Pix), width, height)
	}
	if err != nil {
		return nil, err
	}
	return frame, nil
}
