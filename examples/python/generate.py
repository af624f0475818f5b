"""Generates a video through the C library, with nothing but ctypes. Ctrl-C cancels it.

make lib
python examples/python/generate.py build/libreel.so ball.mp4 '{"prompt": "a red ball moving left"}' '{"backend": "cpu"}'
"""

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, byref, c_char_p, c_double, c_float, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

Progress = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_double, c_int, c_int)
Notice = ctypes.CFUNCTYPE(None, c_void_p, c_char_p)


class ReelError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def load(path: str) -> ctypes.CDLL:
    """Declares the functions of reel.h that are used here. They raise ReelError."""
    reel = ctypes.CDLL(path)
    reel.reel_error.restype = c_char_p

    def check(code: Any, *_: Any) -> Any:
        if code != 0:
            raise ReelError(code, reel.reel_error().decode())

    signatures: dict[str, list[Any]] = {
        "reel_control_new": [POINTER(c_uint64)],
        "reel_on_progress": [c_uint64, Progress, c_void_p],
        "reel_on_notice": [c_uint64, Notice, c_void_p],
        "reel_cancel": [c_uint64],
        "reel_open": [c_uint64, c_char_p, POINTER(c_uint64)],
        "reel_generate": [c_uint64, c_uint64, c_char_p, POINTER(c_uint64)],
        "reel_clip_get": [c_uint64, c_char_p, POINTER(c_double)],
        "reel_clip_frame": [c_uint64, c_int, c_void_p, c_size_t],
        "reel_clip_sound": [c_uint64, POINTER(c_float), c_size_t],
        "reel_clip_save": [c_uint64, c_uint64, c_char_p],
        "reel_free": [c_uint64],
    }
    for name, arguments in signatures.items():
        function = getattr(reel, name)
        function.argtypes = arguments
        function.errcheck = check
    return reel


def show_progress(_user: int, stage: bytes, fraction: float, _step: int, _steps: int) -> None:
    if fraction == 1:
        print(stage.decode(), "is done", flush=True)


def show_notice(_user: int, text: bytes) -> None:
    print("note:", text.decode(), flush=True)


def describe(reel: ctypes.CDLL, clip: c_uint64) -> None:
    def get(name: str) -> int:
        value = c_double()
        reel.reel_clip_get(clip, name.encode(), byref(value))
        return int(value.value)

    pixels = ctypes.create_string_buffer(4 * get("width") * get("height"))
    samples = (c_float * get("samples"))()
    reel.reel_clip_frame(clip, 0, pixels, len(pixels))
    reel.reel_clip_sound(clip, samples, len(samples))
    print(f"{get('frames')} frames of {get('width')}x{get('height')}; the first pixel is {tuple(pixels.raw[:4])}")
    print(f"{len(samples)} samples at {get('sample-rate')} Hz; the peak is {max(map(abs, samples), default=0):.3f}")


def generate(reel: ctypes.CDLL, control: c_uint64, output: str, options: str, model: str = "{}") -> None:
    pipeline = c_uint64()
    clip = c_uint64()
    reel.reel_open(control, model.encode(), byref(pipeline))
    try:
        reel.reel_generate(control, pipeline, options.encode(), byref(clip))
        describe(reel, clip)
        reel.reel_clip_save(control, clip, output.encode())
    finally:
        for handle in filter(None, (clip, pipeline)):
            reel.reel_free(handle)


def main(library: str, *arguments: str) -> int:
    reel = load(library)
    control = c_uint64()
    reel.reel_control_new(byref(control))
    # The callback objects must outlive the calls.
    progress = Progress(show_progress)
    notice = Notice(show_notice)
    reel.reel_on_progress(control, progress, None)
    reel.reel_on_notice(control, notice, None)
    with ThreadPoolExecutor() as pool:  # only the main thread gets Ctrl-C, so it must stay out of C
        work = pool.submit(generate, reel, control, *arguments)
        try:
            work.exception()
        except KeyboardInterrupt:
            reel.reel_cancel(control)
    reel.reel_free(control)
    try:
        work.result()
    except ReelError as error:
        print(error, file=sys.stderr)
        return error.code
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (4, 5) else __doc__)
