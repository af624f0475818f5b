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
    pixels = torch.tensor(np.asarray(photo)).permute(2, 0, 1)[None] / 255
    latent = vae.encode(pixels * 2 - 1).latent_dist.mean
    decoded = (vae.decode(latent).sample / 2 + 0.5).clamp(0, 1)
    expected = {
        "latent": (latent * vae.config.scaling_factor).permute(0, 2, 3, 1).contiguous(),
        "decoded": decoded.permute(0, 2, 3, 1).flatten()[::STRIDE].contiguous(),
    }
    save_file(expected, FOLDER / "trained.safetensors")
    print(f"the round trip has a PSNR of {-10 * (decoded - pixels).square().mean().log10():.1f} dB")


if __name__ == "__main__":
    with torch.no_grad():
        main()
