"""Writes the manifests and expected values of LTX-2.5's diffusion decoder. Run it from the repository's root."""

import json
import math
import re
from pathlib import Path
from typing import Any
from unittest import mock

import seeded
import torch
from diffusers import LTX2VideoDiffusionDecoderModel
from diffusers.models.autoencoders import ltx2_diffusion_decoder
from safetensors.torch import save_file

FOLDER = Path("vae/ltxvideo/testdata")
STRIDE = 29  # every so many values are kept

MINIATURE: dict[str, Any] = {
    "decoder_head_dim": 16,
    "decoder_stage_channels": (64, 64, 32, 32, 32),
    "decoder_stage_depths": (1, 1, 1, 1, 2),
    "decoder_stage_kernels": ((3, 2, 2), (3, 3, 3), (3, 3, 3), (3, 5, 3)),
    "decoder_upsample_channel_reductions": (1, 2, 1, 1),
    "decoder_stage5_kernel": (11, 3, 5),
    "decoder_t_emb_dim": 24,
    "decoder_timestep_scale_multiplier": 100.0,
}
ORIGINAL_NAMES = {
    r"timestep_embedder\.linear_1": "mlp.0",
    r"timestep_embedder\.linear_2": "mlp.2",
    r"to_out\.0": "proj",
    r"norm_([qk])": r"\1_norm",
    r"to_[qkv]": "qkv",
    r"latents_(mean|std)": r"per_channel_statistics.\1-of-means",
}
GATES = {"attn.to_out.0": "gate_msa", "mlp.w_down": "gate_mlp", "context_proj": "gate_ctx"}


def original_name(name: str) -> str:
    for pattern, replacement in ORIGINAL_NAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def original_shapes(model: Any) -> dict[str, tuple[int, ...]]:
    """The published file has one layer for queries, keys and values, and a vector that only keyframes need."""
    shapes = {"decoder.type_emb": (128,)} | {
        original_name(name): tuple(t.shape) for name, t in model.state_dict().items()
    }
    return {name: (3 * shape[0], *shape[1:]) if ".qkv." in name else shape for name, shape in shapes.items()}


def real_shapes() -> dict[str, tuple[int, ...]]:
    with torch.device("meta"):
        return original_shapes(LTX2VideoDiffusionDecoderModel())


@torch.no_grad()
def decode(model: Any, latent: torch.Tensor, generator: torch.Generator | None = None) -> torch.Tensor:
    """Maps a normalized latent [channels, frames, rows, columns] to pixels [3, frames, height, width] in 0..1.

    diffusers refuses a video that is shorter than a window, so its last latent frame is repeated, and the result cut.
    """
    frames = latent.shape[1]
    padded = latent[:, torch.arange(max(frames, 3)).clamp(max=frames - 1)]
    padded = padded * model.latents_std[:, None, None, None] + model.latents_mean[:, None, None, None]
    pixels = model.decode(padded[None], generator=generator).sample[0]
    return (pixels[:, : 8 * frames - 7] / 2 + 0.5).clamp(0, 1)


def gated_original() -> Any:
    """Seeds a checkpoint in the original layout, with gates, and loads it with them folded in, as diffusers does."""
    model: Any = LTX2VideoDiffusionDecoderModel(**MINIATURE)
    shapes = original_shapes(model)
    shapes |= {f"decoder.diff_blocks.0.{gate}": (32,) for gate in GATES.values()}
    stored = {name: seeded.tensor(name, shape) for name, shape in shapes.items()}
    seeded.write_manifest(FOLDER, "diffusion", stored)
    state = {}
    for name in model.state_dict():
        t = stored[original_name(name)]
        if third := re.search(r"to_([qkv])\.", name):
            t = t.chunk(3)["qkv".index(third[1])]
        if gate := GATES.get(name.removeprefix("decoder.diff_blocks.0.").rpartition(".")[0]):
            t = t * stored[f"decoder.diff_blocks.0.{gate}"].reshape(-1, *[1] * (t.ndim - 1))
        state[name] = t
    model.load_state_dict(state)
    return model


def in_subfolder(folder: Path) -> Any:
    """The miniature under diffusers' names, for package pipeline's tests."""
    model: Any = LTX2VideoDiffusionDecoderModel(**MINIATURE)
    seeded.write_manifest(folder, "diffusion_decoder", seeded.fill(model, "diffusion_decoder."))
    config = {key: value for key, value in json.loads(model.to_json_string()).items() if key != "_use_default_values"}
    (folder / "diffusion_decoder.json").write_text(json.dumps({"diffusion_decoder/config.json": config}) + "\n")
    return model


def seeded_noise(shape: tuple[int, ...], **_: Any) -> torch.Tensor:
    return 8 * seeded.tensor("noise", [math.prod(shape)]).reshape(shape)


def main() -> None:
    model, expected = gated_original(), {}
    for name, grid in {"video": (3, 2, 3), "image": (1, 2, 2)}.items():
        latent = 8 * seeded.tensor("latent", [math.prod(grid) * 128]).reshape(*grid, 128).permute(3, 0, 1, 2)
        with mock.patch.object(ltx2_diffusion_decoder, "randn_tensor", seeded_noise):
            pixels = decode(model, latent)
        expected[name] = pixels.permute(1, 2, 3, 0).flatten()[::STRIDE].contiguous()
    save_file(expected, FOLDER / "diffusion.safetensors")


if __name__ == "__main__":
    main()
