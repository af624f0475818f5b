"""Writes the photo and the expected values of vae/kl's test with trained weights, which it downloads (335 MB).

Run from the repository's root.
"""

from pathlib import Path

import numpy as np
import skimage.data
import torch
from diffusers import AutoencoderKL
from PIL import Image
from safetensors.torch import save_file

FOLDER = Path("vae/kl/testdata")
STRIDE = 7  # of the decoded values that are kept; it visits every channel and column


def main() -> None:
    # Eileen Collins, by NASA, in the public domain.
    photo = Image.fromarray(skimage.data.astronaut()).resize((64, 64), Image.Resampling.LANCZOS, box=(96, 16, 352, 272))
    photo.save(FOLDER / "astronaut.png", optimize=True)
    vae = AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse")
    expected = {}
    for side in (64, 32):  # the whole, and its center
        edge = (64 - side) // 2
        pixels = torch.tensor(np.asarray(photo)[edge : edge + side, edge : edge + side]).permute(2, 0, 1)[None] / 255
        latent = vae.encode(pixels * 2 - 1).latent_dist.mean
        decoded = (vae.decode(latent).sample / 2 + 0.5).clamp(0, 1)
        expected[f"latent.{side}"] = (latent * vae.config.scaling_factor).permute(0, 2, 3, 1).contiguous()
        expected[f"decoded.{side}"] = decoded.permute(0, 2, 3, 1).flatten()[::STRIDE].contiguous()
    save_file(expected, FOLDER / "trained.safetensors")


if __name__ == "__main__":
    with torch.no_grad():
        main()
