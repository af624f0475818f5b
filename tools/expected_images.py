"""Helpers for the scripts that write the images that package pipeline's tests expect."""

import math
from pathlib import Path

import numpy as np
from PIL import Image


def save(path: Path, image: Image.Image, *mistakes: Image.Image) -> Image.Image:
    """Saves an expected image, after checking that the test can tell it from those that likely bugs would give."""
    for mistake in mistakes:
        error = np.mean((np.asarray(image, float) - np.asarray(mistake, float)) ** 2)
        psnr = 10 * math.log10(255**2 / error)
        print(f"{path.name}: a mistake gives {psnr:.1f} dB")
        assert psnr < 34
    image.save(path, optimize=True)
    return image


def source_and_mask(folder: Path, width: int, height: int) -> tuple[Image.Image, Image.Image]:
    """Writes source.png, and a mask.png whose white covers whole latent pixels."""
    y, x = np.mgrid[:height, :width]
    source = np.stack([x * 3, y * 5, (x // 12 + y // 12) % 2 * 200], -1)
    mask = ((x >= 24) & (x < 56) & (y >= 8) & (y < 32)) * 255
    return (
        save(folder / "source.png", Image.fromarray(source.astype(np.uint8))),
        save(folder / "mask.png", Image.fromarray(mask.astype(np.uint8))),
    )
