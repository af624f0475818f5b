"""LTX-2.3's one-stage pipeline: schedules, guidance, Euler steps and decoding."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import torch
from networks import CHANNELS, Model
from prompts import Tokenizer
from torch import Tensor

DISTILLED_SIGMAS = (1.0, 0.99375, 0.9875, 0.98125, 0.975, 0.909375, 0.725, 0.421875, 0.0)


def dev_sigmas(steps: int) -> tuple[float, ...]:
    """Returns the dev schedule for 4096 tokens."""
    shift = math.exp(2.05)
    sigmas = [shift / (shift + 1 / (1 - i / steps) - 1) for i in range(steps)]
    return (*(1 - 0.9 * (1 - z) / (1 - sigmas[-1]) for z in sigmas), 0.0)


@dataclass(frozen=True)
class Size:
    width: int = 256
    height: int = 256
    frames: int = 25
    fps: float = 24

    @property
    def cells(self) -> tuple[int, int, int]:
        return self.frames // 8 + 1, self.height // 32, self.width // 32

    @property
    def audio_frames(self) -> int:
        return round(self.frames / self.fps * 25)

    def noise(self, batch: int, seed: int) -> tuple[Tensor, Tensor]:
        generator = torch.Generator().manual_seed(seed)
        return (
            torch.randn(batch, math.prod(self.cells), CHANNELS, generator=generator),
            torch.randn(batch, self.audio_frames, CHANNELS, generator=generator),
        )


@dataclass(frozen=True)
class Guidance:
    negative_prompt: str
    cfg: tuple[float, float]
    stg: float
    stg_blocks: list[int]
    modality: float
    rescale: float

    def combine(self, stream: int, cond: Tensor, negative: Tensor, perturbed: Tensor, isolated: Tensor) -> Tensor:
        guided = cond + (self.cfg[stream] - 1) * (cond - negative) + self.stg * (cond - perturbed)
        guided = guided + (self.modality - 1) * (cond - isolated)
        ratio = cond.std((1, 2), keepdim=True) / guided.std((1, 2), keepdim=True)
        return guided * (self.rescale * ratio + 1 - self.rescale)


def tokenize(model: Model, prompts: list[str]) -> Tensor:
    """Returns token ids, padded on the right with 0."""
    tokenizer = Tokenizer(model.pieces)
    rows = [tokenizer(prompt) for prompt in prompts]
    length = max(map(len, rows))
    return torch.tensor([row + [0] * (length - len(row)) for row in rows], device=model.transformer.device)


def encode_image(model: Model, image: Tensor) -> Tensor:
    """Turns images [B, 3, H, W] in 0..1 into the tokens of one latent frame."""
    vae = model.video_vae
    tokens = vae.encode(2 * image[:, :, None] - 1).latent_dist.mode().flatten(2).mT
    return (tokens - vae.latents_mean) / vae.latents_std


def decode(model: Model, video: Tensor, audio: Tensor, size: Size) -> dict[str, Tensor]:
    def video_grid(tokens: Tensor) -> Tensor:
        return tokens.mT.unflatten(2, size.cells)

    def audio_grid(tokens: Tensor) -> Tensor:
        return tokens.unflatten(2, (8, 16)).transpose(1, 2)

    video_vae, audio_vae = model.video_vae, model.audio_vae
    pixels = video_vae.decode(video_grid(video * video_vae.latents_std + video_vae.latents_mean)).sample
    mel = audio_vae.decode(audio_grid(audio * audio_vae.latents_std + audio_vae.latents_mean)).sample.float()
    with torch.autocast(mel.device.type, enabled=False):
        waveform = model.vocoder(mel)
    return {
        "latent.video": video_grid(video),
        "latent.audio": audio_grid(audio),
        "frames": ((pixels.float() + 1) / 2).clamp(0, 1),
        "mel": mel,
        "waveform": waveform,
    }


@torch.no_grad()
def generate(
    model: Model,
    ids: Tensor,
    size: Size,
    noise: tuple[Tensor, Tensor],
    sigmas: tuple[float, ...] = DISTILLED_SIGMAS,
    guidance: Guidance | None = None,
    image: Tensor | None = None,
) -> dict[str, Tensor]:
    """Returns the tensors of a trace, each with a batch axis in front. An image becomes the first frame."""
    prompt_embeds = model.prompt_embeds(ids)
    positions = model.positions(size.cells, size.audio_frames, size.fps)
    video, audio = (x.to(ids.device, copy=True) for x in noise)
    mask = torch.ones_like(video[..., 0])
    if image is not None:
        first = encode_image(model, image)
        video[:, : first.shape[1]] = first
        mask[:, : first.shape[1]] = 0

    def estimate(sigma: float, text: tuple[Tensor, Tensor], **perturbation: Any) -> tuple[Tensor, Tensor]:
        sigmas_in = torch.full_like(mask[:, :1], sigma)
        v = model.velocities((video, audio), text, positions, (sigmas_in, sigmas_in), mask, **perturbation)
        return video - sigma * mask[..., None] * v[0].float(), audio - sigma * v[1].float()

    trace = {"tokens": ids.int(), "context.video": prompt_embeds[0], "context.audio": prompt_embeds[1]}
    trace["sigmas"] = torch.tensor([sigmas])
    for sigma, next_sigma in itertools.pairwise(sigmas):
        x0 = estimate(sigma, prompt_embeds)
        if guidance:
            passes = (
                x0,
                estimate(sigma, model.prompt_embeds(tokenize(model, [guidance.negative_prompt] * len(ids)))),
                estimate(sigma, prompt_embeds, spatio_temporal_guidance_blocks=guidance.stg_blocks),
                estimate(sigma, prompt_embeds, isolate_modalities=True),
            )
            x0 = guidance.combine(0, *(p[0] for p in passes)), guidance.combine(1, *(p[1] for p in passes))
        trace.setdefault("x0.video", x0[0])
        trace.setdefault("x0.audio", x0[1])
        video = video + (next_sigma - sigma) * mask[..., None] * (video - x0[0]) / sigma
        audio = audio + (next_sigma - sigma) * (audio - x0[1]) / sigma
    return trace | decode(model, video, audio, size)
