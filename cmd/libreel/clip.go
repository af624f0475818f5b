//go:build libreel

package main

// #include "bridge.h"
import "C"

import (
	"cmp"
	"image"
	"image/draw"
	"unsafe"

	"github.com/reel/reel/cmd/libreel/internal/jsonjob"
	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// result is the object behind a reel_clip.
type result struct {
	*pipeline.Clip
	seed int64
}

// pixelsOf returns the RGBA bytes of a frame or a preview from the pipeline, not premultiplied.
func pixelsOf(frame image.Image) []byte {
	if straight, ok := frame.(*image.NRGBA); ok {
		return straight.Pix
	}
	if opaque, ok := frame.(*image.RGBA); ok && opaque.Opaque() {
		return opaque.Pix
	}
	straight := image.NewNRGBA(frame.Bounds())
	draw.Draw(straight, straight.Rect, frame, straight.Rect.Min, draw.Src)
	return straight.Pix
}

func audioOf(clip *result) *pipeline.Sound { return cmp.Or(clip.Sound, &pipeline.Sound{}) }

func withClip(handle C.reel_clip, work func(*result) error) C.int {
	return status(func() error {
		clip, err := find[*result](handle, "clip")
		if err != nil {
			return err
		}
		return work(clip)
	})
}

func copyOut[T any](to *T, room C.size_t, from []T) error {
	switch {
	case room < C.size_t(len(from)):
		return jobs.Refusef("there is room for %d values, and %d are to be copied", room, len(from))
	case to == nil && len(from) > 0:
		return errNull
	}
	copy(unsafe.Slice(to, len(from)), from)
	return nil
}

//export reel_clip_get
func reel_clip_get(handle C.reel_clip, property *C.const_char, value *C.double) C.int {
	return withClip(handle, func(clip *result) error {
		size := clip.Frames[0].Bounds().Size()
		audio := audioOf(clip)
		number, known := map[string]float64{
			"width": float64(size.X), "height": float64(size.Y), "frames": float64(len(clip.Frames)), "fps": clip.FPS,
			"sample-rate": float64(audio.SampleRate), "channels": float64(audio.Channels), "samples": float64(len(audio.Samples)),
		}[C.GoString(property)]
		if !known {
			return jobs.Refusef("%.60q is no property of a clip; reel.h lists them", C.GoString(property))
		}
		return copyOut((*float64)(value), 1, []float64{number})
	})
}

//export reel_clip_seed
func reel_clip_seed(handle C.reel_clip, seed *C.int64_t) C.int {
	return withClip(handle, func(clip *result) error { return copyOut((*int64)(seed), 1, []int64{clip.seed}) })
}

//export reel_clip_frame
func reel_clip_frame(handle C.reel_clip, index C.int, pixels *C.uint8_t, size C.size_t) C.int {
	return withClip(handle, func(clip *result) error {
		if index < 0 || int(index) >= len(clip.Frames) {
			return jobs.Refusef("there is no frame %d; the clip has frames 0 to %d", index, len(clip.Frames)-1)
		}
		return copyOut((*byte)(pixels), size, pixelsOf(clip.Frames[index]))
	})
}

//export reel_clip_sound
func reel_clip_sound(handle C.reel_clip, samples *C.float, count C.size_t) C.int {
	return withClip(handle, func(clip *result) error { return copyOut((*float32)(samples), count, audioOf(clip).Samples) })
}

//export reel_clip_save
func reel_clip_save(control C.reel_control, handle C.reel_clip, path *C.const_char) C.int {
	return reel_clip_save_with(control, handle, nil, path)
}

//export reel_clip_save_with
func reel_clip_save_with(control C.reel_control, handle C.reel_clip, text, path *C.const_char) C.int {
	return withClip(handle, func(clip *result) error {
		c, err := callOf(control)
		if err != nil {
			return err
		}
		if path == nil {
			return errNull
		}
		job, err := jsonjob.Parse(C.GoString(text), "reel_clip_save_with", options.Output)
		if err != nil {
			return err
		}
		if job.Has("output") || job.Has("batch-count") {
			return jobs.Refusef("output and batch-count are no options here; one clip is saved, at the last argument's path")
		}
		return clip.SaveFiles(c.ctx, job.Files(C.GoString(path)))
	})
}
