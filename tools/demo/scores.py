"""Judges whether a video and its audio show what the demo's prompt asks for."""

import prompts
import synthetic
import torch
from torch import Tensor

Scores = dict[str, float]


def outline(frames: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the bright pixels of frames [3, F, H, W], and each frame's center and bounding box size as (x, y)."""
    bright = frames.amax(0) > 0.5
    profiles = bright.sum(1), bright.sum(2)
    centers = [(p * (torch.arange(p.shape[1]) + 0.5)).sum(1) / p.sum(1) for p in profiles]
    spans = [(p.cumsum(1).gt(0) & p.flip(1).cumsum(1).flip(1).gt(0)).sum(1) for p in profiles]
    return bright, torch.stack(centers, 1), torch.stack(spans, 1)


def score_video(frames: Tensor, labels: prompts.Labels) -> Scores:
    """Color and shape count as right only if they are right in every frame."""
    bright, centers, box = outline(frames)
    area = bright.sum((1, 2))
    colors = ((frames * bright).sum((2, 3)) / area).T
    fill = area / box.prod(1)
    shaped = fill > 0.9 if labels[1] else (fill > 0.7) & (fill < 0.85)
    touches = bright[:, [0, -1]].any() | bright[:, :, [0, -1]].any()
    scores = {
        "color": (torch.cdist(colors, torch.tensor(synthetic.PALETTE)).argmin(1) == labels[0]).all(),
        "shape": (shaped & ((box - 62).abs() < 8).all(1)).all(),
        "in view": ~touches,
    }
    if len(centers) > 1:
        path = synthetic.SPEED * torch.arange(len(centers))[:, None] * torch.tensor(synthetic.HEADINGS[labels[2]])
        drift = centers - path
        scores["direction"] = (drift[-1] - drift[0]).norm() < 0.25 * path[-1].norm()
        scores["wobble, px"] = (drift - drift.mean(0)).norm(dim=1).max()
    return {name: float(value) for name, value in scores.items()}


def score_audio(waveform: Tensor, pitch: int) -> Scores:
    """The tone counts as right if nine tenths of the power lie within 20 Hz of it."""
    samples = waveform.shape[1]
    power = torch.fft.rfft(waveform.double() * torch.hann_window(samples)).abs().square().sum(0)
    near = (torch.fft.rfftfreq(samples, 1 / 48000) - synthetic.FREQUENCIES[pitch]).abs() < 20
    ratio = power[near].sum() / power[~near].sum()
    return {"tone": float(ratio > 9), "tone over the rest, dB": float(10 * ratio.log10())}
