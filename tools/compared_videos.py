"""How compare.py runs the video models, with what each of diffusers' pipelines needs to do the same job as reel."""

import json
import subprocess
from fractions import Fraction
from functools import partialmethod
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
import transformers
from comparison import Family, Options, Sampling, Tensors, as_tokens, latent_statistics
from diffusers.modular_pipelines.minimax_h3 import references
from diffusers.pipelines.ltx2 import pipeline_ltx2
from diffusers.pipelines.ltx2.pipeline_ltx2_ic_lora import LTX2ReferenceCondition
from diffusers.pipelines.ltx2.utils import DISTILLED_SIGMA_VALUES
from PIL import Image
from safetensors import safe_open
from transformers import Qwen2VLImageProcessorPil, Qwen3VLProcessor


def read_media(path: Path) -> Options:
    """The frames and fps, and the stereo audio and sample_rate, of a file that has them."""

    def output(program: str, arguments: str) -> bytearray:
        return bytearray(subprocess.check_output([program, "-v", "error", "-i", f"file:{path}", *arguments.split()]))

    media: Options = {}
    for stream in json.loads(output("ffprobe", "-show_streams -of json"))["streams"]:
        if stream["codec_type"] == "video" and not stream["disposition"]["attached_pic"]:
            pixels = np.frombuffer(output("ffmpeg", "-f rawvideo -pix_fmt rgb24 -"), np.uint8)
            media["frames"] = list(map(Image.fromarray, pixels.reshape(-1, stream["height"], stream["width"], 3)))
            media["fps"] = float(Fraction(stream["r_frame_rate"]))
        elif stream["codec_type"] == "audio":
            media["audio"] = torch.frombuffer(output("ffmpeg", "-f f32le -ac 2 -"), dtype=torch.float32).view(-1, 2).T
            media["sample_rate"] = int(stream["sample_rate"])
    return media


class LTX(Family):
    """A distilled folder, known by its plain scheduler, takes its own 8 steps without guidance."""

    defaults = {"width": 512, "height": 320, "frames": 25, "cfg_scale": 3.0}
    takes = "control-video"
    downscale = 1  # of the control video, as an IC-LoRA says

    def is_distilled(self) -> bool:
        return not self.config("scheduler/scheduler_config.json").get("use_dynamic_shifting")

    def is_ancestral(self) -> bool:
        return "Ancestral" in self.index["scheduler"][1]

    def pipeline(self) -> str:
        return "LTX2InContextPipeline" if self.args.control_video else "LTX2Pipeline"

    def flags(self) -> Options:
        if self.is_distilled():
            return {"preset": "distilled", "sampling-method": None if self.is_ancestral() else "euler", "steps": 8}
        return {"preset": "dev", "audio-cfg-scale": 7} | super().flags()

    def load_lora(self, pipe: Any, path: Path, **options: Any) -> None:
        super().load_lora(pipe, path, **options)
        self.downscale = int((safe_open(path, "pt").metadata() or {}).get("reference_downscale_factor", self.downscale))

    def prepare(self, pipe: Any) -> Options:
        """The patches and hooks do what the official pipeline does and diffusers' does not."""
        a, network, seen = self.args, pipe.transformer, {}

        def mark_first_frame(inputs: Options) -> None:
            tokens = torch.arange(inputs["hidden_states"].shape[1], device=a.device)
            inputs["video_keyframes_mask"] = (tokens < inputs["height"] * inputs["width"])[None, :, None]
            seen.update(inputs)

        self.before(network, mark_first_frame)
        shift, ancestral = pipeline_ltx2.calculate_shift, diffusers.LTXEulerAncestralRFScheduler
        self.patch(pipeline_ltx2, "calculate_shift", lambda _, *line: shift(4096, *line))
        generator = torch.Generator().manual_seed(a.seed + 10000)
        self.patch(ancestral, "step", partialmethod(ancestral.step, generator=generator))
        self.record("context.video", pipe.connectors, lambda _, embeds: embeds[0][-1])
        self.record("context.audio", pipe.connectors, lambda _, embeds: embeds[1][-1])

        block = 28 * network.config.num_layers // 48
        options = {"guidance_scale": a.cfg_scale, "spatio_temporal_guidance_blocks": [block]}
        if self.is_distilled():
            off = {"guidance_scale": 1.0, "modality_scale": 1.0, "stg_scale": 0.0, "guidance_rescale": 0.0}
            options = {stream + name: value for stream in ("", "audio_") for name, value in off.items()}
            options["sigmas"] = [*DISTILLED_SIGMA_VALUES, *[0.0] * self.is_ancestral()]
        if a.control_video:  # each token's own timestep gives its cross-stream scale and shift
            hook = network.av_cross_attn_video_scale_shift.register_forward_pre_hook
            self.corrections.enter_context(hook(lambda *_: seen["timestep"].flatten()))
            options["reference_conditions"] = LTX2ReferenceCondition(read_media(a.control_video)["frames"])
            options["reference_downscale_factor"] = self.downscale
        return options

    def stages_of(self, pipe: Any, result: Any, *samplings: Sampling) -> Tensors:
        (video, audio), a = samplings, self.args
        tokens = (a.frames + 7) // 8 * (a.height // 32) * (a.width // 32)  # a control video's follow
        stages = {"sigmas": video.sigmas, "x0.video": video.flow_x0(), "x0.audio": audio.flow_x0()}
        stages["latent.video"] = self.latent[0, :tokens].T
        stages["latent.audio"] = audio.last[0][0].unflatten(1, (8, -1)).transpose(0, 1)
        return stages | {"frames": result.frames[0].transpose(0, 1), "waveform": result.audio}


class Wan(Family):
    """The preset `distilled` is the 4-step LoRAs' recipe."""

    defaults = {"width": 512, "height": 320, "frames": 17, "cfg_scale": 4.0, "preset": "base"}
    takes = "preset high-noise-cfg-scale init-img init-video strength"

    def has_experts(self) -> bool:
        return (self.args.folder / "transformer_2").exists()

    def pipeline(self) -> str:
        if self.args.init_video and (self.has_experts() or self.args.init_img):
            raise ValueError("diffusers starts from a video only with one transformer, and without an image")
        if self.args.init_video:
            self.strength()
        elif self.args.strength is not None:
            raise ValueError("--strength needs --init-video")
        task = "VideoToVideo" if self.args.init_video else "ImageToVideo" if self.args.init_img else ""
        return f"Wan{task}Pipeline"

    def load(self, **components: Any) -> Any:
        pipe = super().load()
        pipe.vae_scale_factor_spatial = pipe.vae.config.scale_factor_spatial  # video to video does not know the 5B's
        if self.args.preset == "distilled":  # the sigmas 1, 3/4, 1/2 and 1/4, shifted by 5
            pipe.scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=5.0)
            pipe.scheduler.sigma_min = 1 / self.args.steps
            pipe.register_to_config(boundary_ratio=0.875 if self.has_experts() else None)
        return pipe

    def load_lora(self, pipe: Any, path: Path, **options: Any) -> None:
        """It changes the expert that its name says, or both."""
        is_high, is_low = (word in path.name.lower() for word in ("high", "low"))
        if is_high or not is_low or not self.has_experts():
            super().load_lora(pipe, path, **options)
        if self.has_experts() and (is_low or not is_high):
            super().load_lora(pipe, path, load_into_transformer_2=True, **options)

    def prepare(self, pipe: Any) -> Options:
        a, decode, (mean, std) = self.args, pipe.vae.decode, latent_statistics(pipe.vae)

        def see_latent(latent: torch.Tensor, **kwargs: Any) -> Any:  # the 5B's first frame is put back after the steps
            self.latent = (latent - mean) / std
            return decode(latent, **kwargs)

        self.record("context.video", pipe.transformer, lambda inputs, _: inputs["encoder_hidden_states"])
        self.patch(pipe.vae, "decode", see_latent)
        options = {"guidance_scale": a.high_noise_cfg_scale or a.cfg_scale}
        options["guidance_scale_2"] = a.cfg_scale if self.has_experts() else None
        if a.init_video:
            options |= {"video": read_media(a.init_video)["frames"][: a.frames], "num_frames": None}
            options["strength"] = self.strength()
        return options

    def stages_of(self, pipe: Any, result: Any, *samplings: Sampling) -> Tensors:
        (video,) = samplings
        if self.args.init_img and pipe.config.expand_timesteps:  # the 5B sees its first frame, and not that noise
            video.noise[:, :, 0] = self.latent[:, :, 0]
        stages = {"sigmas": video.sigmas, "x0.video": as_tokens(video.flow_x0()), "latent.video": self.latent}
        return stages | {"frames": result.frames[0].transpose(0, 1)}


def wan_condition(vae: Any, frames: int, first: torch.Tensor, last: torch.Tensor | None = None) -> torch.Tensor:
    """I2V's further channels, for videos [1, 3, frames, height, width] from -1 to 1 at the start and at the end."""
    mean, std = latent_statistics(vae)
    video, known = mean.new_zeros(1, 3, frames, *first.shape[3:]), mean.new_zeros(frames)
    video[:, :, : first.shape[2]], known[: first.shape[2]] = first, 1
    if last is not None:
        video[:, :, -1:], known[-1] = last, 1
    latent = (vae.encode(video).latent_dist.mean - mean) / std
    mask = torch.cat([known[:1].repeat(3), known]).view(-1, 4).T[None, :, :, None, None]
    return torch.cat([mask.expand(1, 4, *latent.shape[2:]), latent], dim=1)


class WanImageToVideo(Wan):
    takes = "preset high-noise-cfg-scale init-img end-img continue"

    def pipeline(self) -> str:
        return "WanImageToVideoPipeline"

    def prepare(self, pipe: Any) -> Options:
        a, continued = self.args, vars(self.args)["continue"]
        last = a.end_img and Image.open(a.end_img)
        options = super().prepare(pipe) | {"last_image": last}
        if a.init_img and not continued:
            return options
        # diffusers' pipeline starts from one frame, so for several or none its condition is replaced.
        frames = read_media(continued)["frames"][-9:] if continued else []
        frames = frames[(len(frames) - 1) % 4 :]  # the last 4k+1
        blank = Image.new("RGB", (a.width, a.height))
        video = pipe.video_processor.preprocess_video([*frames, last or blank], a.height, a.width)
        condition = wan_condition(pipe.vae, a.frames, video[:, :, :-1], video[:, :, -1:] if last else None)
        usual = pipe.prepare_latents
        self.patch(pipe, "prepare_latents", lambda *args: (usual(*args)[0], condition))
        return options | {"image": blank}


class VideoProcessor:
    """Stands in for transformers', which needs torchvision, for videos that need no resizing."""

    temporal_patch_size = 2

    def __init__(self, image_processor: Qwen2VLImageProcessorPil) -> None:
        self.image_processor = image_processor

    def __call__(self, videos: list[np.ndarray], **_: Any) -> Tensors:
        """An image's patches have it twice, where a video's have two frames."""
        patches, grids = [], []
        for video in videos:
            frames = [*video, *video[-1:]][: (len(video) + 1) // 2 * 2]
            images = self.image_processor(images=frames, return_tensors="pt")
            pairs = images["pixel_values"].reshape(len(frames) // 2, 2, -1, 3, 2, 256)[..., 0, :]
            patches.append(pairs.permute(0, 2, 3, 1, 4).flatten(2).flatten(0, 1))
            grids.append([len(frames) // 2, *images["image_grid_thw"][0, 1:]])
        return {"pixel_values_videos": torch.cat(patches), "video_grid_thw": torch.tensor(grids)}


class Processor(Qwen3VLProcessor):
    """It takes that mock."""

    def check_argument_for_proper_class(self, argument_name: str, argument: Any) -> Any:
        return type(argument)


class H3(Family):
    """It has no guidance. References take the folder's other transformer."""

    defaults = {"width": 512, "height": 288, "frames": 22}
    takes = "init-img end-img ref-image ref-video ref-audio"

    def transformer(self) -> str:
        return "transformer_ref" if self.args.ref_image or self.args.ref_video or self.args.ref_audio else "transformer"

    def flags(self) -> Options:
        other = self.args.folder / "transformer_ref" if self.transformer() == "transformer_ref" else None
        return {"preset": "full", "cfg-scale": self.args.cfg_scale, "diffusion-model": other}

    def load(self, **components: Any) -> Any:
        """The index names the Hub's repository for each component, so they are read from the folder here."""
        folder, dtype = self.args.folder, getattr(torch, self.args.dtype)
        for name, kind in {
            "text_encoder": transformers.Qwen3VLForConditionalGeneration,
            self.transformer(): diffusers.MiniMaxH3Transformer3DModel,
            "vae": diffusers.AutoencoderKLMiniMaxH3,
            "audio_vae": diffusers.AutoencoderKLMiniMaxH3Audio,
        }.items():
            components[name] = kind.from_pretrained(folder / name, dtype=dtype).to(self.args.device)
        for name in "scheduler", "audio_scheduler":
            components[name] = diffusers.MiniMaxH3Scheduler.from_pretrained(folder / name)
        components |= {name: size for name, size in self.index.items() if name.endswith(("short_edge", "max_pixels"))}
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "tokenizer")
        images = Qwen2VLImageProcessorPil.from_pretrained(folder / "processor")
        pipe = diffusers.MiniMaxH3ModularPipeline()
        processor = Processor(images, tokenizer, VideoProcessor(images))
        pipe.update_components(tokenizer=tokenizer, processor=processor, **components)
        return self.with_loras(pipe)

    def prepare(self, pipe: Any) -> Options:
        a = self.args
        self.record("context.video", getattr(pipe, self.transformer()).token_refiner, lambda _, embeds: embeds)
        self.patch(type(pipe), "min_duration", 0)  # diffusers refuses under 5 s
        shown = [references.MiniMaxH3ImageReference(Image.open(path)) for path in a.ref_image or []]
        shown += [references.MiniMaxH3VideoReference(**read_media(path)) for path in a.ref_video or []]
        shown += [references.MiniMaxH3AudioReference(**read_media(path)) for path in a.ref_audio or []]
        options = {"references": shown or None, "last_image": a.end_img and Image.open(a.end_img)}
        options["num_inference_steps"] = a.steps + 1  # diffusers counts the last sigma, 0
        return options | {"negative_prompt": None, "callback_on_step_end": None}

    def stages_of(self, pipe: Any, result: Any, *samplings: Sampling) -> Tensors:
        latent = result.get("latents")
        _, channels, frames, rows, columns = latent.shape
        video_x0, audio_x0 = (s.noise + s.sigmas[0] * s.prediction for s in samplings)  # it predicts toward the data
        patches = video_x0.reshape(frames, rows // 2, columns // 2, channels, 2, 2)
        stages = {"sigmas": samplings[0].sigmas, "x0.video": patches.permute(0, 1, 4, 2, 5, 3).reshape(-1, channels)}
        stages |= {"x0.audio": audio_x0.unflatten(0, (2, -1)).transpose(0, 1), "latent.video": latent}
        stages |= {"latent.audio": result.get("audio_latents").mT, "frames": result.get("videos")[0].transpose(0, 1)}
        return stages | {"waveform": result.get("audio")}
