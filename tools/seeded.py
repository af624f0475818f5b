"""Weights for miniature models, made from their names and shapes. internal/seeded computes the same values in Go."""

import gzip
import json
import math
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file

Shapes = Mapping[str, Sequence[int]]
PEFT, KOHYA = ("lora_A", "lora_B"), ("lora_down", "lora_up")
TYPES = {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}


def tensor(name: str, shape: Sequence[int]) -> torch.Tensor:
    """Uniform values from SplitMix64, seeded with the FNV-1a hash of the name."""
    count = math.prod(shape)
    center, bound = float(name.endswith("weight")), 0.25
    if len(shape) > 1:
        center, bound = 0, math.sqrt(3 / (count // shape[0]))
    seed = 0xCBF29CE484222325
    for byte in name.encode():
        seed = (seed ^ byte) * 0x100000001B3 % 2**64
    z = seed + np.arange(1, count + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    uniform = (z >> 40) / 2**23 - 1
    return torch.from_numpy(center + bound * uniform).float().reshape(tuple(shape))


def fill(module: torch.nn.Module, prefix: str = "") -> dict[str, torch.Tensor]:
    """Gives a module the values for its names after the prefix, and returns them under those names."""
    tensors = {prefix + name: tensor(prefix + name, old.shape) for name, old in module.state_dict().items()}
    module.load_state_dict({name.removeprefix(prefix): values for name, values in tensors.items()})
    module.eval().requires_grad_(False)
    return tensors


def matrices(weights: Mapping[str, Any], pattern: str = "", prefix: str = "", dot: str = ".") -> dict[str, Any]:
    """Of tensors or their shapes, the linear layers whose names match, as a LoRA spells them."""
    shapes = {name: getattr(t, "shape", t) for name, t in weights.items() if name.endswith(".weight")}
    found = {name: shape for name, shape in shapes.items() if len(shape) == 2 and re.search(pattern, name)}
    return {prefix + name.removesuffix(".weight").replace(".", dot): shape for name, shape in found.items()}


def lora(layers: Shapes, sides: Sequence[str] = PEFT, rank: int = 4, seed: str = "") -> dict[str, torch.Tensor]:
    """Both factors for each layer. Their values are those of their names after the seed."""
    factors = {}
    for layer, (rows, *rest) in layers.items():
        for side, shape in zip(sides, [(rank, *rest), (rows, rank, *[1] * (len(rest) - 1))], strict=True):
            factors[f"{layer}.{side}.weight"] = tensor(f"{seed}{layer}.{side}.weight", shape)
    return factors


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, sort_keys=True, separators=(",", ":")) + "\n")


def write_configs(path: Path, pipe: Any) -> None:
    """Those of a pipeline's folder, by their paths in it."""
    owners = {"model_index.json": pipe, "scheduler/scheduler_config.json": pipe.scheduler}
    for name, part in pipe.components.items():
        if isinstance(part, torch.nn.Module):
            owners[f"{name}/config.json"] = part.config if "text" in name else part
    configs = {name: json.loads(owner.to_json_string()) for name, owner in owners.items()}
    for config in configs.values():
        config.pop("_use_default_values", None)  # whose order changes from run to run
    write_json(path, configs)


def write_listing(folder: Path, name: str, listing: Mapping[str, tuple[str, Sequence[int]]]) -> None:
    """Lists names, types and shapes in FOLDER/manifests/NAME.tsv.gz."""
    lines = [f"{key}\t{kind}\t{','.join(map(str, shape))}\n" for key, (kind, shape) in sorted(listing.items())]
    path = folder / "manifests" / f"{name}.tsv.gz"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress("".join(lines).encode(), mtime=0))


def write_manifest(folder: Path, name: str, tensors: Mapping[str, torch.Tensor]) -> None:
    """The tensors may be on the meta device."""
    write_listing(folder, name, {key: (TYPES[t.dtype], t.shape) for key, t in tensors.items()})


def reloaded(pipe: Any, folder: Path, name: str, **given: Any) -> Any:
    """Saves a diffusers pipeline, gives the files seeded values under the names that they have there, and loads them.

    The manifest and the configs go to the folder, under the name. The given components are neither loaded nor listed.
    """
    tensors: dict[str, torch.Tensor] = {}
    with tempfile.TemporaryDirectory() as temporary:
        saved = Path(temporary)
        pipe.save_pretrained(saved)
        for path in saved.glob("*/*.safetensors"):
            prefix = f"{path.parent.name}."
            own = {key: tensor(prefix + key, old.shape) for key, old in load_file(path).items()}
            save_file(own, path, {"format": "pt"})
            tensors |= {prefix + key: t for key, t in own.items()}
        write_manifest(folder, name, tensors)
        texts = (path for path in saved.rglob("*.json") if path.parent.name not in given)
        configs = {str(path.relative_to(saved)): json.loads(path.read_text()) for path in texts}
        write_json(folder / f"{name}.json", configs)
        return type(pipe).from_pretrained(saved, dtype=torch.float32, **given)
