"""Writes the latents of keyframes, a continued video and two stages, from diffusers' networks on the demo's weights.

Every input comes from a formula that pipeline/workflows_test.go has too, and the noise from PyTorch's generator.
"""

import argparse
import dataclasses
import itertools
import math
import sys
from pathlib import Path
from typing import Any

import files
import torch
from diffusers import LTX2LatentUpsamplerModel
from networks import CHANNELS, Model
from safetensors.torch import save_file
from sampler import Guidance, Size, dev_sigmas, tokenize
from torch import Tensor
from transformers import audio_utils

sys.path.append(str(Path(__file__).parent.parent))
import seeded

PROMPT = "a green square falling with a low tone"
SEED = 5
DEV = Guidance("", cfg=(3, 7), stg=1, stg_blocks=[1], modality=3, rescale=0.7)
LORA_LAYERS = ("transformer_blocks.0.attn1.to_v", "transformer_blocks.5.ff.net.2")

Pair = tuple[Tensor, Tensor]


def test_image(number: int, size: Size) -> Tensor:
    """Returns [3, H, W] in 0..1: a pattern of 64x64, scaled to the size."""
    c, y, x = torch.meshgrid(torch.arange(3), torch.arange(64), torch.arange(64), indexing="ij")
    pattern = (3 * x + 5 * y + 70 * c + 40 * number) % 256 / 255
    return torch.nn.functional.interpolate(pattern[None], (size.height, size.width), mode="bilinear")[0]


def encode_frames(model: Model, frames: list[Tensor]) -> Tensor:
    vae = model.video_vae
    tokens = vae.encode(2 * torch.stack(frames, 1)[None] - 1).latent_dist.mode().flatten(2).mT
    return (tokens - vae.latents_mean) / vae.latents_std


def encode_audio(model: Model, samples: int, start: int = 0) -> Tensor:
    """Encodes a saw-tooth at 16 kHz, of another pitch in each channel."""
    bands = audio_utils.mel_filter_bank(513, 64, 0, 8000, 16000, norm="slaney", mel_scale="slaney")
    window = audio_utils.window_function(1024, "hann")
    channels = [(torch.arange(start, start + samples) % period / period - 0.5).numpy() for period in (53, 17)]
    mels = [
        audio_utils.spectrogram(channel, window, 1024, 160, mel_filters=bands, mel_floor=1e-5, log_mel="log")
        for channel in channels
    ]
    vae = model.audio_vae
    latent = vae.encode(torch.stack([torch.from_numpy(mel.T) for mel in mels])[None]).latent_dist.mode()
    return (latent.transpose(1, 2).flatten(2) - vae.latents_mean) / vae.latents_std


class Phase:
    """One denoising phase: each stream's initial latent, its conditioning latent and its denoise mask."""

    def __init__(self, model: Model, size: Size) -> None:
        self.model, self.size = model, size
        self.positions = list(model.positions(size.cells, size.audio_frames, size.fps))
        self.init = [torch.zeros(1, n, CHANNELS) for n in (math.prod(size.cells), size.audio_frames)]
        self.clean = [x.clone() for x in self.init]
        self.mask = [torch.ones_like(x[..., :1]) for x in self.init]

    def condition(self, stream: int, tokens: Tensor, strength: float) -> None:
        self.clean[stream][:, : tokens.shape[1]] = tokens
        self.mask[stream][:, : tokens.shape[1]] = 1 - strength

    def append(self, tokens: Tensor, frame: int, strength: float) -> None:
        spans = self.positions[0][:, :, : tokens.shape[1]].clone()
        spans[:, 0] = torch.tensor([frame, frame + 1]) / self.size.fps
        self.positions[0] = torch.cat([self.positions[0], spans], 2)
        self.clean[0] = torch.cat([self.clean[0], tokens], 1)
        self.init[0] = torch.cat([self.init[0], 0 * tokens], 1)
        self.mask[0] = torch.cat([self.mask[0], torch.full_like(tokens[..., :1], 1 - strength)], 1)

    def noise(self) -> Pair:
        video = torch.randn(1, CHANNELS, *self.size.cells).flatten(2).mT
        video = torch.cat([video, torch.randn(1, self.init[0].shape[1] - video.shape[1], CHANNELS)], 1)
        return video, torch.randn(1, 8, self.size.audio_frames, 16).transpose(1, 2).flatten(2)

    def estimate(self, x: list[Tensor], sigma: float, prompt: str, **perturbation: Any) -> list[Tensor]:
        sigmas_in = [torch.full((1, 1), sigma * bool(mask.any())) for mask in self.mask]  # a frozen stream's is 0
        v = self.model.velocities(
            (x[0], x[1]),
            self.model.prompt_embeds(tokenize(self.model, [prompt])),
            (self.positions[0], self.positions[1]),
            (sigmas_in[0], sigmas_in[1]),
            self.mask[0][..., 0],
            self.mask[1][..., 0],
            **perturbation,
        )
        return [x[s] - self.mask[s] * sigma * v[s] for s in (0, 1)]

    def run(self, sigmas: tuple[float, ...], guidance: Guidance | None = None) -> Pair:
        noised = [torch.lerp(init, noise, sigmas[0]) for init, noise in zip(self.init, self.noise(), strict=True)]
        x = [torch.lerp(self.clean[s], noised[s], self.mask[s]) for s in (0, 1)]
        for sigma, next_sigma in itertools.pairwise(sigmas):
            x0 = self.estimate(x, sigma, PROMPT)
            if guidance:
                passes = (
                    x0,
                    self.estimate(x, sigma, guidance.negative_prompt),
                    self.estimate(x, sigma, PROMPT, spatio_temporal_guidance_blocks=guidance.stg_blocks),
                    self.estimate(x, sigma, PROMPT, isolate_modalities=True),
                )
                x0 = [guidance.combine(s, *(p[s] for p in passes)) for s in (0, 1)]
            x0 = [torch.lerp(self.clean[s], x0[s], self.mask[s]) for s in (0, 1)]
            x = [x[s] + (next_sigma - sigma) * (x[s] - x0[s]) / sigma for s in (0, 1)]
        return x[0][:, : math.prod(self.size.cells)], x[1]


def keyframes(model: Model) -> Pair:
    size = Size(64, 64, 17)
    phase = Phase(model, size)
    first, middle, last = (encode_frames(model, [test_image(number, size)]) for number in range(3))
    phase.condition(0, first, 0.9)
    phase.append(middle, 5, 0.6)
    phase.append(last, 16, 0.9)
    return phase.run((1, 0.6, 0))


def continued(model: Model) -> Pair:
    size = Size(64, 64, 17, 25)
    phase = Phase(model, size)
    phase.condition(0, encode_frames(model, [test_image(number, size) for number in range(9)]), 1)
    phase.condition(1, encode_audio(model, 9 * 16000 // 25)[:, :9], 1)
    return phase.run((1, 0.6, 0))


def two_stages(model: Model, upscaler: Any, with_lora: bool) -> Pair:
    small = Size(32, 32, 9)
    first = Phase(model, small)
    first.condition(0, encode_frames(model, [test_image(0, small)]), 1)
    video, audio = first.run(dev_sigmas(2), DEV)

    large = dataclasses.replace(small, width=64, height=64)
    second = Phase(model, large)
    second.condition(0, encode_frames(model, [test_image(0, large)]), 1)
    mean, std = model.video_vae.latents_mean, model.video_vae.latents_std
    upscaled = upscaler((video * std + mean).mT.unflatten(2, small.cells)).flatten(2).mT
    second.init = [(upscaled - mean) / std, audio]
    if not with_lora:  # two steps at a strength of 0.5 are the last three of four
        return second.run(dev_sigmas(4)[1:], DEV)[0], audio
    for name in LORA_LAYERS:
        weight = model.transformer.get_submodule(name).weight
        down, up = seeded.tensor(name + ".A", (4, weight.shape[1])), seeded.tensor(name + ".B", (weight.shape[0], 4))
        weight += 0.5 * up @ down
    return second.run((0.909375, 0.725, 0.421875, 0))[0], audio


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("testdata", type=Path, help="folder to write to")
    args = parser.parse_args()
    model = files.read(args.model)
    upscaler = LTX2LatentUpsamplerModel(mid_channels=64, num_blocks_per_stage=1, use_rational_resampler=False)
    seeded.write_manifest(args.testdata, "upscaler", seeded.fill(upscaler))
    cases = {
        "keyframes": lambda: keyframes(model),
        "continued": lambda: continued(model),
        "trimmed": lambda: two_stages(model, upscaler, with_lora=False),
        "distilled": lambda: two_stages(model, upscaler, with_lora=True),  # last, because it changes the model
    }
    latents = {}
    for name, case in cases.items():
        torch.manual_seed(SEED)
        latents[f"{name}.video"], latents[f"{name}.audio"] = (x[0].contiguous() for x in case())
    save_file(latents, args.testdata / "workflows.safetensors")


if __name__ == "__main__":
    main()
