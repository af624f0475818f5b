package media

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/reel/reel/internal/atomicfile"
)

// findFFmpeg returns the path of an ffmpeg that can write our MP4, or says what is wrong.
func findFFmpeg(ctx context.Context) (string, error) {
	path, err := exec.LookPath("ffmpeg")
	if err != nil {
		return "", errors.New("ffmpeg is not on PATH")
	}
	encoders, err := exec.CommandContext(ctx, path, "-hide_banner", "-encoders").Output()
	if err != nil {
		return "", fmt.Errorf("%s does not run (%w)", path, err)
	}
	if !bytes.Contains(encoders, []byte(" libx264 ")) || !bytes.Contains(encoders, []byte(" aac ")) {
		return "", fmt.Errorf("%s lacks the libx264 or aac encoder", path)
	}
	return path, nil
}

// encodeMP4 writes H.264 with AAC. Paths get the prefix file:, or ffmpeg could take them for options or URLs.
func encodeMP4(ctx context.Context, ffmpeg, path string, clip Clip) error {
	size := clip.Size
	ticks, frameTicks := timeBase(clip.FPS)
	colour := "-colorspace bt709 -color_primaries bt709 -color_trc bt709 -color_range tv"
	args := strings.Fields(fmt.Sprintf("-hide_banner -loglevel error -y -f rawvideo -pix_fmt yuv420p -video_size %dx%d "+
		"-framerate %d/%d %s -i pipe:0", size.X, size.Y, ticks, frameTicks, colour))
	if clip.Sound != nil {
		var scratch atomicfile.Batch // never committed
		defer scratch.Abandon()
		err := scratch.Fill(filepath.Join(filepath.Dir(path), "sound"), func(file *os.File) error {
			args = append(args, "-f", "wav", "-i", "file:"+file.Name(), "-c:a", "aac", "-b:a", "192k")
			return clip.Sound.writeWAV(file)
		})
		if err != nil {
			return err
		}
	}
	args = append(args, strings.Fields("-c:v libx264 -preset veryfast -crf 17 -movflags +faststart -f mp4 "+colour)...)
	command := exec.CommandContext(ctx, ffmpeg, append(args, "file:"+path)...)
	var complaints strings.Builder
	command.Stderr = &complaints
	input, err := command.StdinPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return err
	}
	var missing error
	for i := 0; i < clip.Frames && err == nil && missing == nil; i++ {
		var frame image.Image
		if frame, missing = clip.Next(); missing == nil {
			_, err = input.Write(toYUV(frame))
		}
	}
	_ = input.Close() // a broken pipe shows in the write or in the exit status
	if exit := command.Wait(); exit != nil {
		err = exit
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case missing != nil:
		return missing
	case err != nil:
		return fmt.Errorf("ffmpeg failed (%w): %s", err, strings.TrimSpace(complaints.String()))
	}
	return nil
}
