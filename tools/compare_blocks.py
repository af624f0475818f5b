"""Compares reel with diffusers on a few blocks of a transformer, at its real widths and number of tokens.

Each case writes a diffusers folder with seeded weights, whose other networks are small. diffusers runs it in F32, and
reel in `auto`: from BF16, from quantized weights, and from those with 8-bit attention. Each run prints a line with the
relative errors of its stages, which are held to compare.py's limits. Other flags go to compare.py.

    python tools/compare_blocks.py wan h3 --reel ./reel --backend cuda
"""

import argparse
import json
import shlex
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import compare
import diffusers
import torch
import transformers
from comparison import Blocks, Family, Tensors, imported
from safetensors.torch import save_file

# Each is a function that takes a folder and whether to be tiny, writes the folder, and returns a comparison.Blocks.
CASES = {
    "flux": "flux_cases.blocks",
    "klein": "flux_cases.blocks_klein",
    "klein-9b": "flux_cases.blocks_klein_9b",
    "h3": "minimax_h3.blocks",
    "h3-vae": "minimax_h3.blocks_vae",
    "krea-2": "krea.blocks",
    "qwen-image": "qwen_image.blocks_20b",
    "qwen-image-2.1": "qwen_image.blocks_21",
    "sdxl-controlnet": "sd_control.blocks",
    "wan": "wan.blocks_14b",
    "wan-5b": "wan.blocks_5b",
    "wan-vae": "wan.blocks_vae",
}
GROUP = 256  # of convrot


def fp8(weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
    """Scaled FP8. The scale depends only on the columns, so stacking weights changes no code."""
    scale = torch.tensor(weight.shape[1] ** -0.5 / 32)
    codes = (weight / scale).clamp(-448, 448).to(torch.float8_e4m3fn)
    return {"weight": codes, "weight_scale": scale}, codes.float() * scale


def int8(weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
    """ComfyUI's int8 with convrot, whose Hadamard matrix is its own inverse."""
    factor = (1 - 2 * torch.eye(4, device=weight.device).flip(0)) / 2
    hadamard = factor.kron(factor).kron(factor).kron(factor)
    rotated = (weight.reshape(-1, GROUP) @ hadamard).view_as(weight)
    scales = rotated.abs().amax(1, keepdim=True) / 127
    codes = (rotated / scales).round()
    settings = json.dumps({"format": "int8_tensorwise", "convrot": True, "convrot_groupsize": GROUP})
    marker = torch.tensor(list(settings.encode()), dtype=torch.uint8)
    values = ((codes * scales).reshape(-1, GROUP) @ hadamard).view_as(weight)
    return {"weight": codes.to(torch.int8), "weight_scale": scales, "comfy_quant": marker}, values


# Each gives a layer's tensors, and the values that they stand for. Quantizing those again gives the same tensors.
Quantizer = Callable[[torch.Tensor], tuple[Tensors, torch.Tensor]]
QUANTIZERS: dict[str, Quantizer] = {"fp8": fp8, "int8": int8}


def is_large(name: str, t: torch.Tensor) -> bool:
    return name.endswith(".weight") and t.ndim == 2 and len(t) >= GROUP and t.shape[1] % GROUP == 0


def quantize(network: Any, quantizer: Quantizer, blocks: Blocks, folder: Path) -> list[str]:
    """Rounds the network's weights, writes them, and gives the flags with which reel reads them."""
    for name, t in network.state_dict().items():
        if is_large(name, t):
            t.copy_(quantizer(t)[1])
    stored: Tensors = {}
    for name, t in (blocks.single_file(network) if blocks.single_file else network.state_dict()).items():
        layer = {name.removesuffix("weight") + k: v for k, v in quantizer(t)[0].items()} if is_large(name, t) else {}
        stored |= {key: value.contiguous().cpu() for key, value in (layer or {name: t}).items()}
    if blocks.single_file:
        save_file(stored, folder.parent / "quantized.safetensors")
        return [f"--diffusion-model={folder.parent}/quantized.safetensors"]
    for old in (folder / blocks.network).glob("*.safetensors*"):
        old.unlink()
    save_file(stored, folder / blocks.network / "diffusion_pytorch_model.safetensors")
    return []


def check(label: str, family: Family, flags: list[str]) -> bool:
    errors = compare.errors_of(compare.run_reel(family, flags), family.stages)
    failed = compare.over_limit(errors, family.args)
    stages = " ".join(f"{name}={error.relative:.2g}" for name, error in errors.items())
    print(f"{'FAIL' if failed else 'ok  '} {label}: {stages}", *(f"({name} is over)" for name in failed), flush=True)
    return not failed


def run_case(case: str, scratch: Path, tiny: bool, arguments: list[str]) -> bool:
    folder = scratch / "model"
    blocks: Blocks = imported(CASES[case])(folder, tiny)
    usual = ["--steps=2", "--cfg-scale=1", "--precision=auto", *shlex.split(blocks.arguments)]
    usual += ["--device=cuda"] if torch.cuda.is_available() else []
    family = compare.choose_family([str(folder), *usual, *arguments])
    if tiny:
        family.args.width, family.args.height, family.args.frames = 96, 64, family.defaults["frames"]
    compare.fit_image(family.args, scratch)
    pipe = family.load()
    pipe.set_progress_bar_config(disable=True)
    family.run(pipe)
    passed = [check(f"{case} bf16", family, [])]
    for name in blocks.formats:
        flags = quantize(getattr(pipe, blocks.network), QUANTIZERS[name], blocks, folder)
        family.stages = {}
        family.run(pipe)
        passed.append(check(f"{case} {name}", family, flags))
        if family.args.backend == "cuda":
            passed.append(check(f"{case} {name}, 8-bit attention", family, [*flags, "--int8-attention"]))
    return all(passed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--tiny", action="store_true", help="check the tool itself, with narrow blocks and few tokens")
    args, arguments = parser.parse_known_args()
    compare.quiet_and_exact()
    diffusers.logging.disable_progress_bar()
    transformers.logging.disable_progress_bar()
    passed = []
    for case in args.cases:
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as scratch:
            passed.append(run_case(case, Path(scratch), args.tiny, arguments))
        torch.cuda.empty_cache()
        print(f"{case} took {time.perf_counter() - start:.0f} s", flush=True)
    return 0 if all(passed) else 1


if __name__ == "__main__":
    compare.exit_with(main)
