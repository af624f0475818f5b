"""How a diffusers pipeline is run and its stages are recorded, for compare.py and compare_blocks.py."""

import argparse
import importlib
import itertools
import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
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

    sigmas: torch.Tensor  # from that first step on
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
            sigmas = getattr(self, "sigmas", torch.empty(0))[self.step_index - 1 :]
            seen[self] = Sampling(sigmas, prediction, noise, result, result)
            samplings.append(seen[self])
        seen[self].last = result
        return result

    with mock.patch.object(type(scheduler), "step", recording):
        yield samplings


def as_tokens(latent: torch.Tensor) -> torch.Tensor:
    """[1, channels, ...] as [tokens, channels]."""
    return latent[0].flatten(1).T


def latent_statistics(vae: Any) -> list[torch.Tensor]:
    """The mean and the deviation of one of Wan's VAEs, as [channels, 1, 1, 1]."""
    own = {"device": vae.device, "dtype": vae.dtype}
    return [torch.tensor(vae.config[f"latents_{name}"], **own).view(-1, 1, 1, 1) for name in ("mean", "std")]


def given(options: Options) -> Options:
    return {name: value for name, value in options.items() if value is not None}


class Family:
    """Says which flags make reel do what a diffusers pipeline does, and runs that pipeline."""

    defaults: Options = {"width": 512, "height": 512, "frames": 1, "cfg_scale": 1.0}  # for arguments not given
    takes = ""  # which of compare.JOB_FLAGS, besides lora
    needs = ""  # one of those

    def __init__(self, args: argparse.Namespace, index: Options) -> None:
        self.args, self.index = args, index
        self.stages: Tensors = {}
        vars(args).update(self.defaults | given(vars(args)))

    def config(self, path: str) -> Options:
        return json.loads((self.args.folder / path).read_text())

    def flags(self) -> Options:
        """Those for reel that compare.py does not pass on by itself. None takes one away."""
        return {"cfg-scale": self.args.cfg_scale, "negative-prompt": self.args.negative_prompt}

    def pipeline(self) -> str:
        """The name of the class for this job. A ValueError says why there is none."""
        return self.index["_class_name"]

    def strength(self) -> float:
        strength = 0.75 if self.args.strength is None else self.args.strength
        if round(strength * self.args.steps, 9) % 1:
            raise ValueError("diffusers skips only whole steps, so --strength times --steps must be a whole number")
        return strength

    def load(self, **components: Any) -> Any:
        kind, dtype = getattr(diffusers, self.pipeline()), getattr(torch, self.args.dtype)
        return self.with_loras(kind.from_pretrained(self.args.folder, dtype=dtype, **components).to(self.args.device))

    def with_loras(self, pipe: Any) -> Any:
        weights = {}
        for i, text in enumerate(self.args.lora or []):
            path, weight = re.findall(r"^(.+?)(?::(-?[\d.]+))?$", text)[0]
            self.load_lora(pipe, Path(path), adapter_name=f"lora{i}")
            weights[f"lora{i}"] = float(weight or 1)
        if weights:
            pipe.set_adapters(list(weights), list(weights.values()))
        return pipe

    def load_lora(self, pipe: Any, path: Path, **options: Any) -> None:
        pipe.load_lora_weights(str(path.parent), weight_name=path.name, **options)

    def run(self, pipe: Any) -> None:
        """Fills in the stages, with the pipeline that load gave. It may be called again with the same one."""
        a = self.args
        self.stages, self.generator = {}, torch.Generator().manual_seed(a.seed)
        options = {"prompt": a.prompt, "negative_prompt": a.negative_prompt, "width": a.width, "height": a.height}
        options |= {"num_inference_steps": a.steps, "num_frames": a.frames if a.frames > 1 else None}
        options |= {"generator": self.generator, "output_type": "pt", "callback_on_step_end": self.see_step}
        options["image"] = a.init_img and Image.open(a.init_img)
        with ExitStack() as self.corrections:
            options |= self.prepare(pipe)
            with watch(pipe.scheduler) as samplings:
                result = pipe(**given(options))
        self.stages |= self.stages_of(pipe, result, *samplings)

    def see_step(self, _: Any, __: int, ___: Any, tensors: Tensors) -> Tensors:
        self.latent = tensors["latents"]  # which has what a mask keeps, unlike the scheduler's
        return tensors

    def prepare(self, pipe: Any) -> Options:
        """Gives the family's arguments for the pipeline, where None takes one away, and sets up patches and hooks."""
        raise NotImplementedError

    def patch(self, owner: Any, name: str, value: Any) -> None:
        self.corrections.enter_context(mock.patch.object(owner, name, value))

    def before(self, module: Any, see: Callable[[Options], None]) -> None:
        """It is shown the keyword arguments of each call, and may change them."""
        hook = module.register_forward_pre_hook(lambda _, __, inputs: see(inputs), with_kwargs=True)
        self.corrections.enter_context(hook)

    def record(self, stage: str, module: Any, pick: Callable[[Options, Any], torch.Tensor]) -> None:
        """The stage is picked from the keyword arguments and the result of the module's first call."""

        def see(_: Any, __: Any, inputs: Options, result: Any) -> None:
            self.stages.setdefault(stage, pick(inputs, result))

        self.corrections.enter_context(module.register_forward_hook(see, with_kwargs=True))

    def stages_of(self, pipe: Any, result: Any, *samplings: Sampling) -> Tensors:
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


def every(stages: Tensors, strides: dict[str, int]) -> Tensors:
    """Some values of those stages, as the tests take them: "frames@41" is every 41st."""
    return {f"{name}@{stride}": stages[name].flatten()[::stride].clone() for name, stride in strides.items()}


def thinned(stages: Tensors, values: int) -> Tensors:
    """About so many values of each stage."""

    def stride(count: int) -> int:
        return next(n for n in itertools.count(count // values + 1) if math.gcd(n, count) == 1)

    return every(stages, {name: stride(t.numel()) for name, t in stages.items()})


def imported(name: str) -> Any:
    """What "module.attribute" names among the tools. Each family's tool is imported only when it is used."""
    module, attribute = name.split(".")
    return getattr(importlib.import_module(module), attribute)
