"""Writes ggml/blocks/codebooks.bin from gguf-py's tables, which define GGUF's IQ1 to IQ3 types.

Run from the repository's root.
"""

from pathlib import Path

import numpy as np
from gguf import quants

if __name__ == "__main__":
    entries = []
    for kind in quants.IQ2_XXS, quants.IQ2_XS, quants.IQ2_S, quants.IQ3_XXS, quants.IQ3_S, quants.IQ1_S:
        kind.init_grid()
        assert kind.grid is not None
        digits = np.searchsorted(kind.grid_map, kind.grid.reshape(kind.grid_shape))
        bits = (len(kind.grid_map) - 1).bit_length()
        entries.append((digits << bits * np.arange(digits.shape[1])).sum(axis=1))
    Path("ggml/blocks/codebooks.bin").write_bytes(np.concatenate(entries).astype("<u2").tobytes())
