"""Writes the values that the Go tests compare with, computed in f32 on the CPU from the exported files."""

import argparse
import itertools
import math
from pathlib import Path

import files
from networks import Model
from safetensors.torch import save_file
from sampler import DISTILLED_SIGMAS, Guidance, Size, dev_sigmas, generate, tokenize
from torch import Tensor

MAX_VALUES = 8000  # of one tensor


def thinned(name: str, tensor: Tensor) -> tuple[str, Tensor]:
    """Keeps every STRIDE-th value of a large tensor, under NAME@STRIDE. The prime stride divides no dimension."""
    count = tensor.numel()
    if count <= MAX_VALUES:
        return name, tensor.contiguous()
    candidates = itertools.count(math.ceil(count / MAX_VALUES))
    stride = next(n for n in candidates if count % n and all(n % d for d in range(2, n)))
    return f"{name}@{stride}", tensor.flatten()[::stride].contiguous()


def write(
    model: Model, path: Path, prompt: str, size: Size, sigmas: tuple[float, ...], guidance: Guidance | None
) -> None:
    noise = size.noise(1, seed=10)
    trace = generate(model, tokenize(model, [prompt]), size, noise, sigmas, guidance)
    tensors = dict(thinned(name, tensor[0]) for name, tensor in trace.items())
    metadata = {"prompt": prompt, "negative_prompt": guidance.negative_prompt if guidance else ""}
    save_file(tensors | {"video": noise[0][0], "audio": noise[1][0]}, path, metadata)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("testdata", type=Path, help="folder to write to")
    args = parser.parse_args()
    model = files.read(args.model)
    args.testdata.mkdir(parents=True, exist_ok=True)

    prompt = "a red ball moving right with a low tone"
    write(model, args.testdata / "distilled.safetensors", prompt, Size(96, 64, 17, 24), DISTILLED_SIGMAS, None)
    prompt = "A blue square rising with a high tone."
    guidance = Guidance("a green ball, blurry, low tone", cfg=(3, 7), stg=1, stg_blocks=[1], modality=3, rescale=0.7)
    write(model, args.testdata / "dev.safetensors", prompt, Size(64, 64, 9, 25), dev_sigmas(3), guidance)


if __name__ == "__main__":
    main()
