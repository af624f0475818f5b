"""Runs reel and diffusers on one diffusers folder with one seed, and prints reel's error stage by stage.

It takes Stable Diffusion 1, 2 and XL, Z-Image, LTX-2.3 and 2.5, Wan and MiniMax-H3. The exit code is 1 if a stage is
over the tolerance, and 2 if a program could not run.
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any
from unittest import mock

import diffusers
import ltx_folders
import minimax_h3
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]
Options = dict[str, Any]

# In the order in which they are computed, under the names that `reel generate --trace` gives them.
STAGES = ["context.video", "context.audio", "sigmas", "x0.video", "x0.audio"]
STAGES += ["latent.video", "latent.audio", "frames", "waveform"]


@dataclass
class Sampling:
    """What one scheduler was given in its first step, and what it returned in its first and its last."""

    sigmas: torch.Tensor
    prediction: torch.Tensor
    noise: torch.Tensor
    first: Any
    last: Any

    def flow_x0(self) -> torch.Tensor:
        return self.noise - self.sigmas[0] * self.prediction


@contextmanager
def watch(scheduler: Any) -> Iterator[list[Sampling]]:
    """Records each scheduler of this one's class, in the order of their first steps: video, then audio."""
    step, seen = type(scheduler).step, {}
    samplings: list[Sampling] = []

    @wraps(step)
    def recording(self: Any, prediction: Any, timestep: Any, sample: Any, *args: Any, **kwargs: Any) -> Any:
        noise = sample.clone()
        result = step(self, prediction, timestep, sample, *args, **kwargs)
        if self not in seen:
            seen[self] = Sampling(getattr(self, "sigmas", torch.empty(0)), prediction, noise, result, result)
            samplings.append(seen[self])
        seen[self].last = result
        return result

    with mock.patch.object(type(scheduler), "step", recording):
        yield samplings


def as_tokens(latent: torch.Tensor) -> torch.Tensor:
    """[1, channels, ...] as [tokens, channels]."""
    return latent[0].flatten(1).T


class Family:
    """Says which flags make reel do what a diffusers pipeline does, and runs that pipeline."""

    defaults: Options  # for the arguments that were not given
    takes_image = False

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.stages: Tensors = {}
        for name, value in self.defaults.items():
            if getattr(args, name) is None:
                setattr(args, name, value)

    def config(self, path: str) -> Options:
        return json.loads((self.args.folder / path).read_text())

    def load(self, **components: Any) -> Any:
        dtype = getattr(torch, self.args.dtype)
        pipe = diffusers.DiffusionPipeline.from_pretrained(self.args.folder, dtype=dtype, **components)
        return pipe.to(self.args.device)

    def options(self, **own: Any) -> Options:
        a = self.args
        options = {"prompt": a.prompt, "width": a.width, "height": a.height, "num_inference_steps": a.steps}
        options |= {"generator": torch.Generator().manual_seed(a.seed), "output_type": "pt"}
        if a.frames > 1:
            options["num_frames"] = a.frames
        if a.image:
            options["image"] = Image.open(a.image)
        return options | own

    def guidance_flags(self) -> Options:
        return {"cfg-scale": self.args.cfg_scale, "negative-prompt": self.args.negative_prompt}

    def flags(self) -> Options:
        raise NotImplementedError

    def run(self) -> None:
        """Fills in the stages."""
        raise NotImplementedError


class StableDiffusion(Family):
    """Both programs sample with Euler, unless the folder is an LCM's."""

    defaults = {"width": 512, "height": 512, "frames": 1, "cfg_scale": 7.0}

    def is_lcm(self) -> bool:
        return self.config("scheduler/scheduler_config.json")["_class_name"] == "LCMScheduler"

    def embeds_guidance(self) -> bool:
        return self.config("unet/config.json").get("time_cond_proj_dim") is not None

    def flags(self) -> Options:
        sampler, schedule = ("lcm", "lcm") if self.is_lcm() else ("euler", "discrete")
        guidance = {"guidance": self.args.cfg_scale, "cfg-scale": 1} if self.embeds_guidance() else None
        return {"sampling-method": sampler, "scheduler": schedule} | (guidance or self.guidance_flags())

    def run(self) -> None:
        is_xl = (self.args.folder / "text_encoder_2").exists()
        pipe = self.load(**{"add_watermarker": False} if is_xl else {"safety_checker": None})
        if not self.is_lcm():
            plain = {"timestep_spacing": "linspace", "use_karras_sigmas": False}
            pipe.scheduler = diffusers.EulerDiscreteScheduler.from_config(pipe.scheduler.config, **plain)

        def see_prompt(_: Any, __: Any, inputs: Options) -> None:
            self.stages["context.video"] = inputs["encoder_hidden_states"][-1]

        pipe.unet.register_forward_pre_hook(see_prompt, with_kwargs=True)
        negative = {} if self.embeds_guidance() else {"negative_prompt": self.args.negative_prompt}
        with watch(pipe.scheduler) as samplings:
            self.stages["frames"] = pipe(**self.options(guidance_scale=self.args.cfg_scale, **negative)).images
        (video,) = samplings
        self.stages |= {"x0.video": as_tokens(video.first[1]), "latent.video": video.last[0]}
        if not self.is_lcm():  # whose scheduler has no sigmas
            self.stages["sigmas"] = video.sigmas


class ZImage(Family):
    defaults = {"width": 512, "height": 512, "frames": 1, "cfg_scale": 1.0}

    def flags(self) -> Options:
        return self.guidance_flags()

    def run(self) -> None:
        pipe = self.load()
        refiner = pipe.transformer.context_refiner[-1]
        refiner.register_forward_hook(lambda _, __, embeds: self.stages.update({"context.video": embeds[0]}))
        guidance = {"guidance_scale": self.args.cfg_scale - 1, "negative_prompt": self.args.negative_prompt}
        with watch(pipe.scheduler) as samplings:
            self.stages["frames"] = pipe(**self.options(**guidance)).images
        (video,) = samplings
        self.stages |= {"sigmas": video.sigmas, "x0.video": as_tokens(video.flow_x0()), "latent.video": video.last[0]}


class LTX(Family):
    """A distilled folder, known by its plain scheduler, takes its own 8 steps without guidance."""

    defaults = {"width": 512, "height": 320, "frames": 25, "cfg_scale": 3.0}

    def is_distilled(self) -> bool:
        return not self.config("scheduler/scheduler_config.json").get("use_dynamic_shifting")

    def flags(self) -> Options:
        if self.is_distilled():
            return {"preset": "distilled", "sampling-method": "euler", "steps": 8}
        return {"preset": "dev", "audio-cfg-scale": 7} | self.guidance_flags()

    def run(self) -> None:
        pipe = self.load()
        own = {"guidance_scale": self.args.cfg_scale, "negative_prompt": self.args.negative_prompt}
        own["spatio_temporal_guidance_blocks"] = [28 * pipe.transformer.config.num_layers // 48]
        if self.is_distilled():
            own = {"sigmas": ltx_folders.DISTILLED_SIGMA_VALUES} | ltx_folders.UNGUIDED

        def see_prompt(_: Any, __: Any, embeds: Any) -> None:
            self.stages["context.video"], self.stages["context.audio"] = embeds[0][-1], embeds[1][-1]

        pipe.connectors.register_forward_hook(see_prompt)
        with ltx_folders.corrected(pipe, marks_first_frame=True), watch(pipe.scheduler) as samplings:
            result = pipe(**self.options(**own))
        video, audio = samplings
        self.stages |= {"sigmas": video.sigmas, "x0.video": video.flow_x0(), "x0.audio": audio.flow_x0()}
        self.stages["latent.video"] = video.last[0][0].T
        self.stages["latent.audio"] = audio.last[0][0].unflatten(1, (8, -1)).transpose(0, 1)
        self.stages |= {"frames": result.frames[0].transpose(0, 1), "waveform": result.audio}


class Wan(Family):
    """Both experts take the one guidance scale."""

    defaults = {"width": 512, "height": 320, "frames": 17, "cfg_scale": 4.0}

    def flags(self) -> Options:
        flags = {"preset": "base"} | self.guidance_flags()
        if (self.args.folder / "transformer_2").exists():
            flags["high-noise-cfg-scale"] = self.args.cfg_scale
        return flags

    def run(self) -> None:
        pipe = self.load()
        guidance = {"guidance_scale": self.args.cfg_scale, "negative_prompt": self.args.negative_prompt}

        def see_prompt(_: Any, __: Any, inputs: Options) -> None:
            self.stages.setdefault("context.video", inputs["encoder_hidden_states"])

        pipe.transformer.register_forward_pre_hook(see_prompt, with_kwargs=True)
        with watch(pipe.scheduler) as samplings:
            self.stages["frames"] = pipe(**self.options(**guidance)).frames[0].transpose(0, 1)
        (video,) = samplings
        self.stages |= {"sigmas": video.sigmas, "x0.video": as_tokens(video.flow_x0()), "latent.video": video.last[0]}


class WanImageToVideo(Wan):
    takes_image = True


class MiniMaxH3(Family):
    """It has no guidance. diffusers counts the last sigma, 0, as a step."""

    defaults = {"width": 512, "height": 288, "frames": 22}
    takes_image = True

    def flags(self) -> Options:
        return {"preset": "full", "cfg-scale": self.args.cfg_scale}

    def load(self, **components: Any) -> Any:
        """The index names the Hub's repository for each component, so they are read from the folder here."""
        folder, dtype = self.args.folder, getattr(torch, self.args.dtype)
        for name, kind in {
            "text_encoder": transformers.Qwen3VLForConditionalGeneration,
            "transformer": diffusers.MiniMaxH3Transformer3DModel,
            "vae": diffusers.AutoencoderKLMiniMaxH3,
            "audio_vae": diffusers.AutoencoderKLMiniMaxH3Audio,
        }.items():
            components[name] = kind.from_pretrained(folder / name, dtype=dtype).to(self.args.device)
        for name in "scheduler", "audio_scheduler":
            components[name] = diffusers.MiniMaxH3Scheduler.from_pretrained(folder / name)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "tokenizer")
        images = transformers.Qwen2VLImageProcessorPil.from_pretrained(folder / "processor")
        pipe = diffusers.MiniMaxH3ModularPipeline()
        processor = minimax_h3.Processor(images, tokenizer, minimax_h3.VideoProcessor(images))
        pipe.update_components(tokenizer=tokenizer, processor=processor, **components)
        return pipe

    def run(self) -> None:
        pipe = self.load()
        refiner = pipe.transformer.token_refiner
        refiner.register_forward_hook(lambda _, __, embeds: self.stages.update({"context.video": embeds}))
        any_length = mock.patch.object(type(pipe), "min_duration", 0)  # diffusers refuses under 5 s
        with any_length, watch(pipe.scheduler) as samplings:
            state = pipe(**self.options(num_inference_steps=self.args.steps + 1))
        latent, (video, audio) = state.get("latents"), samplings
        _, channels, frames, rows, columns = latent.shape
        # The model predicts toward the data.
        video_x0, audio_x0 = (s.noise + s.sigmas[0] * s.prediction for s in (video, audio))
        patches = video_x0.reshape(frames, rows // 2, columns // 2, channels, 2, 2)
        self.stages |= {"sigmas": video.sigmas, "x0.video": patches.permute(0, 1, 4, 2, 5, 3).reshape(-1, channels)}
        self.stages |= {"x0.audio": audio_x0, "latent.video": latent, "latent.audio": state.get("audio_latents").mT}
        self.stages |= {"frames": state.get("videos")[0].transpose(0, 1), "waveform": state.get("audio")}


FAMILIES: dict[str, type[Family]] = {
    "StableDiffusionPipeline": StableDiffusion,
    "StableDiffusionXLPipeline": StableDiffusion,
    "LatentConsistencyModelPipeline": StableDiffusion,
    "ZImagePipeline": ZImage,
    "LTX2Pipeline": LTX,
    "WanPipeline": Wan,
    "WanImageToVideoPipeline": WanImageToVideo,
    "MiniMaxH3ModularPipeline": MiniMaxH3,
}


def run_reel(family: Family, scratch: Path) -> Tensors:
    a = family.args
    flags = {"model": a.folder, "prompt": a.prompt, "seed": a.seed, "rng": "cpu", "steps": a.steps}
    flags |= {"width": a.width, "height": a.height, "precision": a.precision, "backend": a.backend}
    flags |= {"video-frames": a.frames if a.frames > 1 else None, "init-img": a.image}
    flags |= {"trace": scratch / "trace.safetensors", "output": scratch / "%d.png"} | family.flags()
    command = [a.reel, "generate", *(f"--{name}={value}" for name, value in flags.items() if value is not None)]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return {name: t.clone() for name, t in load_file(flags["trace"]).items()}


def report(ours: Tensors, theirs: Tensors, tolerance: float) -> bool:
    """Prints the relative L2 error and the largest difference of each stage, and says whether all are in tolerance."""
    print(f"{'stage':<14} {'relative error':>14} {'largest':>9}")
    failed = []
    for name in (name for name in STAGES if name in theirs):
        want = theirs[name].double().squeeze()
        got = ours.get(name, torch.empty(0)).double().squeeze()
        if got.numel() != want.numel():
            print(f"{name:<14} reel has the shape {list(got.shape)}, and diffusers {list(want.shape)}")
            failed.append(name)
            continue
        difference = got.flatten() - want.flatten()
        error = float(difference.norm() / want.norm().clamp_min(1e-30))
        psnr = f"  {-10 * math.log10(float(difference.square().mean()) + 1e-30):.1f} dB" if name == "frames" else ""
        print(f"{name:<14} {error:>14.1e} {difference.abs().max():>9.1e}{psnr}")
        if not error <= tolerance:  # a NaN fails too
            failed.append(name)
    print(f"The first stage over {tolerance:g} is {failed[0]}." if failed else f"Every stage is within {tolerance:g}.")
    return not failed


def new_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=lambda path: Path(path).resolve(), help="a diffusers folder on this machine")
    add("--prompt", default="a red fox runs through the snow")
    add("--negative-prompt", default="blurry")
    add("--image", type=Path, help="the first frame, for Wan I2V and MiniMax-H3")
    add("--seed", type=int, default=7)
    add("--steps", type=int, default=4)
    for name in "width", "height", "frames":
        add(f"--{name}", type=int, help="by default a small one for the family")
    add("--cfg-scale", type=float, help="in reel's terms, where 1 is off")
    add("--reel", default="reel", help="the program to run")
    add("--backend", help="reel's device")
    add("--precision", default="f32", help="reel's precision")
    add("--device", default="cpu", help="PyTorch's device")
    add("--dtype", default="float32", choices=["float32", "bfloat16", "float16"], help="PyTorch's precision")
    add("--tolerance", type=float, default=0.01, help="the largest relative error of a stage")
    add("--save", type=Path, help="a new safetensors file for diffusers' stages")
    return parser


def choose_family(parser: argparse.ArgumentParser) -> Family:
    args = parser.parse_args()
    indexes = sorted(args.folder.glob("*model_index.json"))
    if not indexes:
        parser.error(f"{args.folder} has no model_index.json, so it is no diffusers folder")
    name = json.loads(indexes[0].read_bytes()).get("_class_name")
    if name not in FAMILIES:
        parser.error(f"the folder is a {name}; these can be compared: {', '.join(FAMILIES)}")
    family = FAMILIES[name]
    if args.image and not family.takes_image:
        parser.error(f"a {name} takes no --image")
    if family is WanImageToVideo and not args.image:
        parser.error(f"a {name} needs --image")
    if args.image and not args.image.is_file():
        parser.error(f"{args.image} is not a file")
    if not shutil.which(args.reel):
        parser.error(f"{args.reel} is not a program; build reel, and name it with --reel")
    if args.save and (args.save.exists() or not args.save.parent.is_dir()):
        parser.error(f"{args.save} must be a new file in a folder that exists")
    return family(args)


def main() -> int:
    family = choose_family(new_parser())
    args = family.args
    diffusers.logging.set_verbosity_error()
    transformers.logging.set_verbosity_error()
    torch.backends.cudnn.allow_tf32 = False
    with tempfile.TemporaryDirectory() as name, torch.no_grad():
        scratch = Path(name)
        if args.image:  # at the result's size and without a color profile, so that neither program changes it
            image = Image.open(args.image).convert("RGB").resize((args.width, args.height))
            args.image = scratch / "first.png"
            image.save(args.image, icc_profile=None)
        ours = run_reel(family, scratch)  # first, so that its memory is free again
        family.run()
    theirs = {name: t.float().cpu().contiguous() for name, t in family.stages.items()}
    if args.save:
        save_file(theirs, args.save)
    return 0 if report(ours, theirs, args.tolerance) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError:  # reel has said why
        sys.exit(2)
    except Exception:
        traceback.print_exc()
        sys.exit(2)
