"""What a family's own tool builds on, to be run by compare.py and compare_blocks.py."""

import argparse
import importlib
import itertools
import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any
from unittest import mock

import diffusers
import torch
from PIL import Image

Tensors = dict[str, torch.Tensor]
Options = dict[str, Any]

# In the order in which they are computed, under the names that `reel generate --trace` gives them.
STAGES = ["context.video", "context.audio", "sigmas", "x0.video", "x0.audio"]
STAGES += ["latent.video", "latent.audio", "frames", "waveform"]


@dataclass
class Sampling:
    """What one scheduler was given in its first step, and what it returned in its first and its last."""

    sigmas: torch.Tensor
    prediction: torch.Tensor
    noise: torch.Tensor
    first: Any
    last: Any

    def flow_x0(self) -> torch.Tensor:
        return self.noise - self.sigmas[0] * self.prediction


@contextmanager
def watch(scheduler: Any) -> Iterator[list[Sampling]]:
    """Records each scheduler of this one's class, in the order of their first steps: video, then audio."""
    step, seen = type(scheduler).step, {}
    samplings: list[Sampling] = []

    @wraps(step)
    def recording(self: Any, prediction: Any, timestep: Any, sample: Any, *args: Any, **kwargs: Any) -> Any:
        noise = sample.clone()
        result = step(self, prediction, timestep, sample, *args, **kwargs)
        if self not in seen:
            seen[self] = Sampling(getattr(self, "sigmas", torch.empty(0)), prediction, noise, result, result)
            samplings.append(seen[self])
        seen[self].last = result
        return result

    with mock.patch.object(type(scheduler), "step", recording):
        yield samplings


def as_tokens(latent: torch.Tensor) -> torch.Tensor:
    """[1, channels, ...] as [tokens, channels]."""
    return latent[0].flatten(1).T


class Family:
    """Says which flags make reel do what a diffusers pipeline does, and runs that pipeline."""

    defaults: Options  # for the arguments that were not given
    takes_image = False
    needs_image = False

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.stages: Tensors = {}
        for name, value in self.defaults.items():
            if getattr(args, name) is None:
                setattr(args, name, value)

    def config(self, path: str) -> Options:
        return json.loads((self.args.folder / path).read_text())

    def load(self, **components: Any) -> Any:
        dtype = getattr(torch, self.args.dtype)
        pipe = diffusers.DiffusionPipeline.from_pretrained(self.args.folder, dtype=dtype, **components)
        return pipe.to(self.args.device)

    def options(self, **own: Any) -> Options:
        a = self.args
        options = {"prompt": a.prompt, "width": a.width, "height": a.height, "num_inference_steps": a.steps}
        options |= {"generator": torch.Generator().manual_seed(a.seed), "output_type": "pt"}
        if a.frames > 1:
            options["num_frames"] = a.frames
        if a.image:
            options["image"] = Image.open(a.image)
        return options | own

    def guidance_flags(self) -> Options:
        return {"cfg-scale": self.args.cfg_scale, "negative-prompt": self.args.negative_prompt}

    def flags(self) -> Options:
        raise NotImplementedError

    def run(self, pipe: Any) -> None:
        """Fills in the stages, with the pipeline that load gave. It may be called again with the same one."""
        raise NotImplementedError


@dataclass
class Blocks:
    """How compare_blocks.py runs a folder that a family has written."""

    arguments: str  # for compare.py, such as the size
    formats: tuple[str, ...] = ("fp8", "int8")  # of compare_blocks.QUANTIZERS
    network: str = "transformer"  # the component that is quantized
    single_file: Callable[[Any], Tensors] | None = None  # that network's weights as users' files lay them out


# Without these, attention over many tokens is an average near zero, and its mistakes do not show.
ATTENTION_GAINS = {r"(norm_q|norm_added_q|q_norm)\.weight$": 3, r"(to_v|add_v_proj)\.weight$": 2}


def random_network(build: Callable[[], Any]) -> Any:
    """A large network in BF16 with seeded weights, drawn on the GPU if there is one. It is only fit to be saved."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with torch.device("meta"):
        network = build().bfloat16()
    network.to_empty(device=device).requires_grad_(False)
    generator = torch.Generator(device).manual_seed(1)
    for name, weight in network.state_dict().items():
        is_matrix = weight.ndim > 1 and weight[0].numel() > 1
        mean, deviation = (0, weight[0].numel() ** -0.5) if is_matrix else (name.endswith(("weight", "gamma")), 0.1)
        weight.normal_(mean, deviation, generator=generator)
        weight *= math.prod(gain for pattern, gain in ATTENTION_GAINS.items() if re.search(pattern, name))
    return network


def thinned(stages: Tensors, values: int) -> Tensors:
    """About so many values of each stage, as the tests take them: "frames@41" is every 41st."""
    kept = {}
    for name, t in stages.items():
        stride = next(n for n in itertools.count(t.numel() // values + 1) if math.gcd(n, t.numel()) == 1)
        kept[f"{name}@{stride}"] = t.flatten()[::stride].clone()
    return kept


def imported(name: str) -> Any:
    """What "module.attribute" names among the tools. Each family's tool is imported only when it is used."""
    module, attribute = name.split(".")
    return getattr(importlib.import_module(module), attribute)
