"""Runs reel and diffusers on one diffusers folder with one seed, and prints reel's error stage by stage.

The exit code is 1 if a stage is over its limit, and 2 if a program could not run.
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import diffusers
import torch
import transformers
from comparison import STAGES, Family, Options, Tensors, given, imported, thinned
from PIL import Image
from safetensors.torch import load_file, save_file

# The comparison.Family for each class of pipeline.
FAMILIES = {
    "Flux2KleinPipeline": "compared_images.Klein",
    "FluxKontextPipeline": "compared_images.Kontext",
    "FluxPipeline": "compared_images.Flux",
    "Krea2Pipeline": "compared_images.Krea",
    "LatentConsistencyModelPipeline": "compared_images.StableDiffusion",
    "LTX2Pipeline": "compared_videos.LTX",
    "MiniMaxH3ModularPipeline": "compared_videos.H3",
    "QwenImage21Pipeline": "compared_images.QwenImage21",
    "QwenImageEditPipeline": "compared_images.QwenImageEdit",
    "QwenImageEditPlusPipeline": "compared_images.QwenImageEdit",
    "QwenImagePipeline": "compared_images.QwenImage",
    "StableDiffusionControlNetPipeline": "compared_images.ControlNet",
    "StableDiffusionPipeline": "compared_images.StableDiffusion",
    "StableDiffusionXLControlNetPipeline": "compared_images.ControlNet",
    "StableDiffusionXLPipeline": "compared_images.StableDiffusion",
    "WanImageToVideoPipeline": "compared_videos.WanImageToVideo",
    "WanPipeline": "compared_videos.Wan",
    "ZImagePipeline": "compared_images.ZImage",
}
# reel's own flags, which it is given as they are. Each has its type, or its choices.
JOB_FLAGS: Options = dict.fromkeys(["init-img", "end-img", "mask", "control-image", "ref-image", "embedding"], Path)
JOB_FLAGS |= dict.fromkeys(["init-video", "continue", "control-video", "ref-video", "ref-audio"], Path)
JOB_FLAGS |= dict.fromkeys(["strength", "control-strength", "guidance", "guidance-rescale"], float)
JOB_FLAGS |= {"high-noise-cfg-scale": float, "ref-resolution": int, "clip-skip": int, "lora": str}
JOB_FLAGS |= {"sampling-method": ["euler", "euler_a"], "scheduler": ["discrete", "karras"]}
JOB_FLAGS |= {"preset": ["base", "distilled"]}
REPEATED = "ref-image", "ref-video", "ref-audio", "embedding", "lora"
# For unguided jobs in less than F32: about twice the error that 8-bit matmuls or BF16 give LTX-2.3 in PyTorch.
AUTO_LIMITS = {"context": 0.035, "sigmas": 1e-5, "x0": 0.03, "latent": 0.02, "frames": 0.015, "waveform": 0.04}


def job_flags(args: argparse.Namespace) -> Options:
    return given({name: getattr(args, name.replace("-", "_")) for name in JOB_FLAGS})


def listed(value: object) -> list:
    return value if isinstance(value, list) else [value]


def command_line(flags: Options) -> list[str]:
    return [f"--{name}={one}" for name, value in given(flags).items() for one in listed(value)]


def run_reel(family: Family, more_flags: list[str]) -> Tensors:
    a = family.args
    flags = {"model": a.folder, "prompt": a.prompt, "seed": a.seed, "rng": "cpu", "steps": a.steps}
    flags |= {"width": a.width, "height": a.height, "precision": a.precision, "backend": a.backend}
    flags |= {"video-frames": a.frames if a.frames > 1 else None} | job_flags(a) | family.flags()
    with tempfile.TemporaryDirectory() as scratch:
        flags |= {"trace": f"{scratch}/trace.safetensors", "output": f"{scratch}/a.{'mp4' if a.frames > 1 else 'png'}"}
        command = [a.reel, "generate", *command_line(flags), *more_flags]
        subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        return {name: t.to(a.device, copy=True) for name, t in load_file(flags["trace"]).items()}


@dataclass
class Error:
    relative: float  # in the L2 norm
    largest: float = math.inf
    psnr: float = 0  # for values from 0 to 1


def errors_of(ours: Tensors, theirs: Tensors) -> dict[str, Error]:
    errors = {}
    for name in (name for name in STAGES if name in theirs):
        got, want = ours.get(name, torch.empty(0)), theirs[name]
        if got.numel() != want.numel():
            print(f"{name} has the shape {list(got.shape)} in reel, and {list(want.shape)} in diffusers")
            errors[name] = Error(math.inf)
            continue
        want = want.to(got.device, torch.float64).flatten()
        difference = got.flatten() - want
        relative = float(difference.norm() / want.norm().clamp_min(1e-30))
        psnr = -10 * math.log10(float(difference.square().mean()) + 1e-30)
        errors[name] = Error(relative, float(difference.abs().max()), psnr)
    return errors


def limit(stage: str, args: argparse.Namespace) -> float:
    is_exact = (args.precision, args.dtype) == ("f32", "float32")
    return args.tolerance or (0.01 if is_exact else AUTO_LIMITS[stage.split(".")[0]])


def over_limit(errors: dict[str, Error], args: argparse.Namespace) -> list[str]:
    return [name for name, error in errors.items() if not error.relative <= limit(name, args)]  # a NaN fails too


def new_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=lambda path: Path(path).resolve(), help="a diffusers folder on this machine")
    add("--prompt", default="a red fox runs through the snow")
    add("--negative-prompt", default="blurry")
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
    add("--tolerance", type=float, help="the largest relative error of any stage")
    add("--save", type=Path, help="a new safetensors file for diffusers' stages")
    add("--keep", type=int, help="with --save, about so many values of each stage, as the tests' expected values")
    add = parser.add_argument_group("as in reel generate, for the families that take them").add_argument
    for name, kind in JOB_FLAGS.items():
        values: Options = {"choices": kind} if isinstance(kind, list) else {"type": kind}
        add(f"--{name}", action="append" if name in REPEATED else "store", **values)
    return parser


def choose_family(arguments: list[str], runs_reel: bool = True) -> Family:
    parser = new_parser()
    args = parser.parse_args(arguments)
    indexes = sorted(args.folder.glob("*model_index.json"))
    if not indexes:
        parser.error(f"{args.folder} has no model_index.json, so it is no diffusers folder")
    index = json.loads(indexes[0].read_bytes())
    name = index.get("_class_name")
    if name not in FAMILIES:
        parser.error(f"the folder is a {name}; these can be compared: {', '.join(FAMILIES)}")
    kind: type[Family] = imported(FAMILIES[name])
    flags = job_flags(args)
    for flag, value in flags.items():
        if flag not in ["lora", *kind.takes.split()]:
            parser.error(f"a {name} is not compared with --{flag}, only with: lora {kind.takes}")
        for path in listed(value):
            if isinstance(path, Path) and not path.is_file():
                parser.error(f"{path} is not a file")
    if kind.needs and kind.needs not in flags:
        parser.error(f"a {name} needs --{kind.needs}")
    family = kind(args, index)
    try:
        if not hasattr(diffusers, family.pipeline()):
            parser.error(f"diffusers has no {family.pipeline()}")
    except ValueError as reason:
        parser.error(str(reason))
    if runs_reel and not shutil.which(args.reel):
        parser.error(f"{args.reel} is not a program; build reel, and name it with --reel")
    if args.save and (args.save.exists() or not args.save.parent.is_dir()):
        parser.error(f"{args.save} must be a new file in a folder that exists")
    return family


def quiet_and_exact() -> None:
    diffusers.logging.set_verbosity_error()
    transformers.logging.set_verbosity_error()
    torch.backends.cudnn.allow_tf32 = False
    torch.set_grad_enabled(False)


def fit_image(args: argparse.Namespace, scratch: Path) -> None:
    """Saves the images without color profiles, and all but references at the result's size, so both see the same."""

    def saved(path: Path, name: str, size: tuple[int, int] | None = None) -> Path:
        image = Image.open(path).convert(vars(args).get("image_mode", "RGB"))
        image.resize(size or image.size).save(scratch / f"{name}.png", icc_profile=None)
        return scratch / f"{name}.png"

    for name in "init_img", "end_img", "mask", "control_image":
        if path := getattr(args, name):
            setattr(args, name, saved(path, name, (args.width, args.height)))
    if args.ref_image:
        args.ref_image = [saved(path, f"reference{i}") for i, path in enumerate(args.ref_image)]


def run_diffusers(family: Family) -> Tensors:
    """The tests' expected values come from here too; see cases.py."""
    pipe = family.load()
    pipe.set_progress_bar_config(disable=not sys.stderr.isatty())
    family.run(pipe)
    return {name: t.float().cpu().contiguous() for name, t in family.stages.items()}


def main() -> int:
    family = choose_family(sys.argv[1:])
    args = family.args
    quiet_and_exact()
    with tempfile.TemporaryDirectory() as name:
        fit_image(args, Path(name))
        ours = run_reel(family, [])  # first, so that its memory is free again
        theirs = run_diffusers(family)
    if args.save:
        save_file(thinned(theirs, args.keep) if args.keep else theirs, args.save)
    errors = errors_of(ours, theirs)
    print(f"{'stage':<14} {'relative error':>14} {'limit':>7} {'largest':>9}")
    for name, error in errors.items():
        psnr = f"  {error.psnr:.1f} dB" if name == "frames" else ""
        print(f"{name:<14} {error.relative:>14.1e} {limit(name, args):>7g} {error.largest:>9.1e}{psnr}")
    failed = over_limit(errors, args)
    print(f"The first stage over its limit is {failed[0]}." if failed else "Every stage is within its limit.")
    return 1 if failed else 0


def exit_with(run: Callable[[], int]) -> None:
    try:
        sys.exit(run())
    except subprocess.CalledProcessError as failure:
        print(failure.stdout, file=sys.stderr)
        sys.exit(2)
    except Exception:
        traceback.print_exc()
        sys.exit(2)


if __name__ == "__main__":
    exit_with(main)
