package pipeline

import (
	"image"

	"github.com/reel/reel/internal/options"
)

// Request describes an image or a video. What is left at zero or nil comes from the preset.
type Request struct {
	// Prompt may hold tags <lora:NAME:WEIGHT>, which are taken out of it; see LoRAFolder.
	Prompt         string
	NegativePrompt *string // new("") is the empty prompt

	// Encoding, if set, stands for the prompts and ClipSkip, and saves Generate the text stage. The result's Settings
	// have the encoding's. Prompt is then read only for its LoRA tags, and if it is empty the encoding's tags count.
	// With other LoRAs than the encoding was made with, its prompts are encoded again.
	Encoding *Encoding

	// Width and Height are in pixels, and are rounded up to what the model can make. By default they follow the
	// shape of an input image. With Hires they are those of the first stage. With Mask or Continue the result has by
	// default its source's size, and the model may work at another, which is then the one that Resolve gives.
	Width, Height int
	Frames        int // rounded down likewise; 1 is an image, which has no audio
	FPS           float64
	Seed          int64 // the same seed gives the same noise on every device
	// ExactSize has the model work at the next size and length that it can make, and then crops the right and the bottom
	// and drops the last frames, so that the result is as asked for.
	ExactSize bool
	// Duration, in seconds, stands in for Frames, and is rounded up.
	Duration float64
	// AutoDuration has the model choose the length from the prompt. Frames or Duration is then the most that it may
	// choose, by default the longest that the model was trained on. See ResolveDuration.
	AutoDuration bool
	// TemporalUpscale samples at half of FPS, and then upscales the latent in time and denoises it again. It doubles the
	// default of FPS, and that of Frames with it.
	TemporalUpscale bool

	// Image is a video's first frame, or the init image of img2img. Like all input images but References it
	// is scaled to cover the size, and its center is kept.
	Image image.Image
	// Strength, from 0 to 1, is how firmly a video holds its input frames (default 1), or the denoising strength of
	// img2img (default 0.75).
	Strength *float64
	// Mask is white where an image model inpaints Image, and black where it keeps it. In a mask with transparency the
	// area to paint is the strokes on a clear layer, or the hole erased in an image. Each latent cell that the area
	// touches is painted, and all other pixels come back exactly.
	Mask      image.Image
	EndImage  image.Image // a video's last frame
	Keyframes []Keyframe
	// References are the images that an editing model takes with the prompt, each in its own shape.
	References []image.Image
	// ReferenceResolution, unless 0, has each of References scaled to the area of a square with that side.
	ReferenceResolution int
	// ReferenceVideos, with their audio, and ReferenceAudio are references for a video model, which gets them in this
	// order after References. Each is cut to the result's length.
	ReferenceVideos []*Video
	ReferenceAudio  []*Sound
	// ImageCRF is the H.264 quality, up to 51, at which a video's input images are compressed to look like the
	// model's training frames. 0 leaves them as they are.
	ImageCRF *int
	// Audio is the result's audio, which the video follows, as in lip sync. With Continue it starts after those frames.
	Audio *Sound
	// Continue is the end of a video, whose frames and audio the new one starts with.
	Continue *Clip

	// InitVideo is the source of video to video, and by default gives the result its size, rate and length, and its
	// audio. Strength is then the denoising strength: 0.75 by default, 1 where a part of the source is kept, and 0 with
	// Hires, which so upscales the source. Mask inpaints it.
	InitVideo *Video
	// MaskVideo is Mask for an InitVideo, with a mask for each frame.
	MaskVideo *Video
	// Retake is the only part of InitVideo that is made again. Outside it the frames and samples are the source's.
	Retake *Span
	// Regenerate says what of InitVideo is made again: "video", "audio" or "both". The default is the video, and for the
	// Retake of a source that has audio, both.
	Regenerate string

	// InitLatents are to Generate what Image is to img2img, or InitVideo to video to video, without the way through
	// pixels. All their streams are noised by Strength, by default 0.75, and denoised again. They give the result its size,
	// length and rate. At a strength of 0, Hires upscales them.
	InitLatents *Latents

	// ControlVideo is a pose, depth, edge or low-resolution video that the result follows, with an IC-LoRA among the LoRAs.
	ControlVideo *Video
	// ControlImage is a pose, depth or edge image that the result follows, with the part "ControlNet" in Config.OtherParts.
	ControlImage image.Image
	// ControlStrength, by default 1, is how clean the model sees ControlVideo, or the factor of the ControlNet, up to 2.
	ControlStrength *float64
	Canny           bool // the model gets the edges of ControlVideo or ControlImage

	// A video that is longer than the model was trained on is made in windows of up to WindowFrames, each of which starts
	// with WindowOverlap frames of the one before. If WindowFrames is set, any longer video is.
	WindowFrames, WindowOverlap int

	LoRAs []LoRA
	// LoRAFolder is where the names in the prompt's tags are looked for. Without it tags are refused, so that a
	// prompt from a stranger opens no file.
	LoRAFolder string
	// Embeddings are the files of textual inversions. A prompt uses one by the file's name, without its extension.
	Embeddings []string
	// Hires, unless nil, adds a second stage at a larger size.
	Hires *Hires

	// Preset names the settings that the checkpoint was made for, such as "dev" or "distilled". By default it
	// follows the diffusion model's file and the LoRAs. If they do not tell, and neither Steps nor guidance is set,
	// that is an ErrRequest.
	Preset        string
	Steps         int
	Guidance      Guidance // of the video or image
	AudioGuidance Guidance
	STGBlocks     []int // the blocks, counted from 0, whose self-attention Guidance.STG leaves out
	// EmbeddedGuidance is the scale for a model that was distilled to take one as an input.
	EmbeddedGuidance *float64
	// ClipSkip takes the embeddings from an earlier layer of a CLIP text encoder; 1 is the last.
	ClipSkip int
	// HighNoise is for a model with two experts. The other settings are then the low-noise one's, or those of both.
	HighNoise HighNoise

	Sampler   string    // one of Samplers
	Eta       *float64  // from 0 to 1: the share of the noise that an ancestral sampler replaces in a step
	Schedule  string    // one of Schedules
	FlowShift float64   // how far a flow model's schedule is shifted towards high noise; 1 is a straight line
	Sigmas    []float64 // a falling schedule, in place of Steps and Schedule
	// RNG is "cuda", the default, for the noise of stable-diffusion.cpp, or "cpu" for that of PyTorch on the CPU.
	RNG string
	// SamplerRNG, if it names the other generator, draws the noise that a sampler adds in its steps, from the same seed.
	SamplerRNG string
	// StepCache, above 0, skips the model in steps where its output is predicted to change by less than this share.
	StepCache float64
	// CustomSampler, if set, takes each step. Sampler then decides only the default schedule and the scale of the first
	// noise. An error from it ends the call.
	CustomSampler func(SamplerStep) error

	// NoFrames and NoSound save Generate the decoding of what is not wanted.
	NoFrames, NoSound bool
	// DeepColor makes the frames *image.RGBA64, with 16 bits of the decoder's values. Files of over 8 bits set it.
	DeepColor bool

	// NoiseFile is a safetensors file with the starting noise, in place of Seed: an F32 tensor [tokens, channels]
	// named for each stream, "video" and "audio", and for a second stage "video.2" and "audio.2".
	NoiseFile string
	// OtherInputs are the paths of further files that the job was read from, such as a file with the prompt. No output
	// replaces one of them, nor a model, LoRA or input that the request names.
	OtherInputs []string
	// StoredName, if set, gives the path that stands for a file that this request reads, such as the original of a
	// temporary copy. The result keeps its base name if it is a LoRA or an upscaler, and this machine's index keeps
	// the path. For "" the index keeps nothing.
	StoredName func(path string) string
	// Trace, if set, collects the tensors that pass between the stages.
	Trace *Trace
	// Profile, if set, collects the time of each op.
	Profile *Profile

	// Progress, if set, is called often. Like all callbacks it runs on the goroutine that called the pipeline.
	Progress func(Progress)
	// Notice, if set, gets what is said of this request, in place of Config.Notice.
	Notice func(string)
	// OnPreview, if set, gets a small image of the result so far, every PreviewInterval steps or else every step.
	// An error from it ends the call.
	OnPreview       func(image.Image) error
	PreviewInterval int
	// OnStep, if set, is called after each sampling step, and may change the latents. An error from it ends the call.
	OnStep func(Step) error
	// OnFrame, if set, gets each frame, in order, as soon as it is decoded. An error from it ends the call.
	OnFrame func(index int, frame image.Image) error

	// What lets a resolved request be resolved again.
	told   []string // the notices that have been given
	sizing sizing
}

// Step is what Request.OnStep sees. It has one value or tensor for each stream, as Latents.Streams does. The tensors
// are copies, which may be kept. In a long video they are those of one window.
type Step struct {
	Stage       Stage
	Seed        int64 // of the result, which tells those of a batch apart
	Step, Steps int   // of the stage: finished, and in all
	// Sigmas are those that the step has reached, and 0 after the last.
	Sigmas []float64
	// Latents go on as OnStep leaves their values, except where an input holds them, as a first frame does.
	Latents []Tensor
	// Denoised is the model's last guided estimate of the finished latents, x0.
	Denoised []Tensor
}

// SamplerStep asks a Request.CustomSampler to move the latents from Sigmas[Index] to Sigmas[Index+1]. Its functions
// serve only that call, one at a time.
type SamplerStep struct {
	// Index is 0 at the start of each run, where a multistep sampler must forget its history. Each result, expert,
	// window and stage has a run of its own.
	Index int
	// Sigmas is the run's schedule, as [step][stream].
	Sigmas [][]float64
	// Flow means that a latent is (1-σ)·x0 + σ·noise, with σ up to 1. Otherwise it is x0 + σ·noise.
	Flow bool
	// Latents has each stream's values, to be changed in place. The tokens of keyframes may follow a stream's own.
	Latents [][]float32
	// Denoise runs the model, with its guidance and conditioning, and estimates x0 from latents at sigmas above 0.
	Denoise func(latents [][]float32, sigmas []float64) (x0 [][]float32, err error)
	// Noise draws normal values in the shape of Latents, as an ancestral sampler would from the request's seed.
	Noise func() [][]float32
}

// HighNoise sets apart the first steps of a model with two experts, which the high-noise one takes.
type HighNoise struct {
	// Steps, unless 0, come before Request.Steps. Otherwise those are the steps of both experts, and the high-noise one
	// takes all that start at a sigma of Boundary or more.
	Steps    int
	Boundary *float64
	CFG      *float64 // by default Guidance.CFG if that is set, and otherwise the preset's
	Sampler  string
}

// Span is a stretch of a video, in seconds. An End of 0 is the video's.
type Span struct{ Start, End float64 }

// String gives START:END.
func (s Span) String() string {
	return options.Seconds(s).String()
}

// Keyframe is an image that a video passes through.
type Keyframe struct {
	Image    image.Image
	Frame    int      // counted from 0, or from -1 at the end
	Strength *float64 // by default the request's
}

// LoRA is an adapter's file: a LoRA, LoKr, LoHa, DoRA or a file of differences. The model's own weights never change.
// The file stays mapped until a result is made without it.
type LoRA struct {
	Path   string   // ".safetensors" or ".gguf" may be left out
	Weight *float64 // default 1
}

// Hires is a second stage, which upscales the first one's latent, adds noise, and denoises it again.
type Hires struct {
	// Upscaler is the file of a video model's latent upscaler; by default the one that goes with Config.Model.
	// An image model takes none.
	Upscaler string
	Scale    float64 // default 2, and always that for a video model
	// LoRAs are added for this stage alone. Video weights that are not distilled want their distilled LoRA here.
	LoRAs []LoRA
	Steps int
	// Strength, up to 1, is the share of a whole schedule that the stage runs (default 0.7). A distilled stage has its
	// own schedule unless this is set.
	Strength *float64
	Sigmas   []float64 // in place of Steps and Strength
}

// Guidance steers a stream away from what other passes of the model give. Each kind that is on adds a pass to
// every step.
type Guidance struct {
	CFG      *float64 // away from the negative prompt; 1 is off
	STG      *float64 // away from a pass without self-attention in STGBlocks; 0 is off
	Modality *float64 // away from a pass in which video and audio do not see each other; 1 is off
	Rescale  *float64 // from 0 to 1: how far the guided prediction's deviation is drawn back to the unguided one's
}
