"""Writes the expected values of the samplers, schedules and noise, from diffusers, PyTorch and published formulas.

Run from the repository's root.
"""

import json
import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
from diffusers.schedulers import AysSchedules
from scipy import stats

Case = dict[str, Any]
BETAS: Case = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}
FLOW_SIGMAS = [1.0, 0.95, 0.8, 0.55, 0.3, 0.1, 0.0]
SHAPE = (1, 1, 1, 5)
STEPS = 5


def short(values: Any) -> list[float]:
    return [float(f"{v:.8g}") for v in np.asarray(values).ravel()]


def toy(x: torch.Tensor, sigma: float) -> torch.Tensor:
    """A denoiser that is linear in neither argument."""
    x = x / math.hypot(1, sigma)
    return torch.tanh(x) + 0.3 * torch.sin(2 * x + sigma)


def draw(generator: torch.Generator) -> torch.Tensor:
    return torch.randn(SHAPE, generator=generator)


def run_case(sampler: str, source: str, sigmas: list[float], eta: float | None, noisy: bool, x: torch.Tensor) -> Case:
    """The start and the noise of every step but the last are the draws of seed 1."""
    generator = torch.Generator().manual_seed(1)
    start = short(draw(generator))
    noise = [v for _ in sigmas[2:] if noisy for v in short(draw(generator))]
    settings = {"Sampler": sampler, "Source": source, "Flow": bool(sigmas[0] <= 1), "Eta": eta}
    return settings | {"Sigmas": short(sigmas), "Start": start, "Noise": noise, "Want": short(x)}


def trained_sigmas() -> np.ndarray:
    signal = diffusers.DDIMScheduler(**BETAS).alphas_cumprod.double().numpy()
    return np.sqrt((1 - signal) / signal)


def table_runs() -> Iterator[Case]:
    """Steps as diffusers' Stable Diffusion pipeline does, with a model that predicts the noise."""
    trained = trained_sigmas()
    runs: list[tuple[str, str, float | None, bool, Case]] = [
        ("euler", "EulerDiscrete", None, False, {}),
        ("euler_a", "EulerAncestralDiscrete", None, True, {}),
        ("heun", "HeunDiscrete", None, False, {}),
        ("dpm++2m", "DPMSolverMultistep", None, False, {}),
        ("dpm++2m_sde", "DPMSolverMultistep", None, True, {"algorithm_type": "sde-dpmsolver++"}),
        ("dpm++2m_sde", "DPMSolverMultistep", 0, False, {}),
        ("unipc", "UniPCMultistep", None, False, {}),
        ("lcm", "LCM", None, True, {}),
        ("ddim_trailing", "DDIM", None, False, {"clip_sample": False}),
        ("ddim_trailing", "DDIM", 0.6, True, {"clip_sample": False}),
    ]
    for sampler, kind, eta, noisy, config in runs:
        scheduler = getattr(diffusers, kind + "Scheduler")(**BETAS, timestep_spacing="trailing", **config)
        scheduler.set_timesteps(STEPS)
        generator = torch.Generator().manual_seed(1)
        extra = ({"generator": generator} if noisy else {}) | ({"eta": eta} if eta else {})
        x = draw(generator) * scheduler.init_noise_sigma
        for t in scheduler.timesteps:
            sigma = float(trained[int(t)])
            seen = scheduler.scale_model_input(x, t) * math.hypot(1, sigma)
            x = scheduler.step((seen - toy(seen, sigma)) / sigma, t, x, **extra).prev_sample
        sigmas = [*trained[scheduler.timesteps.unique().flip(0).long()], 0]
        yield run_case(sampler, kind, sigmas, eta, noisy, x)


def flow_runs() -> Iterator[Case]:
    """The same with a model that predicts the velocity."""
    flow = {"use_flow_sigmas": True, "prediction_type": "flow_prediction"}
    runs: list[tuple[str, str, float | None, bool, Case]] = [
        ("euler", "FlowMatchEulerDiscrete", None, False, {}),
        ("ddim_trailing", "FlowMatchEulerDiscrete", None, False, {}),
        ("euler_a", "LTXEulerAncestralRF", None, True, {}),
        ("euler_a", "LTXEulerAncestralRF", 0.4, True, {"eta": 0.4}),
        ("heun", "FlowMatchHeunDiscrete", None, False, {"shift": 3}),
        ("dpm++2m", "DPMSolverMultistep", None, False, flow),
        ("dpm++2m_sde", "DPMSolverMultistep", None, True, flow | {"algorithm_type": "sde-dpmsolver++"}),
        ("unipc", "UniPCMultistep", None, False, flow),
        ("lcm", "FlowMatchLCM", None, True, {}),
    ]
    for sampler, kind, eta, noisy, config in runs:
        scheduler = getattr(diffusers, kind + "Scheduler")(**config)
        scheduler.set_timesteps(len(FLOW_SIGMAS) - 1)
        if sampler != "heun":
            scheduler.sigmas = torch.tensor(FLOW_SIGMAS)
            scheduler.sigmas[0] -= 1e-6 * (sampler == "unipc")  # as its set_timesteps does, to keep a logarithm finite
            scheduler.timesteps = 1000 * scheduler.sigmas[:-1]
        generator = torch.Generator().manual_seed(1)
        x = draw(generator)
        extra = {} if sampler == "unipc" else {"generator": generator}
        for t in scheduler.timesteps:
            sigma = float(t) / 1000
            x = scheduler.step((x - toy(x, sigma)) / sigma, t, x, **extra).prev_sample
        yield run_case(sampler, kind, scheduler.sigmas.unique().flip(0).tolist(), eta, noisy, x)


def res_run(sigmas: list[float], eta: float | None) -> Case:
    """The multistep method of Zhang et al. (2023), "Improved order analysis and design of exponential integrator"."""
    generator = torch.Generator().manual_seed(1)
    x = draw(generator).double() * sigmas[0]
    before: tuple[torch.Tensor, float] | None = None
    for sigma, next_sigma in pairwise(sigmas):
        clean = toy(x, sigma)
        if next_sigma == 0:
            x = clean
            break
        up = (eta or 0) * next_sigma * math.sqrt(sigma**2 - next_sigma**2) / sigma
        h = math.log(sigma) - math.log(next_sigma**2 - up**2) / 2
        phi1, phi2 = (1 - math.exp(-h)) / h, (math.exp(-h) + h - 1) / h**2
        old, b2 = (before[0], phi2 / (-before[1] / h)) if before else (clean, 0)
        x = math.exp(-h) * x + h * ((phi1 - b2) * clean + b2 * old) + up * draw(generator)
        before = clean, h
    return run_case("res_multistep", "the formula", sigmas, eta, bool(eta), x)


class Trajectory:
    """x = alpha * x0 + sigma * noise along a schedule. A flow's first sigma is moved off 1, where its SNR is 0."""

    def __init__(self, sigmas: list[float], eta: float) -> None:
        self.flow = sigmas[0] <= 1
        self.sigmas = [min(sigma, 1 - 1e-15) for sigma in sigmas] if self.flow else sigmas
        self.eta = eta
        self.generator = torch.Generator().manual_seed(1)
        self.estimates: list[torch.Tensor] = []

    def alpha(self, sigma: float) -> float:
        return 1 - sigma if self.flow else 1

    def ratio(self, sigma: float) -> float:
        return sigma / self.alpha(sigma)

    def down(self, s: float, t: float) -> float:
        """Where an ancestral step goes first: k-diffusion's rule, or that of LTXEulerAncestralRFScheduler."""
        if self.flow:
            return t * (1 + (t / s - 1) * self.eta)
        return t * math.sqrt(1 - self.eta**2 * (1 - t**2 / s**2))

    def up(self, x: torch.Tensor, down: float, t: float) -> torch.Tensor:
        scale = self.alpha(t) / self.alpha(down)
        return scale * x + math.sqrt(max(t**2 - (scale * down) ** 2, 0)) * draw(self.generator)


def dpm_2s_step(path: Trajectory, x: torch.Tensor, i: int) -> torch.Tensor:
    """Algorithm 1 of Lu et al. (2022), "DPM-Solver++", with r = 1/2."""
    s, t = path.sigmas[i], path.down(*path.sigmas[i : i + 2])
    h = math.log(path.ratio(s) / path.ratio(t))
    ratio = path.ratio(s) * math.exp(-h / 2)
    middle = ratio / (1 + ratio) if path.flow else ratio
    u = middle / s * x - path.alpha(middle) * math.expm1(-h / 2) * toy(x, s)
    return path.up(t / s * x - path.alpha(t) * math.expm1(-h) * toy(u, middle), t, path.sigmas[i + 1])


def res_2s_step(path: Trajectory, x: torch.Tensor, i: int) -> torch.Tensor:
    """The single-step method of Zhang et al. (2023), with c2 = 1/2."""
    s, t = path.sigmas[i], path.down(*path.sigmas[i : i + 2])
    h, c2 = math.log(s / t), 0.5
    phi1, phi2 = (1 - math.exp(-h)) / h, (math.exp(-h) + h - 1) / h**2
    u = math.exp(-c2 * h) * x + (1 - math.exp(-c2 * h)) * toy(x, s)
    x = math.exp(-h) * x + h * ((phi1 - phi2 / c2) * toy(x, s) + phi2 / c2 * toy(u, s * math.exp(-c2 * h)))
    return path.up(x, t, path.sigmas[i + 1])


def cfg_pp_step(path: Trajectory, x: torch.Tensor, i: int) -> torch.Tensor:
    """Algorithm 2 of Chung et al. (2024), "CFG++", with DDIM's eta."""
    s, t = path.sigmas[i : i + 2]
    unconditional_noise = (x - path.alpha(s) * (0.7 * toy(x, s) + 0.1)) / s
    fresh = path.eta * t * math.sqrt(1 - (path.ratio(t) / path.ratio(s)) ** 2)
    return path.alpha(t) * toy(x, s) + math.sqrt(t**2 - fresh**2) * unconditional_noise + fresh * draw(path.generator)


def er_sde_step(path: Trajectory, x: torch.Tensor, i: int) -> torch.Tensor:
    """VP ER-SDE-Solver-3 of Cui et al. (2023), "Elucidating the solution space of extended reverse-time SDE"."""

    def phi(ratio: Any) -> Any:
        return ratio * (np.exp(np.minimum(ratio**0.3, 500)) + 10)

    at = [path.ratio(sigma) for sigma in path.sigmas]
    x0, s, t = path.estimates, at[i], at[i + 1]
    r = phi(t) / phi(s)
    x = r * x / path.alpha(path.sigmas[i]) + (1 - r) * x0[i] + math.sqrt(t**2 - (r * s) ** 2) * draw(path.generator)
    points, width = np.linspace(t, s, 200, endpoint=False, retstep=True)
    slopes = [(x0[k] - x0[k - 1]) / (at[k] - at[k - 1]) for k in range(1, i + 1)]
    if i > 0:
        x = x + (t - s + phi(t) * np.sum(width / phi(points))) * slopes[-1]
    if i > 1:
        curvature = (slopes[-1] - slopes[-2]) / ((s - at[i - 2]) / 2)
        x = x + ((t - s) ** 2 / 2 + phi(t) * np.sum(width * (points - s) / phi(points))) * curvature
    return path.alpha(path.sigmas[i + 1]) * x


def paper_runs(sigmas: list[float]) -> Iterator[Case]:
    """Each run has the eta that reel is given, and the one that it stands for."""
    runs: list[tuple[str, Callable[[Trajectory, torch.Tensor, int], torch.Tensor], float | None, float]] = [
        ("dpm++2s_a", dpm_2s_step, None, 1),
        ("dpm++2s_a", dpm_2s_step, 0, 0),
        ("res_2s", res_2s_step, None, 0),
        ("res_2s", res_2s_step, 0.5, 0.5),
        ("euler_cfg_pp", cfg_pp_step, None, 0),
        ("euler_a_cfg_pp", cfg_pp_step, None, 1),
        ("euler_a_cfg_pp", cfg_pp_step, 0.5, 0.5),
        ("er_sde", er_sde_step, None, 1),
    ]
    for sampler, step, given, eta in runs:
        path = Trajectory(sigmas, eta)
        x = draw(path.generator).double() * sigmas[0]
        for i, sigma in enumerate(path.sigmas[:-1]):
            path.estimates.append(toy(x, sigma))
            x = step(path, x, i) if sigmas[i + 1] > 0 else path.estimates[-1]
        yield run_case(sampler, "the formula", sigmas, given, eta > 0, x)


def beta_timesteps(steps: int) -> np.ndarray:
    """A half is rounded up."""
    return np.rint(999 * stats.beta.ppf(1 - np.arange(steps) / steps, 0.6, 0.6) + 1e-9).astype(int)


def schedules() -> Iterator[Case]:
    trained = trained_sigmas()
    configs: dict[str, Case] = {
        "discrete": {},
        "karras": {"use_karras_sigmas": True},
        "exponential": {"use_exponential_sigmas": True},
        "trailing": {"timestep_spacing": "trailing"},
    }
    for steps in [2, 7, 30, 48]:
        found = {}
        for name, config in configs.items():
            scheduler = diffusers.EulerDiscreteScheduler(**BETAS, **config)
            scheduler.set_timesteps(steps)
            found[name] = scheduler.sigmas[:steps]
        lcm = diffusers.LCMScheduler(**BETAS)
        lcm.set_timesteps(steps)
        found["lcm"] = trained[lcm.timesteps]
        found["simple"] = trained[::-1][np.arange(steps) * 1000 // steps]
        found["sgm_uniform"] = np.exp(np.interp(np.linspace(999, 0, steps + 1)[:-1], range(1000), np.log(trained)))
        found["beta"] = trained[beta_timesteps(steps)]
        yield from ({"Schedule": name, "Want": short([*sigmas, 0])} for name, sigmas in found.items())
    for name, line in [("simple", np.linspace(1, 1 / 8, 8)), ("discrete", np.linspace(1, 0.001, 8))]:
        shifted = diffusers.FlowMatchEulerDiscreteScheduler(shift=3)
        shifted.set_timesteps(sigmas=line.tolist())
        yield {"Schedule": name, "Shift": 3, "Want": short(shifted.sigmas)}
    shifted.set_timesteps(sigmas=((beta_timesteps(7) + 1) / 1000).tolist())
    yield {"Schedule": "beta", "Shift": 3, "Want": short(shifted.sigmas)}
    aligned = [*AysSchedules["StableDiffusionXLSigmas"][:-1], 0.029]
    for steps in [4, 10, 25]:
        logs = np.interp(np.arange(steps) / steps, np.linspace(0, 1, len(aligned)), np.log(aligned))
        yield {"Schedule": "ays", "Aligned": aligned, "Want": short([*np.exp(logs), 0])}


def torch_draws() -> Iterator[Case]:
    """Draws in turn from one generator; of a long one, the last 40 values."""
    for seed in [0, 42, (1 << 40) + 7, -3]:
        generator = torch.Generator().manual_seed(seed)
        sizes = [3, 16, 2, 15, 17, 1, 1, 39, 4096, 1001, 4]
        yield {"Seed": seed, "Sizes": sizes, "Ends": [short(torch.randn(n, generator=generator)[-40:]) for n in sizes]}


def write(path: str, cases: list[Case]) -> None:
    file = Path(path)
    file.parent.mkdir(exist_ok=True)
    file.write_text("[\n" + ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases) + "\n]\n")


if __name__ == "__main__":
    sd_sigmas = [14.6, 6.0, 2.5, 0.9, 0.2, 0.0]
    res = [res_run(sd_sigmas, None), res_run(sd_sigmas, 0.5), res_run(FLOW_SIGMAS, None)]
    papers = [*res, *paper_runs(sd_sigmas), *paper_runs(FLOW_SIGMAS)]
    write("pipeline/internal/sampler/testdata/runs.json", [*table_runs(), *flow_runs(), *papers])
    write("models/schedule/testdata/schedules.json", list(schedules()))
    write("pipeline/internal/noise/testdata/torch.json", list(torch_draws()))
