"""Writes the same few tensors in each layout that reel must read, with gguf-py and safetensors, and the names of the
tensors of models that reel lacks, with diffusers. Run from the repository's root.
"""

import gzip
import json
from pathlib import Path

import diffusers
import gguf
import numpy as np
import torch
from make_test_values import finish
from safetensors.numpy import save_file

LAYOUTS = Path("weights/testdata/layouts")
OTHERS = Path("models/families/testdata/manifests")
Q8_0 = gguf.GGMLQuantizationType.Q8_0


def tensors() -> dict[str, np.ndarray]:
    """Whole numbers, with 127 in each run of 32, which Q8_0 stores exactly."""
    values = np.random.default_rng(1).integers(-127, 128, (8, 32)).astype(np.float32)
    values[:, 0] = 127
    return {"kernel": values.reshape(16, 4, 2, 2), "odd": values[0, :3], "long." * 40 + "weight": values[1:3]}


def write_gguf(name: str, writer: gguf.GGUFWriter) -> None:
    writer.path = LAYOUTS / name
    for key, values in tensors().items():
        writer.add_tensor(key, values)
    finish(writer)


def ggufs() -> None:
    bare = gguf.GGUFWriter(None, "test")
    bare.kv_data[0].clear()
    write_gguf("bare.gguf", bare)
    second = bytearray((LAYOUTS / "bare.gguf").read_bytes())
    second[4] = 2  # version 3 added only the big-endian form
    (LAYOUTS / "version-2.gguf").write_bytes(second)

    aligned = gguf.GGUFWriter(None, "test")
    aligned.add_custom_alignment(8)
    write_gguf("aligned.gguf", aligned)
    write_gguf("split.gguf", gguf.GGUFWriter(None, "test", split_max_tensors=2, small_first_shard=True))
    write_gguf("big-endian.gguf", gguf.GGUFWriter(None, "test", endianess=gguf.GGUFEndian.BIG))

    reshaped = gguf.GGUFWriter(LAYOUTS / "reshaped.gguf", "test")  # as ComfyUI-GGUF does it
    for key, values in tensors().items():
        if key == "odd":
            reshaped.add_tensor(key, values)
        else:
            reshaped.add_array(f"comfy.gguf.orig_shape.{key}", list(values.shape))
            reshaped.add_tensor(key, gguf.quants.quantize(values.reshape(1, -1), Q8_0), raw_dtype=Q8_0)
    finish(reshaped)

    other = gguf.GGUFWriter(LAYOUTS / "q8_k.gguf", "test")
    kind = gguf.GGMLQuantizationType.Q8_K
    other.add_tensor("weight", np.zeros((1, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), raw_dtype=kind)
    finish(other)

    folded = gguf.GGUFWriter(LAYOUTS / "folded.gguf", "test")  # as stable-diffusion.cpp stores a 3-D convolution
    folded.add_tensor("conv.weight", np.arange(72, dtype=np.float32).reshape(2 * 3, 3, 2, 2))
    folded.add_tensor("conv.bias", np.zeros(2, np.float32))
    finish(folded)


def safetensors() -> None:
    save_file(tensors(), LAYOUTS / "whole.safetensors")
    files = {key: f"model-{i + 1:05}-of-00003.safetensors" for i, key in enumerate(tensors())}
    for key, values in tensors().items():
        save_file({key: values}, LAYOUTS / files[key], {"format": "pt"})
    (LAYOUTS / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))


def others() -> None:
    shallow = {"num_layers": 1}
    for name, config in {
        "Flux2Transformer2DModel": shallow | {"num_single_layers": 1},
        "SD3Transformer2DModel": shallow,
        "LTXVideoTransformer3DModel": shallow,
    }.items():
        with torch.device("meta"):
            state = getattr(diffusers, name)(**config).state_dict()
        lines = "".join(f"{key}\tF32\t{','.join(map(str, value.shape))}\n" for key, value in state.items())
        (OTHERS / f"{name}.tsv.gz").write_bytes(gzip.compress(lines.encode(), mtime=0))


if __name__ == "__main__":
    for folder in LAYOUTS, OTHERS:
        folder.mkdir(parents=True, exist_ok=True)
    ggufs()
    safetensors()
    others()
