"""Runs evaluate.py, with its flags, on a PyTorch model of the arithmetic of reel's --int8-attention.

reel itself leaves the demo's attention in 16 bits, since it is short and has heads of 32. Here every attention of the
transformer has int8 scores.
"""

import statistics
from typing import Any
from unittest import mock

import evaluate
import sampler
import torch
from networks import Model
from torch import Tensor

exact_attention = torch.nn.functional.scaled_dot_product_attention
errors: list[float] = []


def rotation(size: int) -> Tensor:
    """Hadamard's matrix, orthonormal and with random signs."""
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    signs = torch.randint(2, (size, 1), generator=torch.Generator().manual_seed(0)) * 2 - 1
    return signs * matrix / size**0.5


def relative_power(x: Tensor) -> Tensor:
    power = x.square().mean(-2, keepdim=True)
    return power / (power.mean(-1, keepdim=True) + 1e-36) + 1 / 4096


def rounded(x: Tensor, sets: Tensor) -> Tensor:
    """Rounds x [..., tokens, size] to 127 steps of the largest magnitude among the tokens of the same set."""
    together = (sets[:, None] == sets).to(x)
    step = (x.abs().amax(-1)[..., None, :] * together).amax(-1, keepdim=True).clamp(min=1e-30) / 127
    return (x / step).round() * step


def int8_attention(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    key = key - key.mean(-2, keepdim=True)
    factors = (relative_power(key) / relative_power(query)) ** 0.25
    matrix, numbers = rotation(key.shape[-1]).to(key), torch.arange(key.shape[-2])
    query = rounded(query * factors @ matrix, torch.arange(query.shape[-2]))
    key = rounded(key / factors @ matrix, numbers // 64 * 4 + numbers % 8 // 2)
    return exact_attention(query, key, value, **options)


def generate(model: Model, *args: Any, **options: Any) -> dict[str, Tensor]:
    """Generates with int8 scores, and notes how far the final latents are from those without."""
    exact_velocities = model.velocities

    def velocities(*args: Any, **options: Any) -> Any:
        with mock.patch("torch.nn.functional.scaled_dot_product_attention", int8_attention):
            return exact_velocities(*args, **options)

    with mock.patch("sampler.decode", lambda _, video, *__: {"latent": video}):
        exact = sampler.generate(model, *args, **options)["latent"]
    with mock.patch.object(model, "velocities", velocities):
        trace = sampler.generate(model, *args, **options)
    difference = trace["latent.video"].flatten(2).mT - exact
    errors.extend((difference.norm(dim=(1, 2)) / exact.norm(dim=(1, 2))).tolist())
    return trace


if __name__ == "__main__":
    with mock.patch("evaluate.generate", generate):
        evaluate.main()
    print(f"relative error of the video latent: median {statistics.median(errors):.2g}, at most {max(errors):.2g}")
