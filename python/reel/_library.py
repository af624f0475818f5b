"""The C library through ctypes. cmd/libreel/reel.h describes its functions."""

import ctypes
import functools
import logging
import os
import queue
import re
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint8, c_uint64, c_void_p
from typing import Any, NoReturn, TypeAlias

import numpy as np
import numpy.typing as npt
from tqdm import tqdm

from . import _types
from ._options import KEYWORDS
from ._types import Progress

ProgressOption: TypeAlias = bool | Callable[[Progress], object]
PreviewCallback: TypeAlias = Callable[[npt.NDArray[np.uint8]], object]

_OnProgress = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_double, c_int, c_int)
_OnNotice = ctypes.CFUNCTYPE(None, c_void_p, c_char_p)
_OnPreview = ctypes.CFUNCTYPE(None, c_void_p, c_int, POINTER(c_uint8), c_int, c_int)
_SIGNATURES: dict[str, list[Any]] = {
    "reel_free": [c_uint64],
    "reel_open": [c_uint64, c_char_p, POINTER(c_uint64)],
    "reel_generate": [c_uint64, c_uint64, c_char_p, POINTER(c_uint64)],
    "reel_generate_file": [c_uint64, c_uint64, c_char_p, c_char_p],
    "reel_clip_get": [c_uint64, c_char_p, POINTER(c_double)],
    "reel_clip_seed": [c_uint64, POINTER(c_int64)],
    "reel_clip_frame": [c_uint64, c_int, c_void_p, c_size_t],
    "reel_clip_sound": [c_uint64, c_void_p, c_size_t],
    "reel_clip_save_with": [c_uint64, c_uint64, c_char_p, c_char_p],
    "reel_control_new": [POINTER(c_uint64)],
    "reel_on_progress": [c_uint64, _OnProgress, c_void_p],
    "reel_on_notice": [c_uint64, _OnNotice, c_void_p],
    "reel_on_preview": [c_uint64, _OnPreview, c_void_p],
}
_ERRORS = {
    2: _types.RequestError,
    3: _types.ModelError,
    4: _types.OutputError,
    5: _types.OutOfMemoryError,
    6: _types.DeviceError,
    7: _types.NotFiniteError,
}
_SOUND_LOST = 8
_FLAG = re.compile(r'(?<!\S)--([\w-]+)|(?<=option )"([\w-]+)"')

_log = logging.getLogger("reel")


@functools.cache
def _load() -> tuple[ctypes.CDLL, int]:
    """Gives the library and the process that has loaded it. That waits for the first call, so a program may fork."""
    library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libreel.so"))
    library.reel_error.restype = c_char_p
    for name, arguments in _SIGNATURES.items():
        getattr(library, name).argtypes = arguments
    return library, os.getpid()


def _with_keywords(message: str) -> str:
    """Names options as Python does. Any later lines have a command to run, and keep their flags."""
    first, newline, rest = message.partition("\n")
    return _FLAG.sub(lambda flag: KEYWORDS.get(flag[1] or flag[2], flag[0]), first) + newline + rest


def call(function: str, *arguments: object) -> str | None:
    """Raises the function's error. If only the audio is lost, it returns the message."""
    library, process = _load()
    if process != os.getpid():  # Go's threads are gone, and the call would hang
        raise _types.ReelError('reel was in use before this process was forked; use the start method "spawn"')
    code = getattr(library, function)(*arguments)
    if code == 0:
        return None
    message = _with_keywords(library.reel_error().decode())
    if code == _SOUND_LOST:
        return message
    raise _ERRORS.get(code, _types.ReelError)(message)


def _free(value: c_uint64) -> None:
    if value.value and _load()[1] == os.getpid():
        call("reel_free", value)


class Handle:
    """Owns an object of the library, once a function has stored one through out."""

    def __init__(self) -> None:
        self._as_parameter_ = c_uint64()
        self.out = ctypes.pointer(self._as_parameter_)
        self.free = weakref.finalize(self, _free, self._as_parameter_)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Pipeline or a Result cannot be pickled; pass on the result's frames and audio, or save it")


class _Bar:
    """Shows the current stage on standard error."""

    def __init__(self) -> None:
        self._bar: tqdm[NoReturn] | None = None

    def __call__(self, at: Progress) -> None:
        if self._bar is None or self._bar.desc != at.stage:
            self.close()
            layout = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
            self._bar = tqdm(desc=at.stage, total=1, leave=False, miniters=0, bar_format=layout)
        if at.steps:
            self._bar.set_postfix_str(f"step {at.step} of {at.steps}", refresh=False)
        self._bar.update(at.fraction - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _notice(text: str) -> None:
    with tqdm.external_write_mode(sys.stderr):
        _log.warning("%s", _with_keywords(text))


def run(function: str, *arguments: object, progress: ProgressOption, preview: PreviewCallback | None = None) -> None:
    """Calls a function that takes a control, on a thread of its own.

    Python sees Ctrl-C only between its own instructions, so this thread stays out of C. It runs the callbacks, and any
    exception on it cancels the work.
    """
    events: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
    outcome: Future[str | None] = Future()
    bar = _Bar()
    report = progress if callable(progress) else bar

    def on_progress(_user: int, stage: bytes, fraction: float, step: int, steps: int) -> None:
        events.put(functools.partial(report, Progress(stage.decode(), fraction, step, steps)))

    def on_notice(_user: int, text: bytes) -> None:
        events.put(functools.partial(_notice, text.decode()))

    def on_preview(_user: int, _index: int, pixels: Any, width: int, height: int) -> None:
        assert preview is not None
        events.put(functools.partial(preview, np.ctypeslib.as_array(pixels, (height, width, 4))[:, :, :3].copy()))

    control = Handle()
    call("reel_control_new", control.out)
    callbacks = {"reel_on_notice": _OnNotice(on_notice)}
    if progress:
        callbacks["reel_on_progress"] = _OnProgress(on_progress)
    if preview is not None:
        callbacks["reel_on_preview"] = _OnPreview(on_preview)

    def work() -> None:
        try:
            for setter, callback in callbacks.items():  # which this closure keeps alive
                call(setter, control, callback, None)
            outcome.set_result(call(function, control, *arguments))
        except Exception as error:
            outcome.set_exception(error)
        events.put(None)

    worker = threading.Thread(target=work, name="reel")
    try:
        worker.start()
        _dispatch(events)
    finally:
        control.free()  # which cancels the work, unless it is done
        bar.close()
        if worker.is_alive():
            worker.join()
    if audio_lost := outcome.result():
        warnings.warn(audio_lost, _types.AudioLostWarning, stacklevel=3)


def _dispatch(events: queue.SimpleQueue[Callable[[], object] | None]) -> None:
    while True:
        try:
            event = events.get(timeout=0.1)  # a signal that lands on another thread does not end the wait
        except queue.Empty:
            continue
        if event is None:
            return
        event()
