package options

import "github.com/reel/reel/models"

type features = []models.Feature

const (
	fromPreset = "the preset's"
	fromModel  = "the model's"
	gibibyte   = 1 << 30
)

// modelSection also gets an option for each part that a family declares with a flag.
const modelSection = "3. Model"

// sections is the table. The help sorts the sections by title. Files are read and stored in the table's order.
var sections = []struct {
	title   string
	options []Option
}{
	{"1. What to generate", []Option{
		{
			Name: "prompt", Aliases: []string{"p"}, Field: "Request.Prompt", ReplacedBy: []string{"prompt-file"}, Storage: ByPipeline,
			Help: "`text` that describes the result, for text-to-video or text-to-image",
		}, {
			Name: "prompt-file", File: PromptFile, Field: "Request.Prompt", ReplacedBy: []string{"prompt"},
			Help: "read the prompt from a text `file`",
		}, {
			Name: "width", Aliases: []string{"W"}, Kind: Int, Field: "Request.Width", NonZero: true,
			Help: "output width in `pixels`, rounded up to what the model can make", Default: "the model's, at an input image's aspect ratio",
		}, {
			Name: "height", Aliases: []string{"H"}, Kind: Int, Field: "Request.Height", NonZero: true,
			Help: "output height in `pixels`, rounded up to what the model can make", Default: "the model's, at an input image's aspect ratio",
		}, {
			Name: "video-frames", Kind: Int, Field: "Request.Frames", NonZero: true, ReplacedBy: []string{"duration"},
			KnownAs: []string{"frames", "num_frames", "length"},
			Help:    "video length in `frames`, rounded down to what the model can make; 1 gives an image", Default: fromModel,
		}, {
			Name: "duration", Kind: Number, Field: "Request.Duration", Needs: features{models.Video}, NonZero: true, ReplacedBy: []string{"video-frames"},
			KnownAs: []string{"seconds"},
			Help:    "video length in `seconds`; a longer video than the model was trained on is made in overlapping windows",
		}, {
			Name: "auto-duration", Kind: Bool, Field: "Request.AutoDuration", Needs: features{models.AutoDuration},
			Help: "let the model choose the length from the prompt, up to --video-frames or --duration",
		}, {
			Name: "temporal-upscale", Kind: Bool, Field: "Request.TemporalUpscale", Needs: features{models.TemporalUpscale},
			Help: "sample at half of --fps, whose default doubles, then upscale the latent in time and denoise it again",
		}, {
			Name: "window-frames", Kind: Int, Field: "Request.WindowFrames", Needs: features{models.RoleOverlap}, NonZero: true,
			KnownAs: []string{"context_length"},
			Help:    "most `frames` that the model sees at once; fewer take less memory", Default: fromModel,
		}, {
			Name: "window-overlap", Kind: Int, Field: "Request.WindowOverlap", Needs: features{models.RoleOverlap}, NonZero: true,
			KnownAs: []string{"context_overlap"},
			Help:    "`frames` that each window takes over from the one before", Default: fromModel,
		}, {
			Name: "exact-size", Kind: Bool, Field: "Request.ExactSize",
			Help: "crop and trim the result to exactly -W, -H and --video-frames, such as 1920x1080",
		}, {
			Name: "fps", Kind: Number, Field: "Request.FPS", NonZero: true,
			KnownAs: []string{"frame_rate"},
			Help:    "frame `rate` of a video, in frames per second", Default: fromModel,
		}, {
			Name: "seed", Aliases: []string{"s"}, Kind: Int, Field: "Request.Seed", Storage: ByPipeline,
			Help: "`seed` of the noise; a negative one picks a random seed", Default: "42",
		},
	}},

	{"2. Output", []Option{
		{
			Name: "output", Aliases: []string{"o"}, Scope: Output, File: OtherFile, Field: "Files.Path",
			Help: "output `file`: .mp4, .mov, .webm, .avi, .gif, .webp, .png, .jpg, .wav or frame_%04d.png", Default: "a new output.mp4 or output.png",
		}, {
			Name: "video-codec", Scope: Output, Field: "Files.Codec",
			KnownAs: []string{"codec", "vcodec"},
			Help:    "`codec` of an .mp4 or .mov: h264, h265 or, in .mov, prores", Default: "h264 in .mp4, prores in .mov",
		}, {
			Name: "quality", Kind: Int, Scope: Output, Field: "Files.Quality", NonZero: true,
			KnownAs: []string{"crf", "output_compression"},
			Help:    "compression `quality` from 1 to 100 of a video, JPEG or WebP; higher is larger", Default: "a high one for each format",
		}, {
			Name: "bit-depth", Kind: Int, Scope: Output, Field: "Files.BitDepth", NonZero: true,
			Help: "`bits` per color channel: 8 or 16 for PNG, 8 or 10 for video", Default: "8, or 10 for ProRes",
		}, {
			Name: "batch-count", Aliases: []string{"b"}, Kind: Int, Scope: Output, Field: "Files.Count", NonZero: true,
			KnownAs: []string{"batch_size", "num_images_per_prompt", "n_iter"},
			Help:    "`number` of results, with seeds that count up, saved as name_0, name_1 and so on", Default: "1",
		}, {
			Name: "output-begin-idx", Kind: Int, Scope: Output, Field: "Files.First",
			Help: "first `number` in the names of a batch or of an image sequence", Default: "0",
		}, {
			Name: "sweep", Kind: List, Scope: Command,
			KnownAs: []string{"xyz_plot", "xy_plot", "grid"},
			Help:    "try an option's values, as `NAME=A,B,C`, and save a labeled contact sheet; give it twice for a grid",
		}, {
			Name: "from", Scope: Command, File: OtherFile,
			Help: "reuse the settings stored in an image or video `file` that reel wrote; other flags override them",
		}, {
			Name: "disable-image-metadata", Kind: Bool, Scope: Output, Field: "Files.NoParameters",
			Help: "do not store the prompt and settings in the output",
		}, {
			Name: "preview", Scope: Command,
			Help: "live preview `mode` while sampling: vae, tae, proj or none", Default: "none",
		}, {
			Name: "preview-path", Scope: Command, File: OtherFile, With: "preview",
			Help: "image `file` for the live preview", Default: "preview.png",
		}, {
			Name: "preview-interval", Kind: Int, Scope: Command, Field: "Request.PreviewInterval", With: "preview",
			Help: "`steps` between live previews", Default: "1",
		}, {
			Name: "dry-run", Kind: Bool, Scope: Command,
			Help: "check the job and print the VRAM that each stage would use, without running it",
		}, {
			Name: "profile", Kind: Bool, Scope: Command,
			Help: "print the time of each stage by op, which slows the run a little",
		}, {
			Name: "trace", Scope: Command, File: OtherFile,
			Help: "save the tensors that pass between the stages in a safetensors `file`",
		},
	}},

	{modelSection, []Option{
		{
			Name: "model", Aliases: []string{"m"}, Scope: Model, File: ModelFile, Field: "Config.Model",
			KnownAs: []string{"checkpoint", "ckpt_name"},
			Help:    "`model` to run: a name from reel models, a checkpoint, a folder, or OWNER/REPO on Hugging Face", Default: "the built-in demo",
		},
		partOption("diffusion-model", models.Diffusion, "Config.DiffusionModel", "diffusion model `file`: the transformer (DiT) or UNet"),
		partOption("llm", models.TextEncoder, "Config.TextEncoder", "text encoder `file` or Hugging Face folder; --t5xxl names a T5, first or second", "clip_l"),
		partOption("clip_g", models.TextEncoder2, "Config.TextEncoder2", "second text encoder `file`, such as CLIP-G or a T5 beside CLIP-L"),
		partOption("embeddings-connectors", models.TextProjection, "Config.TextProjection", "text projection `file`"),
		partOption("vae", models.VAE, "Config.VAE", "VAE `file`"),
		partOption("audio-vae", models.AudioVAE, "Config.AudioVAE", "audio VAE and vocoder `file`; without it a video is silent"),
		partOption("taesd", models.TinyVAE, "Config.TinyVAE", "tiny VAE (TAESD) `file`, which decodes faster and less exactly", "tae"),
		{
			Name: "taesd-preview-only", Kind: Bool, Scope: Model, Field: "Config.TinyVAEForPreviews", Needs: features{models.TinyVAE}, With: "taesd",
			Help: "use the tiny VAE only for live previews",
		}, {
			Name: "lora", Kind: List, File: LoRAFile, Field: "Request.LoRAs",
			Help: "apply a LoRA, as `FILE:WEIGHT`; or put <lora:NAME:WEIGHT> in the prompt",
		}, {
			Name: "lora-model-dir", File: Folder, Field: "Request.LoRAFolder",
			Help: "`folder` with the LoRAs that the prompt's tags name", Default: "the working folder",
		}, {
			Name: "embedding", Kind: List, File: ModelFile, Field: "Request.Embeddings", Needs: features{models.TextualInversion},
			ReplacedBy: []string{"embd-dir"}, KnownAs: []string{"textual_inversion"},
			Help: "textual inversion `file`, which a prompt uses by the file's name",
		}, {
			Name: "embd-dir", File: Folder, Needs: features{models.TextualInversion},
			KnownAs: []string{"embeddings_dir"},
			Help:    "`folder` with the textual inversions that the prompts name",
		}, {
			Name: "precision", Scope: Model, Field: "Config.Precision",
			Help: "compute `precision`: auto, never coarser than the file; f32, exact and slower; bf16; or int8 or fp8, faster and less exact", Default: "auto",
		}, {
			Name: "int8-attention", Kind: Bool, Scope: Model, Field: "Config.Int8Attention",
			KnownAs: []string{"use_sage_attention", "sage_attention"},
			Help:    "compute the diffusion model's attention scores in int8, as SageAttention does; faster on long videos, and less exact",
		},
	}},

	{"4. Input images, audio and video", []Option{
		{
			Name: "init-img", Aliases: []string{"i"}, File: ImageFile, Field: "Request.Image", NeedsOneOf: features{models.RoleInit, models.RoleFirstFrame},
			KnownAs: []string{"image", "input_image", "start_image"},
			Help:    "input image `file`: the first frame for image-to-video, or the init image for img2img",
		}, {
			Name: "end-img", File: ImageFile, Field: "Request.EndImage", Needs: features{models.RoleLastFrame},
			KnownAs: []string{"end_image", "last_image"},
			Help:    "image `file` for the last frame of a video",
		}, {
			Name: "mask", File: ImageFile, Field: "Request.Mask", NeedsOneOf: features{models.RoleMask, models.RoleTokenMask},
			KnownAs: []string{"mask_image"},
			Help:    "mask `file` for inpainting: white is regenerated, black is kept; with --init-video, an image or a video",
		}, {
			Name: "keyframe", Kind: List, File: KeyframeFile, Field: "Request.Keyframes", Needs: features{models.RoleKeyframe},
			Help: "image that the video passes through, as `FILE:FRAME` or FILE:FRAME:STRENGTH",
		}, {
			Name: "ref-image", Aliases: []string{"r"}, Kind: List, File: ImageFile, Field: "Request.References", Needs: features{models.RoleReference},
			Help: "reference image `file` for an image editing model, or of a video's subject",
		}, {
			Name: "ref-resolution", Kind: Int, Field: "Request.ReferenceResolution", Needs: features{models.ReferenceResolution}, NonZero: true,
			KnownAs: []string{"output_resolution"},
			Help:    "scale each reference image to the area of a square with this `side`; a lower one is faster", Default: fromModel,
		}, {
			Name: "ref-video", Kind: List, File: FootageFile, Field: "Request.ReferenceVideos", Needs: features{models.RoleReferenceVideo},
			Help: "reference video with its audio, for motion, camera or voice: a `file`, or a folder or pattern of frames",
		}, {
			Name: "ref-audio", Kind: List, File: AudioFile, Field: "Request.ReferenceAudio", Needs: features{models.RoleReferenceAudio},
			Help: "reference audio `file`, for a voice or music",
		}, {
			Name: "strength", Kind: Number, Field: "Request.Strength",
			KnownAs: []string{"denoise", "denoising_strength"},
			Help:    "`strength` from 0 to 1: the denoise of img2img and video-to-video, or how closely a video keeps its input frames",
			Default: "0.75 for img2img and video-to-video, otherwise 1",
		}, {
			Name: "image-crf", Kind: Int, Field: "Request.ImageCRF", Needs: features{models.ImageCRF},
			Help: "H.264 `CRF` at which input frames are compressed to look like video; 0 is off", Default: fromModel,
		}, {
			Name: "audio", File: AudioFile, Field: "Request.Audio", Needs: features{models.RoleAudio},
			Help: "input audio `file` that drives the video, for audio-to-video and lip sync",
		}, {
			Name: "continue", File: VideoFile, Field: "Request.Continue", Needs: features{models.RoleContinue},
			Help: "video `file` to extend: the result starts with its last frames",
		}, {
			Name: "continue-frames", Kind: Int, Needs: features{models.RoleContinue}, With: "continue", NonZero: true, Storage: ByPipeline,
			Help: "`frames` of overlap with the video to extend, rounded down to what the model can encode", Default: "9",
		}, {
			Name: "init-video", File: FootageFile, Field: "Request.InitVideo", Needs: features{models.RoleInitVideo},
			KnownAs: []string{"video", "input_video"},
			Help:    "video `file`, or folder or pattern of frames, for video-to-video; --hires upscales it, and --mask inpaints it",
		}, {
			Name: "retake", Kind: Span, Field: "Request.Retake", Needs: features{models.RoleTokenMask}, With: "init-video",
			Help: "make only this part of the init video again, as `START:END` in seconds",
		}, {
			Name: "regenerate", Field: "Request.Regenerate", Needs: features{models.RoleTokenMask, models.Audio}, With: "init-video",
			Help: "`streams` of the init video to make again: video, both, or audio, as for a silent video", Default: "video; both in a retake",
		}, {
			Name: "control-video", File: FootageFile, Field: "Request.ControlVideo", Needs: features{models.RoleControl, models.Video},
			KnownAs: []string{"reference_video"},
			Help:    "pose, depth or edge video to follow with an IC-LoRA: a `file`, or a folder or pattern of frames",
		}, {
			Name: "control-image", File: ImageFile, Field: "Request.ControlImage", Needs: features{models.RoleControlImage},
			KnownAs: []string{"controlnet_conditioning_image"},
			Help:    "pose, depth or edge image `file` to follow with the ControlNet of --control-net",
		}, {
			Name: "control-strength", Kind: Number, Field: "Request.ControlStrength", NeedsOneOf: features{models.RoleControl, models.RoleControlImage},
			With: "control-video", OrWith: "control-image", KnownAs: []string{"controlnet_conditioning_scale"},
			Help: "`strength` of the control video, from 0 to 1, or of the ControlNet, up to 2", Default: "1",
		}, {
			Name: "canny", Kind: Bool, Field: "Request.Canny", NeedsOneOf: features{models.RoleControl, models.RoleControlImage},
			With: "control-video", OrWith: "control-image",
			Help: "find the Canny edges of the control video or image, and follow those",
		},
	}},

	{"5. Hires fix (second stage)", []Option{
		{
			Name: "hires", Kind: Bool, Field: "Request.Hires", Needs: features{models.Hires},
			Help: "upscale the latent and denoise it again; -W and -H are the size before upscaling",
		}, {
			Name: "hires-upscaler", File: ModelFile, Field: "Request.Hires.Upscaler", Part: models.Upscaler, Needs: features{models.Upscaler}, With: "hires",
			Help: "latent upscaler `file`", Default: "the one that goes with --model",
		}, {
			Name: "hires-upscalers-dir", File: Folder, Needs: features{models.Upscaler}, With: "hires",
			Help: "`folder` with the file that --hires-upscaler names",
		}, {
			Name: "hires-lora", Kind: List, File: LoRAFile, Field: "Request.Hires.LoRAs", Part: models.HiresLoRA, Needs: features{models.Hires}, With: "hires",
			Help: "apply a LoRA in the second stage only, such as a distilled LoRA, as `FILE:WEIGHT`",
		}, {
			Name: "hires-scale", Kind: Number, Field: "Request.Hires.Scale", Needs: features{models.Hires}, With: "hires", NonZero: true,
			Help: "upscale `factor`; a model with a latent upscaler takes only that upscaler's", Default: "2",
		}, {
			Name: "hires-steps", Kind: Int, Field: "Request.Hires.Steps", Needs: features{models.Hires}, With: "hires",
			Help: "sampling `steps` of the second stage", Default: "the distilled schedule's, or as --steps",
		}, {
			Name: "hires-denoising-strength", Kind: Number, Field: "Request.Hires.Strength", Needs: features{models.Hires}, With: "hires",
			Help: "denoise `strength` of the second stage, up to 1", Default: "0.7, or the distilled schedule",
		}, {
			Name: "hires-sigmas", Kind: Numbers, Field: "Request.Hires.Sigmas", Needs: features{models.Hires}, With: "hires",
			ReplacedBy: []string{"hires-steps", "hires-denoising-strength"},
			Help:       "custom `sigmas` of the second stage, in place of its steps and strength",
		},
	}},

	{"6. Guidance", []Option{
		{
			Name: "negative-prompt", Aliases: []string{"n"}, Field: "Request.NegativePrompt", ReplacedBy: []string{"negative-prompt-file"},
			KnownAs: []string{"negative"},
			Help:    "negative prompt: `text` that CFG steers away from", Default: fromPreset,
		}, {
			Name: "negative-prompt-file", File: PromptFile, Field: "Request.NegativePrompt", ReplacedBy: []string{"negative-prompt"},
			Help: "read the negative prompt from a text `file`",
		}, {
			Name: "cfg-scale", Kind: Number, Field: "Request.Guidance.CFG",
			KnownAs: []string{"cfg", "guidance_scale"},
			Help:    "CFG `scale` (classifier-free guidance) of the image or video; 1 is off", Default: fromPreset,
		}, {
			Name: "high-noise-cfg-scale", Kind: Number, Field: "Request.HighNoise.CFG", Needs: features{models.Experts},
			ReplacedBy: []string{"cfg-scale"},
			Help:       "CFG `scale` of the high-noise expert", Default: "--cfg-scale if given, or the preset's",
		}, {
			Name: "stg-scale", Kind: Number, Field: "Request.Guidance.STG", Needs: features{models.STG}, Storage: IfTaken,
			Help: "STG `scale` (spatio-temporal guidance); 0 is off", Default: fromPreset,
		}, {
			Name: "stg-blocks", Kind: Ints, Field: "Request.STGBlocks", Needs: features{models.STG},
			Help: "transformer `blocks` that STG perturbs, such as 0,2", Default: fromPreset,
		}, {
			Name: "modality-scale", Kind: Number, Field: "Request.Guidance.Modality", Needs: features{models.Modality}, Storage: IfTaken,
			Help: "modality guidance `scale`, which keeps audio and video in sync; 1 is off", Default: fromPreset,
		}, {
			Name: "guidance-rescale", Kind: Number, Field: "Request.Guidance.Rescale",
			KnownAs: []string{"rescale_cfg"},
			Help:    "CFG rescale `factor` from 0 to 1, which counters the oversaturation of strong guidance", Default: fromPreset,
		}, {
			Name: "audio-cfg-scale", Kind: Number, Field: "Request.AudioGuidance.CFG", Needs: features{models.Audio}, Storage: IfTaken,
			Help: "CFG `scale` of the audio", Default: fromPreset,
		}, {
			Name: "audio-stg-scale", Kind: Number, Field: "Request.AudioGuidance.STG", Needs: features{models.Audio, models.STG}, Storage: IfTaken,
			Fallback: "stg-scale", ReplacedBy: []string{"stg-scale"},
			Help: "STG `scale` of the audio", Default: "as --stg-scale",
		}, {
			Name: "audio-modality-scale", Kind: Number, Field: "Request.AudioGuidance.Modality", Needs: features{models.Audio, models.Modality}, Storage: IfTaken,
			Fallback: "modality-scale", ReplacedBy: []string{"modality-scale"},
			Help: "modality guidance `scale` of the audio", Default: "as --modality-scale",
		}, {
			Name: "audio-guidance-rescale", Kind: Number, Field: "Request.AudioGuidance.Rescale", Needs: features{models.Audio}, Storage: IfTaken,
			Fallback: "guidance-rescale", ReplacedBy: []string{"guidance-rescale"},
			Help: "CFG rescale `factor` of the audio", Default: "as --guidance-rescale",
		}, {
			Name: "guidance", Kind: Number, Field: "Request.EmbeddedGuidance", Needs: features{models.Embedded},
			Help: "embedded guidance `scale` of a guidance-distilled model", Default: fromPreset,
		}, {
			Name: "clip-skip", Kind: Int, Field: "Request.ClipSkip", Needs: features{models.ClipSkip},
			Help: "CLIP skip: the text encoder's `layer` to use, where 1 is the last and 2 the one before", Default: fromModel,
		},
	}},

	{"7. Sampling", []Option{
		{
			Name: "preset", Field: "Request.Preset",
			Help: "`name` of the steps, sampler and guidance that the checkpoint was made for", Default: "detected from the model's files",
		}, {
			Name: "steps", Kind: Int, Field: "Request.Steps", NonZero: true,
			KnownAs: []string{"num_inference_steps"},
			Help:    "number of sampling `steps`", Default: fromPreset,
		}, {
			Name: "sampling-method", Field: "Request.Sampler",
			KnownAs: []string{"sampler", "sampler_name"},
			Help:    "`sampler` to denoise with", Default: fromPreset,
		}, {
			Name: "high-noise-steps", Kind: Int, Field: "Request.HighNoise.Steps", Needs: features{models.Experts}, ReplacedBy: []string{"moe-boundary"},
			Help: "`steps` of the high-noise expert, before the low-noise one's --steps", Default: "a part of --steps, by --moe-boundary",
		}, {
			Name: "moe-boundary", Kind: Number, Field: "Request.HighNoise.Boundary", Needs: features{models.Experts},
			KnownAs: []string{"boundary_ratio"},
			Help:    "lowest `sigma` at which the high-noise expert takes a step", Default: fromPreset,
		}, {
			Name: "high-noise-sampling-method", Field: "Request.HighNoise.Sampler", Needs: features{models.Experts},
			Help: "`sampler` of the high-noise expert", Default: "as --sampling-method",
		}, {
			Name: "eta", Kind: Number, Field: "Request.Eta",
			Help: "`fraction` of the noise that an ancestral sampler replaces in each step", Default: "the sampler's",
		}, {
			Name: "scheduler", Field: "Request.Schedule",
			Help: "`scheduler` that spaces the sigmas", Default: fromPreset,
		}, {
			Name: "flow-shift", Kind: Number, Field: "Request.FlowShift", Needs: features{models.FlowShift}, NonZero: true,
			KnownAs: []string{"shift"},
			Help:    "timestep `shift` of a flow model; a higher one spends more steps at high noise", Default: fromPreset,
		}, {
			Name: "sigmas", Kind: Numbers, Field: "Request.Sigmas", ReplacedBy: []string{"steps", "scheduler", "flow-shift"},
			Help: "custom `sigmas` in falling order, such as 1,0.5,0, in place of the steps and the scheduler",
		}, {
			Name: "rng", Field: "Request.RNG",
			Help: "noise `generator`: cuda, as in sd-cli and AUTOMATIC1111, or cpu, as PyTorch's on the CPU", Default: "cuda",
		}, {
			Name: "sampler-rng", Field: "Request.SamplerRNG",
			Help: "separate `generator` for the noise that a sampler adds in its steps", Default: "as --rng",
		}, {
			Name: "step-cache", Kind: Number, Field: "Request.StepCache",
			Help: "step cache `threshold`, such as 0.05: skip a step whose prediction would change by less than this fraction", Default: "off",
		}, {
			Name: "noise", File: TensorFile, Field: "Request.NoiseFile", ReplacedBy: []string{"seed"},
			Help: "safetensors `file` with the initial noise, in place of the seed's",
		},
	}},

	{"8. Device", []Option{
		{
			Name: "backend", Scope: Device, Field: "Config.Backend",
			KnownAs: []string{"device"},
			Help:    "`device` to run on: a GPU or the CPU from reel devices, such as cuda1, vulkan or cpu", Default: "auto, the fastest that works",
		}, {
			Name: "kernels", Scope: Device, Field: "Config.Kernels",
			Help: "`name` of a GPU's kernel set from reel devices, such as sm80 or f32", Default: "auto, the fastest that works",
		}, {
			Name: "max-vram", Kind: Size, Scope: Device, Field: "Config.MaxVRAM", unit: gibibyte,
			KnownAs: []string{"vram", "lowvram"},
			Help:    "VRAM `limit`, such as 7 (GiB) or 7500MiB; -2 leaves 2 GiB free; weights that do not fit are offloaded", Default: "all free VRAM",
		}, {
			Name: "max-ram", Kind: Size, Scope: Device, Field: "Config.MaxRAM", unit: gibibyte,
			Help: "RAM `limit`, such as 16 (GiB) or 7500MiB", Default: "none",
		}, {
			Name: "max-buffer", Kind: Size, Scope: Device, Field: "Config.MaxBuffer", unit: 1,
			Help: "`size` of the largest GPU allocation, such as 512MiB, for faulty drivers", Default: "the device's",
		}, {
			Name: "opencl-large-buffer", Kind: Bool, Scope: Device, Field: "Config.OpenCLLargeBuffer",
			Help: "let an Adreno GPU allocate past its usual limit",
		}, {
			Name: "threads", Aliases: []string{"t"}, Kind: Int, Scope: Device,
			Help: "number of CPU `threads`", Default: "all cores",
		},
	}},
}

// partOption is the option that names the file of one part of a model. Naming another model cancels it.
func partOption(name string, part models.Part, field, help string, aliases ...string) Option {
	return Option{
		Name: name, Aliases: aliases, Scope: Model, File: ModelFile, Field: field, Part: part, Needs: features{part},
		ReplacedBy: []string{"model"}, Help: help,
	}
}
