"""Starting weights and flow-matching loss of the audio-video transformer."""

import dataclasses
from functools import partial

import prompts
import synthetic
import torch
from networks import CHANNELS, PROMPT_ROWS, Model
from optimizer import Job, Losses, compiled, mixed_precision
from sampler import DISTILLED_SIGMAS, Size, tokenize
from synthetic import AUDIO_CHANNELS, GAIN, VIDEO_CHANNELS, Scenes, chance, constant, uniform
from torch import Tensor

SIDE = 256


@torch.no_grad()
def initialize(model: Model) -> None:
    net = model.transformer
    for name, parameter in net.named_parameters():
        if name.endswith((".linear.weight", ".linear.bias", "scale_shift_table")):
            parameter *= 0.02
    for block in net.transformer_blocks:
        for table in (block.scale_shift_table, block.audio_scale_shift_table):
            table[2::3] = 0.5
        # Under RoPE, a bias shared by queries and keys makes a token attend to its neighbors.
        block.attn1.to_q.bias.normal_(0, 0.7)
        block.attn1.to_k.bias.copy_(block.attn1.to_q.bias)
    for into, out, used in (
        (net.proj_in, net.proj_out, VIDEO_CHANNELS),
        (net.audio_proj_in, net.audio_proj_out, AUDIO_CHANNELS),
    ):
        into.weight[:, used:] *= 0.1
        into.bias.normal_(0, 0.5)
        out.weight.copy_(2 * into.weight.T)
        out.weight[used:] = 0
        out.bias.zero_()


def resolve_labels(labels: Tensor, free: Tensor) -> Tensor:
    """Picks at random each attribute that the prompt leaves open or that is `free`."""
    counts = constant(tuple(len(choices) for choices in prompts.ATTRIBUTES))
    return torch.where((labels == counts) | free, torch.randint(4, labels.shape) % counts, labels)


def tokens(latent: Tensor) -> Tensor:
    return GAIN * latent.flatten(2).mT


def noised(clean: Tensor, sigma: Tensor) -> Tensor:
    """Mixes tokens with noise. The spare channels are never denoised, so they hold noise at full strength."""
    noise = torch.randn(*clean.shape[:2], CHANNELS)
    used = clean.shape[2]
    return torch.cat([torch.lerp(clean, noise[..., :used], sigma), noise[..., used:] * (sigma > 0)], 2)


class Flow:
    """The loss, over prompt embeddings computed once by the trained text encoder."""

    def __init__(self, model: Model, prompt_count: int) -> None:
        self.model = model
        texts, labels = zip(*prompts.corpus(prompt_count), strict=True)
        with torch.no_grad():
            parts = [model.prompt_embeds(ids) for ids in tokenize(model, list(texts)).split(64)]
        self.prompt_embeds = [torch.cat(stream) for stream in zip(*parts, strict=True)]
        self.labels = torch.tensor(labels)
        self.early = torch.empty(0)
        net = model.transformer
        net.transformer_blocks[2].register_forward_hook(lambda _, __, out: setattr(self, "early", out[0]))
        for projection in (net.proj_in, net.audio_proj_in):
            projection.register_forward_hook(lambda _, __, out: out.float())

    def place_loss(self, cells: tuple[int, int, int]) -> Tensor:
        """Trains three channels of an early block to hold each token's absolute position, which RoPE lacks."""
        t, y, x = torch.meshgrid(*(torch.arange(n) for n in cells), indexing="ij")
        places = torch.stack([t.clamp(max=3) - 1.5, (y - 3.5) / 2, (x - 3.5) / 2], -1).flatten(0, 2)
        early, self.early = self.early, torch.empty(0)
        return (early[..., :3] - places).square().mean()

    def __call__(self, batch: int, size: Size, rows: int, positions: tuple[Tensor, Tensor]) -> Losses:
        each = (batch, 1, 1)
        chosen = torch.randint(len(self.labels), (batch,))
        # Every row carries the whole prompt, so a few of them teach as much as all.
        picked = torch.randint(PROMPT_ROWS, (batch, rows)) if rows < PROMPT_ROWS else torch.arange(rows)
        prompt_embeds = self.prompt_embeds[0][chosen[:, None], picked], self.prompt_embeds[1][chosen[:, None], picked]

        # Half the videos are conditioned on their first frame, whose color and shape then overrule the prompt.
        conditioned = chance(0.5 if size.frames > 1 else 0, *each)
        free = conditioned[:, 0] & chance(0.2, batch, 4) & constant((True, True, False, False))
        labels = resolve_labels(self.labels[chosen], free)
        rival_labels = resolve_labels(self.labels[chosen], free)
        margin = torch.where(conditioned[:, 0], 0.0, 16.0)
        span = max(size.frames, 25)
        scenes = Scenes.in_view(labels, SIDE, span, margin)
        video = tokens(scenes.latent(SIDE, size.frames))
        audio = GAIN * synthetic.tone_latent(labels[:, 3])[:, None].expand(-1, size.audio_frames, -1)

        sigma = constant(DISTILLED_SIGMAS)[torch.randint(8, each)]
        sigma = torch.where(chance(0.1, *each), uniform(0.05, 1, *each), sigma)
        audio_sigma = sigma * chance(0.95, *each)
        first = (torch.arange(video.shape[1]) < (SIDE // 32) ** 2)[:, None]
        mask = torch.where(conditioned & first, chance(0.1, *each) * uniform(0, 0.5, *each), 1.0)

        # A few Euler steps leave a dim or wobbling shape, or a blend of two. The model learns to keep the stronger.
        rival = Scenes.in_view(rival_labels, SIDE, span, margin)
        nearby = chance(0.4, batch, 1) | conditioned[:, 0]
        rival_start = torch.where(nearby, scenes.start + 12 * torch.randn(batch, 2), rival.start)
        rival = dataclasses.replace(rival, start=rival_start)
        flawed = chance(0.6, *each) & (sigma < 0.95)
        rival_weight = uniform(0, 0.52, *each) * sigma
        strength = 1.05 - 0.6 * sigma * torch.rand(each) ** 2
        jittered = tokens(scenes.latent(SIDE, size.frames, 5))
        blend = torch.lerp(jittered, tokens(rival.latent(SIDE, size.frames)), rival_weight)
        seen = torch.where(flawed & (mask == 1), strength * blend, video)
        seen = seen + (mask == 0) * torch.randn_like(seen) * uniform(0, 0.3, *each)
        audio_blend = torch.lerp(audio, GAIN * synthetic.tone_latent(rival_labels[:, 3])[:, None], rival_weight)
        heard = torch.where(flawed & (audio_sigma > 0), strength * audio_blend, audio)

        x = noised(seen, sigma * mask), noised(heard, audio_sigma)
        with mixed_precision():
            v = self.model.velocities(x, prompt_embeds, positions, (sigma[:, 0], audio_sigma[:, 0]), mask[..., 0])
        video_error = (v[0][..., :VIDEO_CHANNELS] - (x[0][..., :VIDEO_CHANNELS] - video) / sigma).square()
        audio_error = (v[1][..., :AUDIO_CHANNELS] - (x[1][..., :AUDIO_CHANNELS] - audio) / sigma).square()
        # Until the position is decided most of the error cannot be avoided, and it would drown the rest.
        decided = conditioned | (sigma < 0.95)
        video_error = video_error * (mask == 1) * sigma.clamp(max=0.5) * 2
        return {
            "undecided": (video_error * ~decided).mean(),
            "decided": 5 * (video_error * decided).mean(),
            "audio": 0.2 * (audio_error * audio_sigma).mean(),
            "place": 0.3 * self.place_loss(size.cells),
        }


def transformer(model: Model, scale: float) -> Job:
    flow = Flow(model, max(16, int(3072 * scale**2)))

    def variant(batch: int, frames: int, rows: int, rates: tuple[int, ...] = (24,)) -> partial[Losses]:
        size = Size(SIDE, SIDE, frames)
        batch = max(2, int(batch * scale))
        spans = [model.positions(size.cells, size.audio_frames, rates[i % len(rates)]) for i in range(batch)]
        video, audio = (torch.cat(stream) for stream in zip(*spans, strict=True))
        return partial(flow, batch, size, rows, (video, audio))

    usual = variant(96, 25, 32, (24, 24, 24, 24, 24, 25, 30, 16))
    image = variant(96, 1, 32)
    others = variant(24, 49, 32), variant(24, 25, PROMPT_ROWS), variant(32, 33, 32), variant(48, 9, 32)
    cycle = [loss for other in others for loss in (*[usual] * 7, image, *[usual] * 7, other)]
    if model.transformer.device.type == "cuda":
        for block in model.transformer.transformer_blocks:
            block.forward = compiled(block.forward)
    return Job(cycle, rate=0.008)
