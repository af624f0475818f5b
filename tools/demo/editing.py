"""Writes the latents of edited, controlled and chained videos, from diffusers' networks on the demo's weights.

The control video goes through diffusers' own LTX2InContextPipeline. diffusers has none of the others, so their loops
are written here from the formulas. pipeline/edit_test.go makes the same inputs.
"""

import argparse
import math
import sys
from pathlib import Path
from typing import Any

import files
import torch
from diffusers import FlowMatchEulerDiscreteScheduler, LTX2InContextPipeline, LTX2LatentUpsamplerModel
from diffusers.pipelines.ltx2.pipeline_ltx2_ic_lora import LTX2ReferenceCondition
from networks import CHANNELS, PROMPT_ROWS, Model
from safetensors.torch import save_file
from sampler import Size, tokenize
from torch import Tensor
from workflows import LORA_LAYERS, PROMPT, SEED, Pair, Phase, encode_audio, encode_frames, test_image

sys.path.append(str(Path(__file__).parent.parent))
import seeded

SIGMAS = (1, 0.6, 0)
RATE = 16000


def encoded(model: Model, size: Size, first: int = 0) -> Pair:
    """Returns the latents of the source's frames and audio, from a frame on."""
    video = encode_frames(model, [test_image(first + number, size) for number in range(size.frames)])
    audio = encode_audio(model, round(size.frames / size.fps * RATE), round(first / size.fps * RATE))
    return video, audio[:, : size.audio_frames]


def from_source(model: Model, size: Size, first: int = 0) -> Phase:
    phase = Phase(model, size)
    phase.init = list(encoded(model, size, first))
    phase.clean = [x.clone() for x in phase.init]
    return phase


def restyled(model: Model) -> Pair:
    phase = from_source(model, Size(64, 64, 17, 25))
    phase.mask[1][:] = 0
    shift, strength = math.exp(2.05), 0.5
    return phase.run((shift * strength / (1 + (shift - 1) * strength), 0.725, 0.421875, 0))


def retake(model: Model) -> Pair:
    """Makes 0.44 s to 1.08 s again, which are frames 11 to 26. The model starts at frame 2, to align them."""
    phase = from_source(model, Size(64, 64, 33, 25), first=2)
    for mask, (start, end) in zip(phase.mask, [(2 * 4, 4 * 4), (9, 25)], strict=True):
        mask[:, :start] = mask[:, end:] = 0
    return phase.run(SIGMAS)


def inpainted(model: Model) -> Pair:
    """Paints the top left cell in the first latent frame, and the bottom right one in the last."""
    phase = from_source(model, Size(64, 64, 17, 25))
    phase.mask[0][:, 1:-1] = phase.mask[1][:] = 0
    return phase.run(SIGMAS)


def dubbed(model: Model) -> Pair:
    phase = from_source(model, Size(64, 64, 17, 25))
    phase.mask[0][:] = 0
    return phase.run(SIGMAS)


class Chain:
    """41 frames at 24 fps, in windows of 25 frames that share 9."""

    FIRSTS = (0, 16)

    def __init__(self, side: int) -> None:
        self.window, whole = Size(side, side, 25), Size(side, side, 41)
        self.cells = math.prod(whole.cells[1:])
        self.whole = [torch.zeros(1, n, CHANNELS) for n in (math.prod(whole.cells), whole.audio_frames)]

    def part(self, stream: int, first: int) -> Tensor:
        if stream == 0:
            return self.whole[0][:, first // 8 * self.cells :][:, : 4 * self.cells]
        return self.whole[1][:, round(first / 24 * 25) :][:, : self.window.audio_frames]

    def run(self, phase: Phase, first: int, sigmas: tuple[float, ...]) -> None:
        if first > 0:
            phase.condition(0, self.part(0, first)[:, : 2 * self.cells], 1)
            if phase.mask[1].any():
                phase.condition(1, self.part(1, first)[:, :8], 1)
        for stream, latent in enumerate(phase.run(sigmas)):
            self.part(stream, first)[:] = latent


def chained(model: Model) -> Pair:
    chain = Chain(64)
    for first in chain.FIRSTS:
        phase = Phase(model, chain.window)
        if first == 0:
            phase.condition(0, encode_frames(model, [test_image(0, chain.window)]), 1)
        else:
            phase.append(encode_frames(model, [test_image(1, chain.window)]), 40 - first, 1)
        chain.run(phase, first, SIGMAS)
    return chain.whole[0], chain.whole[1]


def upscaled(model: Model) -> Pair:
    """Upscales footage in windows, each of which follows its own part of the audio."""
    upscaler = LTX2LatentUpsamplerModel(mid_channels=64, num_blocks_per_stage=1, use_rational_resampler=False)
    seeded.fill(upscaler)
    torch.manual_seed(SEED)  # building it has drawn from the generator
    small, large = Chain(64), Chain(128)
    for first in small.FIRSTS:
        phase = from_source(model, small.window, first)
        phase.mask[1][:] = 0
        small.run(phase, first, (0,))
    mean, std = model.video_vae.latents_mean, model.video_vae.latents_std
    for first in large.FIRSTS:
        phase = Phase(model, large.window)
        grid = (small.part(0, first) * std + mean).mT.unflatten(2, small.window.cells)
        phase.init[0] = (upscaler(grid).flatten(2).mT - mean) / std
        phase.condition(1, encoded(model, small.window, first)[1], 1)
        large.run(phase, first, (0.9, 0))
    return large.whole[0], large.whole[1]


def controlled(model: Model) -> Pair:
    """Runs an IC-LoRA whose reference has half the sides, with the correction that Model.velocities describes."""
    net = model.transformer
    for name in LORA_LAYERS:
        weight = net.get_submodule(name).weight
        weight += seeded.tensor(name + ".B", (weight.shape[0], 4)) @ seeded.tensor(name + ".A", (4, weight.shape[1]))
    given: dict[str, Tensor] = {}
    net.register_forward_pre_hook(lambda _net, _args, named: given.update(named), with_kwargs=True)
    net.av_cross_attn_video_scale_shift.register_forward_pre_hook(lambda *_: given["timestep"].flatten())
    embeds, attended = model.prompt_embeds(tokenize(model, [PROMPT])), torch.ones(1, PROMPT_ROWS)
    model.connectors.forward = lambda *_, **__: (*embeds, attended)
    model.video_vae.spatial_compression_ratio, model.video_vae.temporal_compression_ratio = 32, 8

    pipeline = LTX2InContextPipeline(
        FlowMatchEulerDiscreteScheduler(),
        model.video_vae,
        model.audio_vae,
        None,
        None,
        model.connectors,
        net,
        model.vocoder,
    )
    steps: list[Pair] = []
    pipeline._callback_tensor_inputs = ["latents", "audio_latents"]

    def keep(_pipeline: Any, _step: int, _timestep: Tensor, named: dict[str, Tensor]) -> dict[str, Tensor]:
        steps.append((named["latents"], named["audio_latents"]))
        return {}

    size = Size(128, 128, 9, 25)
    reference = torch.stack([test_image(number, Size(64, 64)) for number in range(size.frames)])
    unguided = {"guidance_scale": 1, "stg_scale": 0, "modality_scale": 1, "guidance_rescale": 0}
    pipeline(
        prompt_embeds=embeds[0],
        prompt_attention_mask=attended,
        reference_conditions=LTX2ReferenceCondition(reference),
        reference_downscale_factor=2,
        width=size.width,
        height=size.height,
        num_frames=size.frames,
        frame_rate=size.fps,
        sigmas=list(SIGMAS[:-1]),
        generator=torch.Generator().manual_seed(SEED),
        output_type="latent",
        callback_on_step_end=keep,
        callback_on_step_end_tensor_inputs=pipeline._callback_tensor_inputs,
        **unguided,
        **{"audio_" + name: value for name, value in unguided.items()},
    )
    return steps[-1][0][:, : math.prod(size.cells)], steps[-1][1]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("testdata", type=Path, help="folder to write to")
    args = parser.parse_args()
    model = files.read(args.model)
    latents = {}
    for case in restyled, retake, inpainted, dubbed, chained, upscaled, controlled:  # the last changes the model
        torch.manual_seed(SEED)
        streams = case(model)
        latents[f"{case.__name__}.video"], latents[f"{case.__name__}.audio"] = (x[0].contiguous() for x in streams)
    save_file(latents, args.testdata / "editing.safetensors")


if __name__ == "__main__":
    main()
