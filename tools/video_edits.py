"""Writes the expected latents of masks, retakes, continuing and windows, for the miniatures of Wan and MiniMax-H3.

diffusers has no pipelines for those, so these are Euler loops around its networks. Run from the repository's root.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any
from unittest import mock

import minimax_h3
import numpy as np
import seeded
import torch
import wan
from compared_videos import wan_condition
from comparison import Tensors, latent_statistics, thinned
from diffusers.modular_pipelines.minimax_h3.before_denoise import MiniMaxH3PrepareLayoutStep, patchify_video_latents
from diffusers.modular_pipelines.minimax_h3.encoders import encode_vae_condition
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor

SIGMAS = [0.9, 0.6, 0.0]  # one step for each of Wan's experts


def blend(free: Tensor, x: Tensor, held: Tensor) -> Tensor:
    return free * x + (1 - free) * held


class Wan:
    """Videos are [1, 3, frames, 32, 64] from -1 to 1, and latents [1, channels, frames, rows, columns]."""

    def __init__(self, kind: str) -> None:
        self.kind, self.pipe = kind, wan.saved_and_loaded(kind)
        self.prompt = self.pipe.encode_prompt(wan.PROMPT, do_classifier_free_guidance=False, max_sequence_length=512)[0]
        self.mean, self.std = latent_statistics(self.pipe.vae)

    def video(self, *patterns: int) -> Tensor:
        return torch.stack([self.pipe.video_processor.preprocess(wan.pattern(n, 64, 32)) for n in patterns], dim=2)

    def encode(self, video: Tensor) -> Tensor:
        return (self.pipe.vae.encode(video).latent_dist.mean - self.mean) / self.std

    def sample(self, init: Tensor, clean: Tensor, free: Tensor, joined: Tensor | None, generator: Any) -> Tensor:
        """The 5B sees held cells clean, at timestep 0. The others see them under each later step's noise."""
        noise = torch.randn(init.shape, generator=generator)
        x = (1 - SIGMAS[0]) * init + SIGMAS[0] * noise
        for sigma, after in pairwise(SIGMAS):
            timestep = torch.tensor([1000 * sigma])
            if self.kind == "5b":
                x, timestep = blend(free, x, clean), timestep * free[0, 0, :, ::2, ::2].reshape(1, -1)
            elif sigma != SIGMAS[0]:
                x = blend(free, x, (1 - sigma) * clean + sigma * noise)
            network = self.pipe.transformer if sigma >= 0.8 or self.kind == "5b" else self.pipe.transformer_2
            velocity = network(x if joined is None else torch.cat([x, joined], dim=1), timestep, self.prompt).sample
            x = x + (after - sigma) * velocity
        return blend(free, x, clean)

    def edited(self, frames: int, cells: tuple[slice, ...]) -> Tensor:
        video = self.video(*range(frames))
        init = self.encode(video)
        free = torch.zeros_like(init[:, :1])
        free[0, 0][cells] = 1
        joined = wan_condition(self.pipe.vae, frames, video[:, :, :1]) if self.kind == "i2v" else None
        return self.sample(init, init, free, joined, torch.Generator().manual_seed(wan.SEED))

    def chained(self) -> Tensor:
        """17 frames in windows of 9. Each starts from the frames that the latents so far decode to."""
        generator, whole = torch.Generator().manual_seed(wan.SEED), self.encode(self.video(0) * torch.zeros(17, 1, 1))
        overlap, firsts = (5, [0, 4, 8]) if self.kind == "t2v" else (1, [0, 8])
        for first in firsts:
            at, kept = first // 4, (overlap + 3) // 4 if first else 0
            given = None if self.kind == "t2v" else self.video(0)
            if first:
                before = whole[:, :, at - firsts[1] // 4 : at + kept]
                given = self.pipe.vae.decode(before * self.std + self.mean).sample[:, :, -overlap:]
            zeros = torch.zeros_like(whole[:, :, :3])
            clean, free, joined = zeros.clone(), torch.ones_like(zeros[:, :1]), None
            if given is not None and self.kind == "i2v":
                joined = wan_condition(self.pipe.vae, 9, given, self.video(1) if first else None)
            elif given is not None:
                held = self.encode(given)
                clean[:, :, : held.shape[2]], free[:, :, : held.shape[2]] = held, 0
            whole[:, :, at + kept : at + 3] = self.sample(zeros, clean, free, joined, generator)[:, :, kept:]
        return whole

    def all_cases(self) -> Tensors:
        # The mask is the pixel in row 3 and column 40. The 5B paints its whole token, which has 32x32 pixels.
        dot = (slice(0, 2), slice(2, 4)) if self.kind == "5b" else (slice(0, 1), slice(5, 6))
        cases = {"inpainted": self.edited(9, (slice(None), *dot)), "retake": self.edited(17, (slice(2, 4),))}
        return {f"{self.kind}-{name}": latent for name, latent in (cases | {"chained": self.chained()}).items()}


@dataclass
class Stream:
    """A video latent [1, channels, frames, rows, columns] or an audio latent [2, time, channels]."""

    init: Tensor
    clean: Tensor
    free: Tensor

    @staticmethod
    def of(init: Tensor, free: float) -> "Stream":
        return Stream(init, init.clone(), torch.full_like(init, free))

    def hold(self, axis: int, latent: Tensor) -> None:
        self.clean.narrow(axis, 0, latent.shape[axis]).copy_(latent)
        self.free.narrow(axis, 0, latent.shape[axis]).zero_()


def rows_of(latent: Tensor) -> Tensor:
    return patchify_video_latents(latent, (1, 2, 2))


class H3:
    def __init__(self) -> None:
        self.cases = minimax_h3.miniature()[0]
        self.pipe = self.cases.family().load()
        self.sound = seeded.tensor("sound", [2 * 60000]).reshape(-1, 2).T

    def encode(self, frames: list[Image.Image]) -> Tensor:
        pixels = torch.stack([torch.from_numpy(np.array(frame)) for frame in frames]).permute(3, 0, 1, 2)
        return encode_vae_condition(self.pipe.vae, pixels[None], self.pipe.pixel_mean, self.pipe.pixel_std)

    def encode_sound(self, first: int, frames: int) -> Tensor:
        samples = self.sound[:, None, round(first * 32000 / 24) :][..., : round(frames * 32000 / 24)]
        latent = self.pipe.audio_vae.encode(samples).latent_dist.mode().mT
        return ((latent - 0.125) / 0.5)[:, : round(frames * 40 / 24)]

    def prompt(self, **inputs: Any) -> tuple[Tensor, Tensor]:
        """The refined embeddings, and each one's modality."""
        seen: dict[str, Any] = {}
        network = self.pipe.transformer
        with (
            network.token_refiner.register_forward_hook(lambda _, __, refined: seen.update(refined=refined)),
            network.register_forward_pre_hook(lambda _, __, given: seen.update(given), with_kwargs=True),
        ):
            self.cases.family(steps=1, **inputs).run(self.pipe)
        return seen["refined"], seen["token_tags"][seen["text_indices"]]

    def sample(
        self, prompt: tuple[Tensor, Tensor], video: Stream, audio: Stream, keyframes: dict[int, Tensor], generator: Any
    ) -> tuple[Tensor, Tensor]:
        """A held token has the timestep of a keyframe, or of reference audio."""
        (refined, tags), (_, channels, *grid) = prompt, video.init.shape
        layout = MiniMaxH3PrepareLayoutStep.build_packed_sequence(
            tags, *grid, audio.init.shape[1], (1, 2, 2), 2, 2, 0, ("first",) * len(keyframes)
        )
        names = ["position_ids", "token_tags", "video_indices", "audio_indices", "text_indices"]
        inputs, given = dict(zip(names, layout, strict=False)), layout[5]
        conditions = []
        for i, (frame, latent) in enumerate(keyframes.items()):
            conditions.append(rows_of(0.999 * latent + 0.001 * torch.randn(latent.shape, generator=generator)))
            inputs["position_ids"][inputs["video_indices"][:given].chunk(len(keyframes))[i], 0] += frame * 40 / 24

        audio_sigmas = [s / (4 - 3 * s) for s in SIGMAS]  # from a shift of 12 to one of 3
        x = (1 - SIGMAS[0]) * video.init + SIGMAS[0] * torch.randn(video.init.shape, generator=generator)
        y = (1 - audio_sigmas[0]) * audio.init + audio_sigmas[0] * torch.randn(audio.init.shape, generator=generator)
        for (sigma, after), (own, own_after) in zip(pairwise(SIGMAS), pairwise(audio_sigmas), strict=True):
            x, y = blend(video.free, x, video.clean), blend(audio.free, y, audio.clean)
            index = torch.zeros(len(inputs["token_tags"]), dtype=torch.long)
            index[inputs["video_indices"]] = 2 * torch.cat([torch.ones(given), 1 - rows_of(video.free)[:, 0]]).long()
            index[inputs["audio_indices"]] = 3 - 2 * audio.free[..., 0].flatten().long()
            with mock.patch.object(self.pipe.transformer.token_refiner, "forward", lambda _: refined):
                of_video, of_audio = self.pipe.transformer(
                    hidden_states=torch.cat([*conditions, rows_of(x)])[None],
                    audio_hidden_states=y.flatten(0, 1)[None],
                    encoder_hidden_states=torch.zeros(1, len(tags), 32),
                    timestep=torch.tensor([1 - sigma, 1 - own, 0.999, 1]),
                    timestep_indices=index,
                    return_dict=False,
                    **inputs,
                )
            patches = of_video[0, given:].view(grid[0], grid[1] // 2, grid[2] // 2, channels, 2, 2)
            x = x + (sigma - after) * patches.permute(3, 0, 1, 4, 2, 5).reshape(x.shape)
            y = y + (own - own_after) * of_audio.view(y.shape)
        return blend(video.free, x, video.clean), blend(audio.free, y, audio.clean)

    def chained(self) -> tuple[Tensor, Tensor]:
        """56 frames in two windows of 39, from a first frame, through a keyframe at 45, to a last frame."""
        first, key, last = (minimax_h3.stripes(320, 224, step) for step in (1, 3, 5))
        generator, shown = torch.Generator().manual_seed(7), self.prompt(init_img=first, width=320, height=224)
        video, audio = Stream.of(torch.zeros(1, 24, 12, 14, 20), 1), Stream.of(torch.zeros(2, 65, 32), 1)
        x, y = self.sample(shown, video, audio, {0: self.encode([first])}, generator)
        video.hold(2, x[:, :, 5:7])
        audio.hold(1, y[:, 28:35])
        words = len(self.prompt()[1])
        keyframes = {45 - 17: self.encode([key]), 55 - 17: self.encode([last])}
        x2, y2 = self.sample((shown[0][:, -words:], shown[1][-words:]), video, audio, keyframes, generator)
        return torch.cat([x[:, :, :5], x2], dim=2), torch.cat([y[:, :28], y2], dim=1)

    def all_cases(self) -> Tensors:
        prompt, frames = self.prompt(), [minimax_h3.stripes(96, 64, i) for i in range(39)]
        x, y = self.encode(frames), self.encode_sound(0, 39)
        silence = Stream(torch.zeros_like(y), y, torch.zeros_like(y))
        streams = {
            "restyled": (Stream.of(x, 1), silence),
            "inpainted": (Stream.of(x, 0), silence),
            "dubbed": (Stream.of(x, 0), Stream.of(y, 1)),
            "retake": (Stream.of(x, 0), Stream.of(y, 0)),
            "continued": (Stream.of(torch.zeros_like(x), 1), Stream.of(torch.zeros_like(y), 1)),
        }
        streams["inpainted"][0].free[..., :2, 2:4] = 1  # the token with the pixel in row 3 and column 40
        streams["retake"][0].free[:, :, 6:9], streams["retake"][1].free[:, 30:50] = 1, 1  # from 0.75 to 1.25 s
        streams["continued"][0].hold(2, self.encode(frames[2:24]))
        streams["continued"][1].hold(1, self.encode_sound(2, 22))
        results = {k: self.sample(prompt, *both, {}, torch.Generator().manual_seed(7)) for k, both in streams.items()}
        results["chained"] = self.chained()
        return {
            f"h3-{name}{end}": t for name, both in results.items() for end, t in zip(("", ".audio"), both, strict=True)
        }


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    latents = H3().all_cases()
    for kind in "t2v", "i2v", "5b":
        latents |= Wan(kind).all_cases()
    save_file(thinned(latents, 200), "pipeline/testdata/video_edits.safetensors")
