"""The values that go in and out, and the exceptions."""

import os
from typing import Any, NamedTuple, TypeAlias

import numpy.typing as npt
import PIL.Image

Path: TypeAlias = str | os.PathLike[str]
Image: TypeAlias = Path | PIL.Image.Image | npt.NDArray[Any]
"""An array is [height, width] or [height, width, 1, 3 or 4], of uint8, of bool, or of floats from 0 to 1."""
Keyframe: TypeAlias = str | tuple[Image, int] | tuple[Image, int, float]
"""An image, its frame, and perhaps a strength."""
LoRA: TypeAlias = Path | tuple[Path, float]
"""A file, and perhaps its weight."""
Span: TypeAlias = str | tuple[float, float | None]
"""A start and an end in seconds. None is the video's end."""


class Progress(NamedTuple):
    """How far a stage has come."""

    stage: str
    """One of "download", "encode", "text", "denoise", "upscale", "refine", "decode audio" and "decode video"."""
    fraction: float
    step: int
    """The finished steps of "denoise" and "refine"."""
    steps: int


class ReelError(Exception):
    """The base of reel's exceptions."""


class RequestError(ReelError, ValueError):
    """An option is wrong, or an input cannot be read."""


class ModelError(ReelError):
    """A model's file is missing, damaged or of another kind."""


class OutputError(ReelError, OSError):
    """The result cannot be saved at that path."""


class OutOfMemoryError(ReelError, MemoryError):
    """The job does not fit in VRAM or RAM."""


class DeviceError(ReelError):
    """The device is absent or has failed."""


class NotFiniteError(ReelError):
    """The result has a NaN or an infinity."""


class AudioLostWarning(RuntimeWarning):
    """The audio had a NaN or an infinity, so the video is returned or saved without it."""
