"""Calls the C library with nothing but ctypes, as a binding for any language would. Python itself has a package.

make lib
python examples/python/generate.py build/libreel.so ball.mp4 '{"prompt": "a red ball moving left"}' '{"backend": "cpu"}'
"""

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_uint64


def main(library: str, output: str, options: str, model: str = "{}") -> int:
    reel = ctypes.CDLL(library)
    reel.reel_error.restype = ctypes.c_char_p
    control, pipeline = c_uint64(), c_uint64()
    reel.reel_control_new(byref(control))

    def generate() -> int:
        code = reel.reel_open(control, model.encode(), byref(pipeline))
        code = code or reel.reel_generate_file(control, pipeline, options.encode(), output.encode())
        if code:
            print(reel.reel_error().decode(), file=sys.stderr)
        reel.reel_free(pipeline)
        return code

    with ThreadPoolExecutor() as pool:  # only the main thread gets Ctrl-C, so it must stay out of C
        work = pool.submit(generate)
        try:
            work.exception()
        except KeyboardInterrupt:
            reel.reel_cancel(control)
    return work.result()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (4, 5) else __doc__)
