"""Draws the training videos and tones, and defines the latents that encode them.

The latents are fixed here rather than discovered by the autoencoders. Encoders learn to produce them and decoders to
draw from them, so neither waits for the other and the transformer waits for none. Everything runs on torch's default
device without synchronizing, so that it can be part of a CUDA graph.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

GROUND = (0.06, 0.06, 0.08)
PALETTE = ((0.95, 0.15, 0.15), (0.15, 0.85, 0.2), (0.15, 0.3, 0.95), (0.95, 0.85, 0.15))
RADIUS = 32.0  # of the ball, in pixels
HALF_SIDE = 30.0  # of the square
SPEED = 3.0  # pixels a frame
HEADINGS = ((-1.0, 0.0), (1.0, 0.0), (0.0, -1.0), (0.0, 1.0))
FREQUENCIES = (300.0, 1200.0)  # multiples of 100 Hz, so every mel frame starts at the same phase
LOUDNESS = 0.3

# How many of the 128 token channels carry the latent, and the factor from the VAEs' units to the transformer's.
VIDEO_CHANNELS = 48
AUDIO_CHANNELS = 16
GAIN = 10.0
CHROMA = ((1.5, 0.0), (0.0, 1.5), (-1.5, 0.0), (0.0, -1.5))


@functools.cache
def constant(values: Any) -> Tensor:
    return torch.tensor(values)


def uniform(low: float, high: float, *shape: int) -> Tensor:
    return low + (high - low) * torch.rand(shape)


def chance(probability: float, *shape: int) -> Tensor:
    return torch.rand(shape) < probability


@dataclass(frozen=True)
class Scenes:
    """A batch of moving shapes. Positions are (x, y) in pixels."""

    color: Tensor
    shape: Tensor
    start: Tensor
    velocity: Tensor

    @staticmethod
    def in_view(labels: Tensor, side: int, frames: int, margin: Tensor) -> "Scenes":
        """Places each shape at random, `margin` [B, 1] pixels or more from the edges in every frame."""
        velocity = SPEED * constant(HEADINGS)[labels[:, 2]]
        travel = velocity * (frames - 1)
        low = RADIUS + margin - travel.clamp(max=0)
        high = side - RADIUS - margin - travel.clamp(min=0)
        return Scenes(labels[:, 0], labels[:, 1], torch.lerp(low, high, torch.rand_like(low)), velocity)

    @staticmethod
    def cropped(batch: int, side: int, frames: int) -> "Scenes":
        """Places shapes anywhere, as in a crop of a video."""
        color, shape, direction = (torch.randint(n, (batch,)) for n in (4, 2, 4))
        velocity = SPEED * constant(HEADINGS)[direction]
        return Scenes(color, shape, uniform(16, side - 16, batch, 2) - velocity * (frames - 1) / 2, velocity)

    def distance(self, times: Tensor, side: int, step: int, jitter: Tensor | None = None) -> Tensor:
        """Returns the signed distance to the outline, [B, times, y, x], sampled every `step` pixels."""
        centers = self.start[:, None] + self.velocity[:, None] * times[:, None]
        if jitter is not None:
            centers = centers + jitter
        grid = (torch.arange(side // step) + 0.5) * step
        x = (grid - centers[..., 0, None, None]).abs()
        y = (grid[:, None] - centers[..., 1, None, None]).abs()
        square = self.shape[:, None, None, None] == 1
        return torch.where(square, torch.maximum(x, y) - HALF_SIDE, torch.hypot(x, y) - RADIUS)

    def paint(self, distance: Tensor) -> Tensor:
        """Returns RGB in 0..1, [B, 3, frames, y, x]."""
        ground = constant(GROUND)[:, None, None, None]
        color = constant(PALETTE)[self.color][..., None, None, None]
        return ground + (color - ground) * (0.5 - distance[:, None] / 1.5).clamp(0, 1)

    def latent(self, side: int, frames: int, jitter: float = 0) -> Tensor:
        """Returns [B, 48, F', side/32, side/32], with each snapshot displaced by up to `jitter` pixels.

        A latent pixel holds two snapshots, of the middle and the last of its eight frames. Each is a blurred 4x4
        silhouette and a 2x2 map of two chroma values.
        """
        batch, count = len(self.start), frames // 8 + 1
        times = (4.0 * torch.arange(-1, 2 * count - 1)).clamp(min=0)
        offsets = uniform(-jitter, jitter, batch, 2 * count, 2) * torch.rand(batch, 1, 1) ** 2
        silhouette = torch.sigmoid(-self.distance(times, side, 8, offsets) / 3).flatten(0, 1)[:, None]
        chroma = constant(CHROMA)[self.color].repeat_interleave(2 * count, 0)[..., None, None]
        parts = (
            functional.pixel_unshuffle(silhouette, 4),
            functional.pixel_unshuffle(functional.avg_pool2d(silhouette, 2) * chroma, 2),
        )
        return torch.cat(parts, 1).reshape(batch, count, VIDEO_CHANNELS, side // 32, side // 32).transpose(1, 2)


def tone(pitch: Tensor, samples: int, rate: int, phase: Tensor | float = 0.0) -> Tensor:
    """Returns steady stereo tones, [B, 2, samples]."""
    turns = (constant(FREQUENCIES)[pitch][:, None, None] * torch.arange(samples)) % rate / rate
    return LOUDNESS * torch.sin(2 * math.pi * turns + phase).expand(-1, 2, -1)


@functools.cache
def mel_bands(n_fft: int) -> Tensor:
    """Returns 64 Slaney-scale, Slaney-normalized bands over 0..8000 Hz, [64, n_fft/2 + 1]."""
    step = math.log(6.4) / 27
    mels = torch.linspace(0, 15 + math.log(8) / step, 66)
    edges = torch.where(mels < 15, mels * 200 / 3, 1000 * torch.exp(step * (mels - 15)))[:, None]
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = torch.linspace(0, 8000, n_fft // 2 + 1)
    triangles = torch.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle))
    return triangles.clamp(min=0) * 2 / (high - low)


@functools.cache
def fourier_basis(n_fft: int) -> Tensor:
    """Returns the real rows and then the imaginary rows of a Hann-windowed DFT, [n_fft + 2, n_fft]."""
    angles = 2 * math.pi / n_fft * (torch.arange(n_fft // 2 + 1)[:, None] * torch.arange(n_fft) % n_fft)
    return torch.cat([angles.cos(), -angles.sin()]) * torch.hann_window(n_fft)


def log_mel(waveform: Tensor) -> Tensor:
    """The audio encoder's front end: 16 kHz [B, 2, samples] to [B, 2, frames, 64]."""
    windows = functional.pad(waveform, (512, 512), mode="reflect").unfold(2, 1024, 160)
    magnitudes = torch.hypot(*(windows @ fourier_basis(1024).T).chunk(2, -1))
    return (magnitudes @ mel_bands(1024).T).clamp(min=1e-5).log()


@functools.cache
def tone_spectra() -> Tensor:
    """Returns a log-mel frame from the middle of each tone, [2, 64], floored at -9."""
    return log_mel(tone(torch.arange(2), 3200, 16000))[:, 0, 10].clamp(min=-9)


def tone_latent(pitch: Tensor) -> Tensor:
    """Returns the used channels of an audio token, [B, 16]: the spectrum in groups of four bands, of length 1.5."""
    return 1.5 * functional.normalize(tone_spectra().exp().unflatten(1, (16, 4)).sum(2), dim=1)[pitch]
