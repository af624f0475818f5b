"""Turns keyword arguments into the C library's JSON."""

import contextlib
import difflib
import json
import numbers
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageOps

from ._options import IMAGES, KNOWN_AS, TUPLES, FileOptions, GenerateOptions, PipelineOptions, SaveOptions
from ._types import Path, RequestError

_ACCEPTED = {
    "Pipeline": {"model", *PipelineOptions.__annotations__},
    "generate": {"prompt", *GenerateOptions.__annotations__},
    "save": {*SaveOptions.__annotations__},
    "generate_file": {"prompt", *FileOptions.__annotations__},
}
_PNG_MODES = {"1", "L", "LA", "I;16", "I;16B", "P", "RGB", "RGBA"}


@contextlib.contextmanager
def encoded(function: str, options: Mapping[str, object]) -> Iterator[bytes]:
    """Gives the JSON. The images that were in memory are private temporary files while the context lasts."""
    with contextlib.ExitStack() as files:
        values = {}
        for name, value in options.items():
            _check_name(function, name)
            values[name] = _convert(name, value, files)
        yield json.dumps(values, ensure_ascii=False).encode()


def c_path(path: Path) -> bytes:
    text = os.fsencode(os.path.expanduser(path))  # or a folder named ~ would be made
    if b"\0" in text:
        raise RequestError(f"the path {path!r} has a null byte")
    return text


def _check_name(function: str, name: str) -> None:
    if name in _ACCEPTED[function]:
        return
    meant = KNOWN_AS.get(name, name)
    takers = [other for other, names in _ACCEPTED.items() if meant in names]
    close = [meant] if function in takers else difflib.get_close_matches(name, _ACCEPTED[function], 1)
    hint = ""
    if takers and function not in takers:
        hint = f"; give {meant} to {takers[0]}()"
    elif close:
        hint = f"; did you mean {close[0]}?"
    raise TypeError(f"{function}() has no option {name!r}{hint}")


def _convert(name: str, value: object, files: contextlib.ExitStack) -> object:
    """Gives what JSON can hold. The library checks the values."""
    if name in IMAGES and isinstance(value, PIL.Image.Image | np.ndarray):
        path = os.path.join(files.enter_context(tempfile.TemporaryDirectory(prefix="reel-")), name + ".png")
        _as_png(name, value).save(path, compress_level=1)
        return path
    if isinstance(value, np.generic) or isinstance(value, np.ndarray) and value.ndim < 2 and value.size < 2**16:
        value = value.tolist()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, float) and not np.isfinite(value):
        raise RequestError(f"{name} is {value}; it must be finite")
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes) or not isinstance(value, Sequence):
        raise TypeError(
            f"{name} takes no {type(value).__name__}; audio and video are given as paths, and only images as arrays"
        )
    items = [_convert(name, item, files) for item in value]
    if name in TUPLES and len(items) > 1 and isinstance(items[1], numbers.Real | None):
        return ":".join("" if item is None else str(item) for item in items)
    return items


def _as_png(name: str, image: PIL.Image.Image | np.ndarray[Any, Any]) -> PIL.Image.Image:
    """Gives an image that a PNG can hold, which reel then reads as it would have read the original's file."""
    if isinstance(image, np.ndarray):
        return PIL.Image.fromarray(_as_bytes(name, image))
    upright = PIL.ImageOps.exif_transpose(image)
    if upright.mode in ("I", "F"):
        return _as_png(name, np.asarray(upright))
    if upright.mode not in _PNG_MODES:
        upright = upright.convert("RGBA" if upright.mode in ("La", "PA", "RGBa") else "RGB")
        upright.info.pop("icc_profile", None)  # which describes the old channels
    return upright


def _as_bytes(name: str, pixels: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    if pixels.shape[2:] not in ((), (1,), (3,), (4,)) or pixels.ndim < 2 or pixels.size == 0:
        raise RequestError(f"{name} has the shape {pixels.shape}; give [height, width] or [height, width, 1, 3 or 4]")
    if pixels.shape[2:] == (1,):
        pixels = pixels[:, :, 0]
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind not in "bf":
        raise RequestError(f"{name} has values of {pixels.dtype}; give uint8, bool, or floats from 0 to 1")
    levels = np.rint(pixels.astype(np.float32) * 255)
    if not (levels.min() >= 0 and levels.max() <= 255):
        raise RequestError(f"{name} has values from {pixels.min()} to {pixels.max()}; scale them to lie from 0 to 1")
    return levels.astype(np.uint8)
