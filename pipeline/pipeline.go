// Package pipeline turns a prompt into video with audio, or into an image. It is the API that reel offers.
//
// [Open] loads a model once, and [Pipeline.Generate] makes any number of results with it. Generate joins four
// stages that can also be called singly: [Pipeline.EncodePrompt], [Pipeline.Denoise], [Pipeline.DecodeAudio] and
// [Pipeline.DecodeVideo].
//
// Nothing here prints. Errors wrap one of the Err values below, or that of the context. Structs may gain fields
// in later releases, so write them with field names.
package pipeline

import (
	"context"
	"errors"

	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/executor"
	"github.com/reel/reel/pipeline/internal/modelfiles"
)

// Config says which model to load and where to run it. With no file named, it is the embedded demo model.
type Config struct {
	// Model is a file that holds several parts, a diffusers folder, or any other folder, in which the parts are found
	// by their contents. If no such path exists, it is a name from Models, or the "owner/repository" of a diffusers
	// model on the Hugging Face Hub; what the cache lacks is then downloaded.
	Model string
	// These add parts to Model's or replace them. Each is a file, a Hugging Face folder, or a name as for Model.
	DiffusionModel string
	TextEncoder    string
	TextEncoder2   string // of a model that has two
	TextProjection string
	VAE            string
	TinyVAE        string // quicker and rougher than the VAE
	AudioVAE       string // without one, videos have no audio
	// OtherParts has the files of the parts that only one family has, such as a second expert.
	OtherParts map[Part]string
	// TinyVAEForPreviews keeps the VAE for the result. Otherwise a TinyVAE decodes that too.
	TinyVAEForPreviews bool

	// Backend is a name from Devices, such as "cuda1" or "cpu", or a back end's, such as "cuda".
	// "auto" and "" take the fastest that works.
	Backend string
	// Kernels names one of a GPU's kernel sets, such as "sm80". "auto" and "" take the fastest that works.
	Kernels   string
	Precision Precision
	// Int8Attention computes the scores of the diffusion model's long attentions in int8, as SageAttention does. It needs
	// CUDA on compute capability 7.5 or more, and a precision other than PrecisionF32.
	Int8Attention bool

	// MaxVRAM caps the device's memory in bytes, the driver's own included; on the CPU it caps working memory.
	// 0 is whatever is free, and a negative number leaves that much of it free. Weights that do not fit are streamed.
	MaxVRAM int64
	// MaxRAM caps the host's memory in bytes, pinned memory and the pages of mapped weights included. 0 is no cap.
	MaxRAM int64
	// MaxBuffer lowers a GPU's limit on one allocation, in bytes, for faulty drivers and for tests. It is 0 or at
	// least 1 MiB.
	MaxBuffer int64
	// OpenCLLargeBuffer lets an Adreno allocate past its usual limit. So does the environment variable
	// GGML_OPENCL_ADRENO_USE_LARGE_BUFFER, whatever its value.
	OpenCLLargeBuffer bool
	// SingleJob is for a process that exits after one job, and shortens that exit: Close leaves the device and the
	// files to the system.
	SingleJob bool

	// Notice, if set, is told in a line of plain words whatever reel decides or changes on the user's behalf.
	Notice func(string)
	// Download, if set, is called often while files are fetched. Notice has been told their size and licenses.
	Download func(Download)
}

// Precision chooses between speed and exactness.
type Precision string

// The precisions. "" is PrecisionAuto.
const (
	// PrecisionAuto is never coarser than the file. It is PrecisionBF16, but a diffusion model's quantized weights
	// are multiplied in int8 where the device is faster with that.
	PrecisionAuto Precision = "auto"
	PrecisionF32  Precision = "f32"
	PrecisionBF16 Precision = "bf16" // 16-bit matrix inputs where the device is faster with them
	// PrecisionInt8 runs the diffusion model's large matmuls in int8, whatever the type of its weights.
	PrecisionInt8 Precision = "int8"
	// PrecisionFP8 runs them in E4M3, which is less exact than int8. It needs CUDA on compute capability 9.0.
	PrecisionFP8 Precision = "fp8"
)

var precisions = map[Precision]compiler.Precision{
	PrecisionAuto: compiler.Mixed, PrecisionF32: compiler.Exact, PrecisionBF16: compiler.Fast,
	PrecisionInt8: compiler.Int8, PrecisionFP8: compiler.FP8,
}

// Pipeline is a model on a device. It is safe for concurrent use; calls take turns on the device.
// A callback must not call the pipeline that called it.
//
// On a GPU the weights stay between calls, as far as they fit, until Close.
type Pipeline struct {
	config   Config
	files    *modelfiles.Files
	model    models.Model
	spec     models.Spec // the model's
	device   Device
	executor *executor.Executor

	// The LoRAs and the upscaler of the last job stay open, because its graphs read them.
	extras      modelfiles.Extras
	loraPresets modelfiles.PresetCache

	turn   chan struct{} // full while a call has the device
	closed bool
}

// Close waits for the call in progress, then releases the device and the files.
func (p *Pipeline) Close() error {
	if !p.opened() {
		return nil
	}
	p.turn <- struct{}{}
	defer p.release()
	if p.closed {
		return nil
	}
	p.closed = true
	if p.config.SingleJob {
		return nil
	}
	return errors.Join(p.executor.Forget(), p.extras.CloseExcept(nil, p.executor.Forget), p.executor.Backend.Close(), p.files.Close())
}

// Device is the one that the pipeline runs on.
func (p *Pipeline) Device() Device {
	if !p.opened() {
		return Device{}
	}
	return p.device
}

// opened is false for a nil or zero pipeline, which acts as a closed one.
func (p *Pipeline) opened() bool { return p != nil && p.turn != nil }

func (p *Pipeline) acquire(ctx context.Context) error {
	if err := ended(ctx); err != nil {
		return err
	}
	select {
	case p.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	if p.closed {
		p.release()
		return ErrClosed
	}
	return nil
}

func (p *Pipeline) release() { <-p.turn }
