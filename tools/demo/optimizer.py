"""Trains several jobs side by side until a deadline, each as CUDA graphs on a stream of its own."""

import re
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

Losses = dict[str, Tensor]
Loss = Callable[[], Losses]

# Matrices that Adam suits better than Muon: tables, the layers at the networks' edges and the timestep modules.
ADAM_MATRICES = re.compile(
    r"table|registers|embed_tokens|gate_logits|(?<!text_)proj_(in|out)|conv_out|\.linear\.|timestep_embedder"
)


@dataclass(frozen=True)
class Job:
    """Losses to take in turn, each drawing its own batch. Only the first runs code that `compiled` wraps."""

    cycle: Sequence[Loss]
    rate: float
    slow: tuple[str, ...] = ()  # parameters with large inputs, which learn at a tenth of the rate


def mixed_precision() -> torch.autocast:
    return torch.autocast("cuda", torch.bfloat16, enabled=torch.cuda.is_available(), cache_enabled=False)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `torch.compile`, but with the default device set aside: Dynamo cannot trace `unflatten` under one."""
    inner = torch.compile(function, dynamic=False)

    def call(*args: Any, **kwargs: Any) -> Any:
        device = torch.get_default_device()
        torch.set_default_device(None)
        try:
            return inner(*args, **kwargs)
        finally:
            torch.set_default_device(device)

    return call


def orthogonalize(matrices: Tensor) -> Tensor:
    """Pushes the singular values of each matrix towards 1 with Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Optimizer:
    """Muon for matrices and Adam for the rest. The learning rates are tensors, so a CUDA graph sees them change."""

    def __init__(self, module: nn.Module, job: Job) -> None:
        self.parameters = list(module.parameters())
        self.rate, self.adam_rate = torch.zeros(()), torch.zeros(())
        self.groups: dict[tuple[torch.Size, float], list[Tensor]] = defaultdict(list)
        rest = []
        for name, p in module.named_parameters():
            if p.ndim < 2 or ADAM_MATRICES.search(name):
                rest.append(p)
            else:
                self.groups[p.shape, 0.1 if name.endswith(job.slow) else 1.0].append(p)
        self.momenta = [torch.zeros(len(group), *group[0].flatten(1).shape) for group in self.groups.values()]
        self.adam = torch.optim.Adam(rest, self.adam_rate, (0.9, 0.98), fused=True, capturable=self.rate.is_cuda)

    def set_rate(self, rate: float) -> None:
        self.rate.fill_(rate)
        self.adam_rate.fill_(0.3 * rate)

    def step(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        with torch.no_grad():
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                parameter.grad = gradient.contiguous()
            nn.utils.clip_grad_norm_(self.parameters, 1.0, foreach=True)
            self.adam.step()
            for ((_, factor), group), momentum in zip(self.groups.items(), self.momenta, strict=True):
                stacked = torch.stack([p.grad for p in group if p.grad is not None]).flatten(2)
                update = orthogonalize(stacked.lerp(momentum.lerp_(stacked, 0.05), 0.95))
                update = update * max(1, update.shape[1] / update.shape[2]) ** 0.5
                update = update + 0.02 * torch.stack(group).flatten(2)
                update = (factor * self.rate * update).contiguous().view(-1, *group[0].shape)
                torch._foreach_sub_(group, update.unbind())
        for parameter in self.parameters:
            parameter.grad = None


class Trainer:
    def __init__(self, name: str, module: nn.Module, job: Job) -> None:
        self.name, self.job = name, job
        self.optimizer = Optimizer(module, job)
        self.steps = 0
        self.averages: Losses = {}
        self.stream = torch.cuda.Stream() if torch.cuda.is_available() else None
        self.queued: deque[torch.cuda.Event] = deque()
        self.graphs: dict[Loss, torch.cuda.CUDAGraph] = {}
        if self.stream:
            for i, loss in enumerate(dict.fromkeys(job.cycle)):
                with torch.compiler.set_stance("force_eager" if i else "default"):
                    self.capture(loss)

    def update(self, loss: Loss) -> None:
        terms = loss()
        self.optimizer.step(torch.stack(list(terms.values())).sum())
        for name, value in terms.items():
            self.averages.setdefault(name, value.detach().clone()).lerp_(value.detach(), 0.02)

    def capture(self, loss: Loss) -> None:
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            self.update(loss)
            self.update(loss)
        self.graphs[loss] = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graphs[loss], stream=self.stream):
            self.update(loss)

    def advance(self, factor: float) -> None:
        """Takes one step at `factor` times the job's rate, unless two are still waiting for the GPU."""
        loss = self.job.cycle[self.steps % len(self.job.cycle)]
        rate = self.job.rate * factor * min(1, (self.steps + 1) / 50)
        if self.stream is None:
            self.optimizer.set_rate(rate)
            self.update(loss)
        else:
            while self.queued and self.queued[0].query():
                self.queued.popleft()
            if len(self.queued) >= 2:
                return
            with torch.cuda.stream(self.stream):
                self.optimizer.set_rate(rate)
                self.graphs[loss].replay()
                self.queued.append(self.stream.record_event())
        self.steps += 1

    def report(self) -> str:
        if self.stream:
            self.stream.synchronize()
        return f"{self.name} step {self.steps}: " + ", ".join(f"{k} {v:.5f}" for k, v in self.averages.items())


def run(trainers: list[Trainer], deadline: float, peak: float, save: Callable[[], None]) -> None:
    """Holds the learning rates at `peak` times the jobs' own, then lowers them to zero at the deadline."""
    start = reported = time.monotonic()
    while (now := time.monotonic()) < deadline:
        for trainer in trainers:
            trainer.advance(peak * min(1, (deadline - now) / (deadline - start) / 0.7))
        if now - reported > 20:
            reported = now
            print(*(trainer.report() for trainer in trainers), sep="\n", flush=True)
            save()
    print(*(trainer.report() for trainer in trainers), sep="\n", flush=True)
    save()
