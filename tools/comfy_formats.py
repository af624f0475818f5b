"""Writes one layer in each of ComfyUI's quantized formats with comfy-kitchen, beside what that library reads from it.

Run from the repository's root.
"""

import json

import torch
from comfy_kitchen.tensor import TensorCoreMXFP8Layout, TensorCoreNVFP4Layout, TensorWiseINT8Layout
from safetensors.torch import save_file

Tensors = dict[str, torch.Tensor]


def marker(**settings: object) -> torch.Tensor:
    return torch.tensor(list(json.dumps(settings).encode()), dtype=torch.uint8)


def int8(rows: int, cols: int, per_channel: bool, group: int = 0) -> Tensors:
    codes, params = TensorWiseINT8Layout.quantize(
        torch.randn(rows, cols), per_channel=per_channel, convrot=group > 0, convrot_groupsize=group
    )
    rotation = {"convrot": True, "convrot_groupsize": group} if group else {}
    return {
        "weight": codes,
        "weight_scale": params.scale,
        "comfy_quant": marker(format="int8_tensorwise", **rotation),
        "values": TensorWiseINT8Layout.dequantize(codes, params),
    }


def uneven(rows: int, cols: int) -> torch.Tensor:
    """Each block of 16 has its own magnitude, so that a misplaced scale shows."""
    return torch.randn(rows, cols) * (4 ** torch.randn(rows, cols // 16)).repeat_interleave(16, dim=1)


def nvfp4(rows: int, cols: int) -> Tensors:
    codes, params = TensorCoreNVFP4Layout.quantize(uneven(rows, cols))
    smoothing = torch.rand(cols) + 0.5  # multiplies the layer's input
    return {
        "weight": codes,
        "weight_scale": params.block_scale,
        "weight_scale_2": params.scale,
        "pre_quant_scale": smoothing,
        "comfy_quant": marker(format="nvfp4"),
        "values": TensorCoreNVFP4Layout.dequantize(codes, params) * smoothing,
    }


def mxfp8(rows: int, cols: int) -> Tensors:
    codes, params = TensorCoreMXFP8Layout.quantize(uneven(rows, cols))
    return {
        "weight": codes,
        "weight_scale": params.scale.view(torch.uint8),
        "comfy_quant": marker(format="mxfp8"),
        "values": TensorCoreMXFP8Layout.dequantize(codes, params).bfloat16(),  # which is exact
    }


def fp8(kind: torch.dtype, name: str, shape: tuple[int, ...], block: tuple[int, int]) -> Tensors:
    """A layer of 12 x 24 whose scales have the shape, and cover blocks of that size."""
    codes, scales = torch.randn(12, 24).to(kind), torch.rand(shape) + 0.5
    grid = scales.reshape(shape[0], -1).repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
    return {"weight": codes, name: scales, "values": codes.float() * grid[:12, :24]}


if __name__ == "__main__":
    torch.manual_seed(1)
    layers = {
        "int8": int8(3, 16, per_channel=False),
        "int8_rows": int8(3, 16, per_channel=True),
        "convrot": int8(3, 512, per_channel=True, group=256),
        "convrot_64": int8(2, 192, per_channel=True, group=64),
        "nvfp4": nvfp4(144, 80),  # two tiles of scales each way, with padding
        "mxfp8": mxfp8(160, 160),
        "e5m2": fp8(torch.float8_e5m2, "scale_weight", (1,), (12, 24)),
        "fp8_rows": fp8(torch.float8_e4m3fn, "weight_scale", (12,), (1, 24)),
        "fp8_runs": fp8(torch.float8_e4m3fn, "scale_weight", (12, 3, 1), (1, 8)),  # as musubi-tuner stores them
        "fp8_blocks": fp8(torch.float8_e4m3fn, "weight_scale_inv", (2, 3), (8, 8)),  # as transformers does
    }
    tensors = {f"{layer}.{name}": t.contiguous() for layer, parts in layers.items() for name, t in parts.items()}
    save_file(tensors, "weights/testdata/comfy.safetensors")
