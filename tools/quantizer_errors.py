"""Writes the errors of ggml's own quantizer, which reel's must not exceed.

Run from the repository's root, with the path of a library that exports ggml_quantize_chunk, such as libggml-base.so.
"""

import ctypes
import json
import sys
from pathlib import Path

import gguf
import numpy as np
import seeded
import torch

ROW = 256


def sample(kind: str) -> np.ndarray:
    uniform = 4 * seeded.tensor(kind, (1 << 16,)).double()
    x, index = 2**0.5 * torch.erfinv(uniform), torch.arange(len(uniform))
    kinds = {
        "normal": x,
        "heavy-tailed": torch.sinh(1.5 * x),
        "outliers": torch.where(index % 331 == 0, 50 * x, x),
        "uneven": x * 2.0 ** (index // 32 % 7),
        "uniform": uniform,
        "positive": x + 5,
        "tiny": x / 1000,
    }
    return (0.02 * kinds[kind]).float().numpy()


def error(library: ctypes.CDLL, name: str, values: np.ndarray) -> float:
    """The root of the mean square, without an importance matrix."""
    kind = gguf.GGMLQuantizationType[name]
    block, size = gguf.GGML_QUANT_SIZES[kind]
    stored = np.zeros(len(values) // block * size, np.uint8)
    start, rows, row = map(ctypes.c_int64, (0, len(values) // ROW, ROW))
    library.ggml_quantize_chunk(int(kind), values.ctypes, stored.ctypes, start, rows, row, None)
    return float(np.sqrt(np.mean((gguf.quants.dequantize(stored, kind).astype(np.float64) - values) ** 2)))


if __name__ == "__main__":
    library = ctypes.CDLL(sys.argv[1])
    errors = {
        kind: {name: error(library, name, sample(kind)) for name in ["Q8_0", "Q6_K", "Q5_K", "Q4_K", "Q4_0"]}
        for kind in ["normal", "heavy-tailed", "outliers", "uneven", "uniform", "positive", "tiny"]
    }
    Path("ggml/blocks/testdata").mkdir(exist_ok=True)
    Path("ggml/blocks/testdata/quantizer_errors.json").write_text(json.dumps(errors, indent=1) + "\n")
