"""Writes the files of a model as a ComfyUI tree, at full size and with random weights.

They measure speed and memory: what they generate is noise. Run it from the repository's root.
"""

import argparse
import gzip
import json
import math
import re
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

SIZES = {"F32": 4, "F16": 2, "BF16": 2, "F8_E4M3": 1, "I8": 1, "U8": 1}
PERIOD = 1048573  # of the values in a tensor; a prime, so that rows differ
CODE_DEVIATION = 32  # of FP8 and int8 codes
NVFP4_DEVIATION = 2.93  # of uniform bits, read as E2M1


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: tuple[int, ...]
    mean: float = 0
    deviation: float = 0
    data: bytes | None = None  # in place of random values

    @property
    def size(self) -> int:
        return math.prod(self.shape) * SIZES[self.dtype]


Tensors = dict[str, Tensor]


def plain(name: str, dtype: str, shape: tuple[int, ...]) -> Tensor:
    """Values with which a layer keeps the size of its input."""
    if name.endswith("filter"):
        return Tensor(dtype, shape, 1 / shape[-1])
    if math.prod(shape[1:]) > 1 and not name.endswith("alpha"):
        return Tensor(dtype, shape, 0, 1 if re.search("shared|embed_tokens", name) else math.prod(shape[1:]) ** -0.5)
    mean = 0.3 if name.endswith("weight_g") else name.endswith(("weight", "gamma", "alpha", "std-of-means"))
    return Tensor(dtype, shape, mean, 0.02)


def manifest(name: str, dtype: str | None = None, folder: str = "assets") -> Tensors:
    """Quantized types become BF16."""
    text = gzip.decompress(Path(f"{folder}/manifests/{name}.tsv.gz").read_bytes()).decode()
    rows = (line.split("\t") for line in text.splitlines())
    return {
        key: plain(key, dtype or (own if own in SIZES else "BF16"), tuple(map(int, re.findall(r"\d+", shape))))
        for key, own, shape in rows
    }


def of_bytes(data: bytes) -> Tensor:
    return Tensor("U8", (len(data),), data=data)


def layer_in(kind: str, weight: Tensor) -> Tensors:
    """The tensors of one layer in one of ComfyUI's formats."""
    (rows, columns), scale = weight.shape, weight.deviation / CODE_DEVIATION
    if kind == "fp8":
        return {"weight": Tensor("F8_E4M3", weight.shape, 0, CODE_DEVIATION), "scale_weight": Tensor("F32", (), scale)}
    if kind == "nvfp4":
        return {
            "weight": Tensor("U8", (rows, columns // 2)),
            "weight_scale": Tensor("F8_E4M3", (rows, columns // 16), 1, 0.1),
            "weight_scale_2": Tensor("F32", (), weight.deviation / NVFP4_DEVIATION),
            "pre_quant_scale": Tensor("BF16", (columns,), 1, 0.1),
            "comfy_quant": of_bytes(b'{"format": "nvfp4"}'),
        }
    settings = {"format": "int8_tensorwise", "convrot": kind == "convrot"}
    return {
        "weight": Tensor("I8", weight.shape, 0, CODE_DEVIATION),
        "weight_scale": Tensor("F32", (rows, 1), scale, scale / 10),
        "comfy_quant": of_bytes(json.dumps(settings).encode()),
    }


def matrices(tensors: Tensors, pattern: str) -> Tensors:
    """The matching layers' weights, by their names without "weight"."""
    found = {name: t for name, t in tensors.items() if len(t.shape) == 2 and re.search(pattern, name)}
    return {name.removesuffix("weight"): t for name, t in found.items()}


def quantized(tensors: Tensors, pattern: str, kind: str) -> Tensors:
    layers = matrices(tensors, pattern).items()
    return tensors | {layer + name: t for layer, weight in layers for name, t in layer_in(kind, weight).items()}


def lora(tensors: Tensors, pattern: str, dtype: str, rank: int) -> Tensors:
    factors = {}
    for layer, weight in matrices(tensors, pattern).items():
        (rows, columns), own = weight.shape, 3 * rank if "qkv" in layer else rank
        factors[f"diffusion_model.{layer}lora_down.weight"] = Tensor(dtype, (own, columns), 0, weight.deviation)
        factors[f"diffusion_model.{layer}lora_up.weight"] = Tensor(dtype, (rows, own), 0, 0.1 * own**-0.5)
        factors[f"diffusion_model.{layer}alpha"] = Tensor("F32", (), own)
    return factors


def sentencepiece_model(count: int) -> bytes:
    """Letters, and then numbers. Each piece is a message with a text, a score and a kind."""
    pieces = [("<pad>", 3), ("</s>", 3), ("<s>", 3), ("<unk>", 2), *((c, 1) for c in "▁abcdefghijklmnopqrstuvwxyz")]
    pieces += [(f"▁{i}", 1) for i in range(count - len(pieces))]
    encoded = ((text.encode(), kind) for text, kind in pieces)
    messages = (b"\n%c%b\x15%b\x18%c" % (len(text), text, struct.pack("<f", -5), kind) for text, kind in encoded)
    return b"".join(b"\n%c%b" % (len(message), message) for message in messages)


def ltx_fp8() -> dict[str, Tensors]:
    """Without Gemma. The LoRA has a pair of factors for each matrix outside the connectors."""
    checkpoint = manifest("ltx-2.3-22b-dev-fp8.safetensors")
    factors = {}
    for layer, weight in matrices(checkpoint, r"^model\.(?!.*connector).*weight$").items():
        (rows, columns), rank, name = weight.shape, min(384, *weight.shape), layer.removeprefix("model.")
        factors[f"{name}lora_A.weight"] = Tensor("BF16", (rank, columns), 0, weight.deviation)
        factors[f"{name}lora_B.weight"] = Tensor("BF16", (rows, rank), 0, 0.1 * rank**-0.5)
        if weight.dtype == "F8_E4M3":
            checkpoint[f"{layer}weight"] = Tensor("F8_E4M3", weight.shape, 0, CODE_DEVIATION)
            checkpoint[f"{layer}weight_scale"] = Tensor("F32", (), weight.deviation / CODE_DEVIATION)
            checkpoint[f"{layer}input_scale"] = Tensor("F32", (), 1 / CODE_DEVIATION)
    return {"checkpoints/ltx-2.3-22b-dev-fp8": checkpoint, "loras/ltx-2.3-22b-distilled-lora-384-1.1": factors}


def wan() -> dict[str, Tensors]:
    expert = manifest("wan2.1_t2v_14B-Q4_K.gguf", "F16")
    expert["patch_embedding.weight"] = plain("", "F16", (5120, 36, 1, 2, 2))
    text = quantized(manifest("umt5_xxl_fp16.safetensors"), r"Attention\.[qkvo]\.|Dense", "fp8")
    files = {
        "text_encoders/umt5_xxl_fp8_e4m3fn_scaled": text | {"spiece_model": of_bytes(sentencepiece_model(256000))},
        "vae/wan_2.1_vae": manifest("wan_2.1_vae.safetensors", "BF16"),
    }
    for noise in "high", "low":
        files[f"diffusion_models/wan2.2_i2v_{noise}_noise_14B_fp8_scaled"] = quantized(expert, "weight", "fp8")
        files[f"loras/wan2.2_i2v_lightx2v_4steps_lora_v1_{noise}_noise"] = lora(expert, "^blocks", "F32", 64)
    return files


def minimax_h3() -> dict[str, Tensors]:
    """Which layers are quantized, and the LoRA's rank, follow from the published files' sizes."""
    transformer, large = manifest("minimax_h3_fl2va_pruned-Q8_0.gguf"), r"blocks\.\d+\.(attn|mlp)"
    text = {
        name.replace("language_model.", "").replace("model.visual", "visual"): t
        for name, t in manifest("minimax_h3_text_encoder").items()
        if name not in ("lm_head.weight", "model.language_model.norm.weight")
    }
    text = quantized(quantized(text, "^model.layers", "nvfp4"), "embed_tokens", "int8")
    return {
        "diffusion_models/minimax_h3_fl2va_pruned_int8_convrot": quantized(transformer, f"^{large}", "convrot"),
        "text_encoders/qwen3vl_32b_minimax_h3_nvfp4_awq": text,
        "vae/minimax_h3_video_vae_fp16": manifest("video_vae", "F16", "vae/h3video/testdata"),
        "vae/minimax_h3_audio_vae_fp32": manifest("audio_vae", "F32", "vae/h3audio/testdata"),
        "loras/minimax_h3_fl2v_turbo_8step_v1.0_comfyui_bf16": lora(transformer, large, "BF16", 128),
    }


def qwen_image_21() -> dict[str, Tensors]:
    transformer, text = manifest("qwen_image_2.1_bf16.safetensors"), manifest("qwen3vl_8b_bf16.safetensors")
    return {
        "diffusion_models/qwen_image_2.1_int8_convrot": quantized(transformer, "^transformer_blocks", "convrot"),
        "text_encoders/qwen3vl_8b_int8_convrot": quantized(text, "language_model|lm_head", "convrot"),
        "vae/qwen_image_2.1_vae_bf16": manifest("qwen_image_2.1_vae_bf16.safetensors"),
    }


def qwen_image_edit() -> dict[str, Tensors]:
    transformer, text = manifest("qwen_image_bf16.safetensors"), manifest("qwen_2.5_vl_7b.safetensors")
    return {
        "diffusion_models/qwen_image_edit_2511_int8_convrot": quantized(transformer, "^transformer_blocks", "convrot"),
        "text_encoders/qwen_2.5_vl_7b_fp8_scaled": quantized(text, "layers|visual", "fp8"),
        "vae/qwen_image_vae": manifest("wan_2.1_vae.safetensors", "BF16"),
        "loras/Qwen-Image-Edit-2511-Lightning-4steps-V1.0-bf16": lora(transformer, r"\.attn\.|_mlp", "BF16", 64),
    }


@cache
def pool(dtype: str, mean: float, deviation: float) -> memoryview:
    """One period of encoded values, twice, so that it can be read from any start."""
    generator = np.random.default_rng(1)
    values = mean + deviation * generator.standard_normal(PERIOD, np.float32)
    encoded: np.ndarray
    if dtype == "U8":
        encoded = generator.integers(0, 256, PERIOD, np.uint8)
    elif dtype == "I8":
        encoded = values.round().clip(-127, 127).astype(np.int8)
    elif dtype == "BF16":
        encoded = (values.view(np.uint32) >> 16).astype(np.uint16)
    elif dtype == "F8_E4M3":  # F16 has the same bits, with 8 more in its exponent's bias
        bits = (values.clip(-448, 448) / 256).astype(np.float16).view(np.uint16)
        encoded = (bits >> 8 & 0x80 | bits >> 7 & 0x7F).astype(np.uint8)
    else:
        encoded = values.astype(np.float16 if dtype == "F16" else np.float32)
    return memoryview(2 * encoded.tobytes())


def write_values(file: BinaryIO, seed: str, t: Tensor) -> None:
    values = pool(t.dtype, t.mean, t.deviation)
    start, period = zlib.crc32(seed.encode()) % PERIOD * SIZES[t.dtype], len(values) // 2
    for done in range(0, t.size, period):
        file.write(values[start : start + min(period, t.size - done)])


def write(path: Path, tensors: Tensors, sparse: bool) -> None:
    ordered = sorted(tensors.items(), key=lambda item: (-SIZES[item[1].dtype], item[0]))  # which keeps them aligned
    header, size = {}, 0
    for name, t in ordered:
        header[name] = {"dtype": t.dtype, "shape": t.shape, "data_offsets": [size, size + t.size]}
        size += t.size
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "xb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for name, t in ordered:
            if t.data:
                file.write(t.data)
            elif sparse and t.size > 1 << 17:
                file.seek(t.size - 64, 1)
                file.write(b"8" * 64)  # reel takes a file that ends in zeros for an unfinished download
            else:
                write_values(file, path.name + name, t)
    print(f"{path.name}: {size / 1e9:.2f} GB", flush=True)


def main() -> None:
    models = {"ltx-2.3-fp8": ltx_fp8, "wan-2.2-i2v": wan, "minimax-h3": minimax_h3}
    models |= {"qwen-image-2.1": qwen_image_21, "qwen-image-edit": qwen_image_edit}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=models)
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument("--sparse", action="store_true", help="leave the large tensors as holes, for --dry-run")
    args = parser.parse_args()
    if args.folder.exists():
        parser.error(f"{args.folder} exists; name a new folder, so that no real model is mistaken for these")
    files = models[args.model]()
    with ThreadPoolExecutor(len(files)) as threads:
        list(threads.map(lambda name: write(args.folder / f"{name}.safetensors", files[name], args.sparse), files))


if __name__ == "__main__":
    main()
