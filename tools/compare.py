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
from comparison import STAGES, Family, Tensors, imported, thinned
from PIL import Image
from safetensors.torch import load_file, save_file

# The comparison.Family for each class of pipeline.
FAMILIES = {
    "Flux2KleinPipeline": "flux_cases.Klein",
    "FluxKontextPipeline": "flux_cases.Kontext",
    "FluxPipeline": "flux_cases.Flux",
    "Krea2Pipeline": "krea.Comparison",
    "LatentConsistencyModelPipeline": "compared_families.StableDiffusion",
    "LTX2Pipeline": "compared_families.LTX",
    "MiniMaxH3ModularPipeline": "minimax_h3.Comparison",
    "QwenImage21Pipeline": "qwen_image.Comparison",
    "QwenImageEditPipeline": "qwen_image.EditComparison",
    "QwenImageEditPlusPipeline": "qwen_image.EditComparison",
    "QwenImagePipeline": "qwen_image.TextComparison",
    "StableDiffusionControlNetPipeline": "sd_control.Comparison",
    "StableDiffusionPipeline": "compared_families.StableDiffusion",
    "StableDiffusionXLControlNetPipeline": "sd_control.Comparison",
    "StableDiffusionXLPipeline": "compared_families.StableDiffusion",
    "WanImageToVideoPipeline": "wan.ImageComparison",
    "WanPipeline": "wan.Comparison",
    "ZImagePipeline": "compared_families.ZImage",
}
# For unguided jobs in less than F32: about twice the error that 8-bit matmuls or BF16 give LTX-2.3 in PyTorch.
AUTO_LIMITS = {"context": 0.035, "sigmas": 1e-5, "x0": 0.03, "latent": 0.02, "frames": 0.015, "waveform": 0.04}


def run_reel(family: Family, more_flags: list[str]) -> Tensors:
    a = family.args
    flags = {"model": a.folder, "prompt": a.prompt, "seed": a.seed, "rng": "cpu", "steps": a.steps}
    flags |= {"width": a.width, "height": a.height, "precision": a.precision, "backend": a.backend}
    flags |= {"video-frames": a.frames if a.frames > 1 else None, "init-img": a.image} | family.flags()
    with tempfile.TemporaryDirectory() as scratch:
        flags |= {"trace": f"{scratch}/trace.safetensors", "output": f"{scratch}/a.{'mp4' if a.frames > 1 else 'png'}"}
        command = [a.reel, "generate", *(f"--{name}={value}" for name, value in flags.items() if value is not None)]
        subprocess.run(command + more_flags, check=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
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
    add("--image", type=Path, help="the input image, for a model that takes one")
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
    return parser


def choose_family(arguments: list[str]) -> Family:
    parser = new_parser()
    args = parser.parse_args(arguments)
    indexes = sorted(args.folder.glob("*model_index.json"))
    if not indexes:
        parser.error(f"{args.folder} has no model_index.json, so it is no diffusers folder")
    name = json.loads(indexes[0].read_bytes()).get("_class_name")
    if name not in FAMILIES:
        parser.error(f"the folder is a {name}; these can be compared: {', '.join(FAMILIES)}")
    family: type[Family] = imported(FAMILIES[name])
    if args.image and not family.takes_image:
        parser.error(f"a {name} takes no --image")
    if family.needs_image and not args.image:
        parser.error(f"a {name} needs --image")
    if args.image and not args.image.is_file():
        parser.error(f"{args.image} is not a file")
    if not shutil.which(args.reel):
        parser.error(f"{args.reel} is not a program; build reel, and name it with --reel")
    if args.save and (args.save.exists() or not args.save.parent.is_dir()):
        parser.error(f"{args.save} must be a new file in a folder that exists")
    return family(args)


def quiet_and_exact() -> None:
    diffusers.logging.set_verbosity_error()
    transformers.logging.set_verbosity_error()
    torch.backends.cudnn.allow_tf32 = False
    torch.set_grad_enabled(False)


def fit_image(args: argparse.Namespace, scratch: Path) -> None:
    """Saves the image at the result's size and without a color profile, so that neither program changes it."""
    if args.image:
        image = Image.open(args.image).convert("RGB").resize((args.width, args.height))
        args.image = scratch / "input.png"
        image.save(args.image, icc_profile=None)


def main() -> int:
    family = choose_family(sys.argv[1:])
    args = family.args
    quiet_and_exact()
    with tempfile.TemporaryDirectory() as name:
        fit_image(args, Path(name))
        ours = run_reel(family, [])  # first, so that its memory is free again
        family.run(family.load())
    if args.save:
        theirs = {name: t.float().cpu().contiguous() for name, t in family.stages.items()}
        save_file(thinned(theirs, args.keep) if args.keep else theirs, args.save)
    errors = errors_of(ours, family.stages)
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
