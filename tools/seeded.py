"""Weights for miniature models, made from their names and shapes. internal/seeded computes the same values in Go."""

import gzip
import json
import math
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file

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


def write_manifest(folder: Path, name: str, tensors: Mapping[str, torch.Tensor]) -> None:
    """Lists names, types and shapes in FOLDER/manifests/NAME.tsv.gz. The tensors may be on the meta device."""
    lines = [f"{key}\t{TYPES[t.dtype]}\t{','.join(map(str, t.shape))}\n" for key, t in sorted(tensors.items())]
    path = folder / "manifests" / f"{name}.tsv.gz"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress("".join(lines).encode(), mtime=0))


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
        (folder / f"{name}.json").write_text(json.dumps(configs, sort_keys=True, separators=(",", ":")) + "\n")
        pipe = type(pipe).from_pretrained(saved, dtype=torch.float32, **given)
    pipe.set_progress_bar_config(disable=True)
    return pipe
