"""Generates video with audio, and images.

    pipeline = reel.Pipeline()  # the built-in demo; or a name, a checkpoint or a folder
    pipeline.generate("a red ball moving left with a high tone", seed=7).save("ball.mp4")

The options are the long flags of `reel generate`, with underscores. help(reel.GenerateOptions) lists them.
"""

import ctypes
from functools import cached_property
from typing import Self, Unpack

import numpy as np
import numpy.typing as npt

from ._keywords import c_path, encoded
from ._library import Handle, PreviewCallback, ProgressOption, call, run
from ._options import FileOptions, GenerateOptions, PipelineOptions, SaveOptions
from ._types import (
    AudioLostWarning,
    DeviceError,
    ModelError,
    NotFiniteError,
    OutOfMemoryError,
    OutputError,
    Path,
    Progress,
    ReelError,
    RequestError,
)

__all__ = [
    "AudioLostWarning",
    "DeviceError",
    "FileOptions",
    "GenerateOptions",
    "ModelError",
    "NotFiniteError",
    "OutOfMemoryError",
    "OutputError",
    "Pipeline",
    "PipelineOptions",
    "Progress",
    "ReelError",
    "RequestError",
    "Result",
    "SaveOptions",
]


class Result:
    """A video with its audio, or an image as one frame. Its arrays are read-only, since save writes the originals."""

    def __init__(self, clip: Handle) -> None:
        self._clip = clip
        seed = ctypes.c_int64()
        call("reel_clip_seed", clip, seed)
        self.seed = seed.value
        """The one that was used, also if a negative seed asked for a random one."""
        self.fps = self._get("fps")
        self.sample_rate = int(self._get("sample-rate")) or None
        """Of the audio, in Hz."""

    def _get(self, name: str) -> float:
        value = ctypes.c_double()
        call("reel_clip_get", self._clip, name.encode(), value)
        return value.value

    @cached_property
    def frames(self) -> npt.NDArray[np.uint8]:
        """RGB, as [frames, height, width, 3]."""
        return self._channels(0, 3)

    @cached_property
    def alpha(self) -> npt.NDArray[np.uint8]:
        """As [frames, height, width, 1]. It is 255 unless the model makes transparent images."""
        return self._channels(3, 4)

    def _channels(self, first: int, end: int) -> npt.NDArray[np.uint8]:
        count, height, width = (int(self._get(name)) for name in ("frames", "height", "width"))
        frames = np.empty((count, height, width, end - first), np.uint8)
        rgba = np.empty((height, width, 4), np.uint8)
        for index in range(count):
            call("reel_clip_frame", self._clip, index, rgba.ctypes, rgba.size)
            frames[index] = rgba[:, :, first:end]
        frames.flags.writeable = False
        return frames

    @cached_property
    def audio(self) -> npt.NDArray[np.float32] | None:
        """Samples from -1 to 1, as [samples, channels]."""
        if self.sample_rate is None:
            return None
        samples = np.empty(int(self._get("samples")), np.float32)
        call("reel_clip_sound", self._clip, samples.ctypes, samples.size)
        samples.flags.writeable = False
        return samples.reshape(-1, int(self._get("channels")))

    def save(self, path: Path, **options: Unpack[SaveOptions]) -> None:
        """Writes the format that the extension names, such as .mp4, .webm, .gif, .png, .wav or frame_%04d.png."""
        with encoded("save", options) as text:
            run("reel_clip_save_with", self._clip, text, c_path(path), progress=False)


class Pipeline:
    """A model on a device. Threads may share it, and their calls take turns.

    progress is True for a bar on standard error, False for none, or a function. Callbacks run on the caller's thread,
    while the work goes on. Ctrl-C, or an exception in a callback, stops the work and leaves the pipeline usable.
    What reel decides for you, such as a rounded size, is a warning of the logger "reel".
    """

    def __init__(
        self, model: Path | None = None, *, progress: ProgressOption = True, **options: Unpack[PipelineOptions]
    ) -> None:
        """Loads a model, after any download. progress is also the default of the calls."""
        self._handle = Handle()
        self._progress = progress
        with encoded("Pipeline", {"model": model, **options}) as text:
            run("reel_open", text, self._handle.out, progress=progress)

    def generate(
        self,
        prompt: str | None = None,
        *,
        progress: ProgressOption | None = None,
        on_preview: PreviewCallback | None = None,
        **options: Unpack[GenerateOptions],
    ) -> Result:
        """Makes a video or an image in memory. on_preview gets a small [height, width, 3] image after each step."""
        clip = Handle()
        progress = self._progress if progress is None else progress
        with encoded("generate", {"prompt": prompt, **options}) as text:
            run("reel_generate", self._open(), text, clip.out, progress=progress, preview=on_preview)
        return Result(clip)

    def generate_file(
        self,
        path: Path,
        prompt: str | None = None,
        *,
        progress: ProgressOption | None = None,
        on_preview: PreviewCallback | None = None,
        **options: Unpack[FileOptions],
    ) -> None:
        """Checks the path first, and writes frames as they decode. It suits long videos, batches and over 8 bits."""
        progress = self._progress if progress is None else progress
        with encoded("generate_file", {"prompt": prompt, **options}) as text:
            run("reel_generate_file", self._open(), text, c_path(path), progress=progress, preview=on_preview)

    def _open(self) -> Handle:
        if not self._handle.free.alive:
            raise RequestError("the pipeline is closed")
        return self._handle

    def close(self) -> None:
        """Waits for the call in progress, and releases the device and the files. Results stay usable."""
        self._handle.free()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
