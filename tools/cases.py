"""How the families' scripts hand their cases to compare.py, and store what package pipeline's tests expect.

Each case prints its command line. The folders and inputs that it names stay in build/cases.
"""

import hashlib
import math
import shlex
import subprocess
from pathlib import Path
from typing import Any

import compare
import diffusers
import numpy as np
import torch
import transformers
from comparison import Family, Tensors
from PIL import Image
from safetensors.torch import save_file

SCRATCH = Path("build/cases")


def scratch(name: str) -> Path:
    SCRATCH.mkdir(parents=True, exist_ok=True)
    return SCRATCH / name


class Cases:
    """Runs diffusers on a miniature's folder. Keywords are compare.py's flags, and may have images for files."""

    def __init__(self, name: str, pipe: Any, **usual: Any) -> None:
        compare.quiet_and_exact()
        diffusers.logging.disable_progress_bar()
        transformers.logging.disable_progress_bar()
        self.folder, self.usual = scratch(name), usual
        pipe.save_pretrained(str(self.folder))

    def variant(self, name: str, pipe: Any) -> "Cases":
        return Cases(f"{self.folder.name}-{name}", pipe, **self.usual)

    def family(self, **changes: Any) -> Family:
        flags = {name.replace("_", "-"): as_files(value) for name, value in (self.usual | changes).items()}
        arguments = [str(self.folder), *compare.command_line(flags)]
        print("python tools/compare.py", shlex.join(arguments))
        family = compare.choose_family(arguments, runs_reel=False)
        compare.fit_image(family.args, SCRATCH)
        return family

    def __call__(self, **changes: Any) -> Tensors:
        return compare.run_diffusers(self.family(**changes))


def as_files(value: Any) -> Any:
    if isinstance(value, Image.Image):
        value.save(path := scratch(f"{hashlib.sha256(value.tobytes()).hexdigest()[:8]}-{value.width}.png"))
        return path
    return list(map(as_files, value)) if isinstance(value, list) else value


def tensor_file(name: str, tensors: Tensors, metadata: dict[str, str] | None = None) -> Path:
    save_file(tensors, path := scratch(f"{name}.safetensors"), metadata)
    return path


def encoded(name: str, arguments: list[str], data: bytes) -> Path:
    subprocess.run(["ffmpeg", "-v", "error", "-y", *arguments, "-c", "copy", scratch(name)], input=data, check=True)
    return scratch(name)


def audio_file(name: str, samples: torch.Tensor) -> Path:
    """[2, samples] at 32 kHz."""
    return encoded(f"{name}.wav", ["-f", "f32le", "-ar", "32000", "-ac", "2", "-i", "-"], samples.T.numpy().tobytes())


def video_file(name: str, frames: list[Image.Image], fps: int = 24, audio: Path | None = None) -> Path:
    """It is lossless."""
    inputs = ["-f", "png_pipe", "-framerate", str(fps), "-i", "-", *(["-i", str(audio)] if audio else [])]
    return encoded(f"{name}.mov", inputs, b"".join(as_files(frame).read_bytes() for frame in frames))


def pixels_of(stages: Tensors) -> torch.Tensor:
    """Bytes as [rows, columns, channels]. A video's frames are one below the other."""
    frames = stages["frames"].squeeze(0)
    return (255 * frames.reshape(len(frames), -1, frames.shape[-1])).round().byte().permute(1, 2, 0).contiguous()


def save_image(path: Path, stages: Tensors, *mistakes: Tensors, limit: float = 34) -> Tensors:
    """Saves an expected image, after checking that the test can tell it from those that likely bugs would give."""
    for mistake in mistakes:
        psnr = 10 * math.log10(255**2 / (pixels_of(stages).double() - pixels_of(mistake)).square().mean())
        assert psnr < limit, f"{path.name}: a mistake gives {psnr:.1f} dB"
    Image.fromarray(pixels_of(stages).numpy()).save(path, optimize=True)
    return stages


def checkered(width: int, height: int) -> Image.Image:
    y, x = np.mgrid[:height, :width]
    return Image.fromarray(np.stack([x * 3, y * 5, (x // 12 + y // 12) % 2 * 200], -1).astype(np.uint8))


def white_box(width: int, height: int, box: tuple[int, int, int, int]) -> Image.Image:
    mask = Image.new("L", (width, height))
    mask.paste(255, box)
    return mask


def source_and_mask(folder: Path, width: int, height: int) -> tuple[Image.Image, Image.Image]:
    """Writes source.png, and a mask.png whose white covers whole latent pixels."""
    source, mask = checkered(width, height), white_box(width, height, (24, 8, 56, 32))
    source.save(folder / "source.png", optimize=True)
    mask.save(folder / "mask.png", optimize=True)
    return source, mask
