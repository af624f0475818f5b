"""Puts the C library and the typed keywords into the package before its wheel is made."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BuildHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if shutil.which("go") is None:
            raise SystemExit("building reel's wheel needs a C compiler and Go: https://go.dev/dl/")
        clone = Path(self.root).parent
        library = Path(self.root, "reel", "libreel.so")  # ctypes loads it under that name on every system

        def go(*arguments: str, cgo: str) -> None:
            subprocess.run(["go", *arguments], cwd=clone, env=os.environ | {"CGO_ENABLED": cgo}, check=True)

        go("generate", "./cmd/libreel/internal/pyoptions", cgo="0")
        flags = ["-tags=libreel,nodynamic", "-buildmode=c-shared", "-trimpath", "-ldflags=-s -w"]
        go("build", *flags, "-o", str(library), "./cmd/libreel", cgo="1")
        library.with_suffix(".h").unlink(missing_ok=True)

        # Through ctypes one wheel serves every version of Python.
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
