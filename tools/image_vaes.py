"""Writes the names and expected values of the tests of vae/kl and vae/taesd. Run from the repository's root."""

import re
from pathlib import Path
from typing import Any

import seeded
import torch
from diffusers import AutoencoderKL, AutoencoderTiny
from diffusers.loaders.single_file_utils import convert_ldm_vae_checkpoint
from safetensors.torch import save_file

FLUX = {
    "latent_channels": 16,
    "use_quant_conv": False,
    "use_post_quant_conv": False,
    "scaling_factor": 0.3611,
    "shift_factor": 0.1159,
}


def kl(widths: tuple[int, ...], **config: Any) -> AutoencoderKL:
    levels = len(widths)
    kinds = {"down_block_types": ["DownEncoderBlock2D"] * levels, "up_block_types": ["UpDecoderBlock2D"] * levels}
    return AutoencoderKL(block_out_channels=widths, **kinds, **config)


def in_original_layout(vae: AutoencoderKL) -> dict[str, torch.Tensor]:
    """The weights as the original code stores them, checked by having diffusers convert them back."""
    last = len(vae.config.block_out_channels) - 1
    tensors = {}
    for name, t in vae.state_dict().items():
        name = re.sub(r"up_blocks\.(\d)", lambda m: f"up.{last - int(m[1])}", name)
        name = re.sub(r"mid_block\.resnets\.(\d)", lambda m: f"mid.block_{int(m[1]) + 1}", name)
        for theirs, original in {
            "down_blocks": "down",
            "resnets": "block",
            "samplers.0": "sample",
            "mid_block.attentions.0": "mid.attn_1",
            "conv_shortcut": "nin_shortcut",
            "conv_norm_out": "norm_out",
            "group_norm": "norm",
            "to_out.0": "proj_out",
            "to_": "",
        }.items():
            name = name.replace(theirs, original)
        tensors[name] = t[..., None, None] if t.ndim == 2 else t
    back, own = convert_ldm_vae_checkpoint(dict(tensors), vae.config), vae.state_dict()
    assert back.keys() == own.keys()
    assert all(t.is_meta or torch.equal(t, own[name]) for name, t in back.items())
    return tensors


def both_ways(vae: AutoencoderKL | AutoencoderTiny, name: str) -> dict[str, torch.Tensor]:
    """The image of a seeded latent and the latent of a seeded image, channels last."""
    scale, shift = vae.config.scaling_factor, vae.config.shift_factor or 0
    latent = seeded.tensor("latent", [3 * 5 * vae.config.latent_channels]).reshape(1, 3, 5, -1) * 8
    pixels = seeded.tensor("pixels", [24 * 40 * 3]).reshape(1, 24, 40, 3) * 2 + 0.5
    decoded = vae.decode(latent.permute(0, 3, 1, 2) / scale + shift).sample
    encoded = vae.encode(pixels.permute(0, 3, 1, 2) * 2 - 1)
    mean = encoded.latents if isinstance(vae, AutoencoderTiny) else encoded.latent_dist.mean
    results = {"decoded": (decoded / 2 + 0.5).clamp(0, 1), "encoded": (mean - shift) * scale}
    return {f"{name}.{key}": t.permute(0, 2, 3, 1).contiguous() for key, t in results.items()}


def main() -> None:
    folder = Path("vae/kl/testdata")
    small = kl((8, 16, 16, 24), norm_num_groups=4, layers_per_block=2, scaling_factor=0.13025)
    seeded.write_manifest(folder, "diffusers", seeded.fill(small))
    flux = kl((32, 32, 32, 64), layers_per_block=1, **FLUX)
    original = {name: seeded.tensor(name, t.shape) for name, t in in_original_layout(flux).items()}
    flux.load_state_dict(convert_ldm_vae_checkpoint(dict(original), flux.config))
    seeded.write_manifest(folder, "original", original)
    save_file(both_ways(small, "diffusers") | both_ways(flux, "original"), folder / "expected.safetensors")
    with torch.device("meta"):
        real = kl((128, 256, 512, 512), layers_per_block=2, **FLUX)
    seeded.write_manifest(Path("assets"), "ae.safetensors", in_original_layout(real))

    folder = Path("vae/taesd/testdata")
    tiny = AutoencoderTiny(encoder_block_out_channels=[16] * 4, decoder_block_out_channels=[16] * 4)
    seeded.write_manifest(folder, "diffusers", seeded.fill(tiny))
    save_file(both_ways(tiny, "diffusers"), folder / "expected.safetensors")


if __name__ == "__main__":
    with torch.no_grad():
        main()
