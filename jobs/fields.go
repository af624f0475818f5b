// Package jobs describes a job as fields that are named like the long flags of reel generate, and runs jobs: one at a
// time, from a file, or on many machines.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package jobs

import (
	"strings"

	"github.com/reel/reel/pipeline"
)

// The help sorts its sections by name.
var (
	clip     = section{"1. What to make", Result}
	output   = section{"2. Output", Output}
	model    = section{"3. Model", Model}
	given    = section{"4. Given pictures and sound", Result}
	hires    = section{"5. Second stage", Result}
	guidance = section{"6. Guidance", Result}
	sampling = section{"7. Sampling", Result}
	device   = section{"8. Device", Device}
)

const preset, picture = "the preset's", "the picture's"

// Fields is all that can be said about a job and the process that runs it.
var Fields = []Field{
	device.text("backend", "`NAME` from reel devices, such as cpu, vulkan or cuda1 (default: auto, the fastest that works)"),
	device.size("max-vram", "`SIZE` of device memory to stay under, such as 7 or 7500MiB; a bare number is GiB; -2 leaves 2 free", "what is free", 1<<30),
	device.size("max-ram", "`SIZE` of the host's memory to stay under, likewise", "no cap", 1<<30),
	device.size("max-buffer", "`SIZE` of the largest GPU allocation, such as 1MiB, for faulty drivers", "the device's", 1),
	device.toggle("opencl-large-buffer", "let an Adreno allocate past its usual limit"),
	device.whole("threads t", "`N` threads on the processor", "all cores"),

	clip.text("prompt p", "`TEXT` that says what to show and what to hear"),
	clip.file("prompt-file", "`FILE` with that text"),
	clip.whole("width W", "in `PIXELS`, rounded up to what the model can make", "the model's, in a given picture's shape"),
	clip.whole("height H", "in `PIXELS`", "likewise"),
	clip.whole("video-frames", "`N` frames, rounded down to 8k+1; 1 is a picture", "121; demo 25"),
	clip.number("fps", "`N` frames a second", "24"),
	clip.whole("seed s", "`N` that picks the noise; a negative one is replaced at random", "42"),

	output.file("output o", "`FILE`: .mp4, .webm, .avi, .gif, .webp, .png, .jpg, .wav or frame_%04d.png (default: a new output.mp4 or .png)"),
	output.whole("batch-count b", "`N` results, with seeds that count up, as name_0, name_1 and so on", "1"),
	output.whole("output-begin-idx", "the first `N` in those names, or in place of %d", "0"),
	output.file("from", "picture or clip `FILE` that reel wrote, to make again; other flags change its settings").of(Command),
	output.toggle("disable-image-metadata", "do not store the settings in the output"),
	output.text("preview", "`MODE`: vae, tae or proj keeps a small picture up to date while sampling (default: none)").of(Command),
	output.file("preview-path", "`FILE` for that picture (default: preview.png)").of(Command),
	output.whole("preview-interval", "`N` steps between previews", "1").of(Command),
	output.toggle("dry-run", "check the job and print how it would use the device, without running it").of(Command),
	output.toggle("profile", "print the time of each stage by op, which slows the run a little").of(Command),
	output.file("trace", "safetensors `FILE` to write with the tensors between the stages").of(Command),

	model.file("model m", "a `NAME` from reel models, a file, a folder, or OWNER/REPO on the hub (default: the built-in demo)"),
	model.file("diffusion-model", "`FILE` with the transformer or UNet"),
	model.file("llm clip_l", "`FILE` or Hugging Face folder with the text encoder"),
	model.file("clip_g", "`FILE` with the second text encoder"),
	model.file("embeddings-connectors", "`FILE` with the text projections"),
	model.file("vae", "`FILE` with the VAE"),
	model.file("audio-vae", "`FILE` with the audio VAE and vocoder; without it there is no sound"),
	model.file("taesd tae", "`FILE` with a tiny VAE, which decodes pictures quickly and roughly"),
	model.toggle("taesd-preview-only", "use that only for previews"),
	model.files("lora", "`FILE:WEIGHT` of a LoRA; may be repeated; or put <lora:NAME:WEIGHT> in the prompt").of(Result),
	model.file("lora-model-dir", "`FOLDER` with the LoRAs that the prompt names (default: .)").of(Result),
	model.text("precision", "`NAME`: auto; f32, exact and slower; or fp8, faster and less exact (default: auto)"),

	given.file("init-img i", "picture `FILE`: the first frame, or what a model of pictures starts from"),
	given.file("end-img", "picture `FILE`: the last frame"),
	given.files("keyframe", "`FILE:FRAME` or FILE:FRAME:STRENGTH of a picture to pass through; may be repeated"),
	given.number("strength", "`SHARE`, 0 to 1: how firmly given frames are held, or how much of a picture is painted anew", "1; pictures 0.75"),
	given.whole("image-crf", "H.264 `QUALITY` at which given frames are compressed to look like video; 0 is off", "33"),
	given.file("mask", "picture `FILE`, white where a model of pictures paints anew"),
	given.file("audio", "sound `FILE` to animate to"),
	given.file("continue", "clip `FILE` whose end the new one starts with"),
	given.whole("continue-frames", "`N` frames of that end, rounded down to 8k+1", "9"),

	hires.toggle("hires", "enlarge the result in a second stage; -W and -H are the size before"),
	hires.file("hires-upscaler", "`FILE` with a video model's latent upscaler (default: the one that goes with --model)"),
	hires.file("hires-upscalers-dir", "`FOLDER` that has that file"),
	hires.files("hires-lora", "`FILE:WEIGHT` of a LoRA for this stage alone, such as dev's distilled one"),
	hires.number("hires-scale", "`FACTOR` for a model of pictures", "2"),
	hires.whole("hires-steps", "`N` steps", "3 if distilled, else as --steps"),
	hires.number("hires-denoising-strength", "`SHARE` of a whole schedule to run", "0.7, or the distilled schedule"),
	hires.text("hires-sigmas", "`LIST` of noise levels, in place of those two"),

	guidance.text("negative-prompt n", "`TEXT` to steer away from (default: for video, a list of common defects)"),
	guidance.file("negative-prompt-file", "`FILE` with that text"),
	guidance.number("cfg-scale", "`WEIGHT` of the prompt against the negative one, for the picture; 1 is off", preset),
	guidance.number("stg-scale", "`WEIGHT` of spatio-temporal guidance; 0 is off", preset),
	guidance.text("stg-blocks", "`LIST` of the blocks that it perturbs, such as 0,2 (default: 28)"),
	guidance.number("modality-scale", "`WEIGHT` that ties sound and picture together; 1 is off", preset),
	guidance.number("guidance-rescale", "`SHARE`, 0 to 1, by which the guided contrast is drawn back", preset),
	guidance.number("audio-cfg-scale", "that `WEIGHT` for the sound", preset),
	guidance.number("audio-stg-scale", "that `WEIGHT` for the sound", picture),
	guidance.number("audio-modality-scale", "that `WEIGHT` for the sound", picture),
	guidance.number("audio-guidance-rescale", "that `SHARE` for the sound", picture),
	guidance.number("guidance", "`SCALE` for a model that takes one as an input", preset),
	guidance.whole("clip-skip", "`N`: take CLIP's last layer (1), the one before (2) and so on", "the model's"),

	sampling.text("preset", "`NAME`, such as dev, distilled or turbo (default: by the model's file)"),
	sampling.whole("steps", "`N` denoising steps", preset),
	sampling.text("sampling-method", "`NAME`: "+strings.Join(pipeline.Samplers(), ", ")+" (default: the preset's)"),
	sampling.number("eta", "`SHARE` of the noise that an ancestral sampler replaces", "the sampler's"),
	sampling.text("scheduler", "`NAME`: "+strings.Join(pipeline.Schedules(), ", ")+" (default: the preset's)"),
	sampling.number("flow-shift", "`FACTOR` that bends a flow model's schedule towards high noise", preset),
	sampling.text("sigmas", "`LIST` of falling noise levels, in place of steps and schedule"),
	sampling.text("rng", "`NAME`: cuda, for sd-cli's noise, or cpu, for that of PyTorch on a processor (default: cuda)"),
	sampling.text("sampler-rng", "`NAME` of a separate generator for the noise that a sampler adds in its steps (default: that of --rng)"),
	sampling.number("step-cache", "skip the model where its answer would change by less than this `SHARE`, such as 0.05", "off"),
	sampling.file("noise", "safetensors `FILE` with the starting noise"),
}

// PartFields names the field that gives each part of a model.
var PartFields = map[pipeline.Part]string{
	pipeline.PartDiffusionModel: "diffusion-model", pipeline.PartTextEncoder: "llm", pipeline.PartTextEncoder2: "clip_g",
	pipeline.PartTextProjection: "embeddings-connectors", pipeline.PartVAE: "vae", pipeline.PartTinyVAE: "taesd",
	pipeline.PartAudioVAE: "audio-vae", pipeline.PartUpscaler: "hires-upscaler", pipeline.PartHiresLoRA: "hires-lora",
}
