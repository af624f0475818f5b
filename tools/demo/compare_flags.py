"""Scores what reel makes of the demo's 64 prompts under several sets of flags, such as precisions."""

import argparse
import shlex
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path

import prompts
import torch
from safetensors.torch import load_file
from scores import score_audio, score_video
from torch import Tensor


def generate(command: list[str], prompt: str) -> dict[str, Tensor]:
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.safetensors"
        output = ["--trace", str(trace), "-o", str(Path(folder) / "video.avi")]
        done = subprocess.run([*command, "-p", prompt, *output], capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(done.stderr)
        return load_file(trace)


def is_right(trace: dict[str, Tensor], labels: prompts.Labels) -> bool:
    scores = score_video(trace["frames"], labels) | score_audio(trace["waveform"], labels[3])
    return all(scores[name] for name in ("color", "shape", "direction", "tone"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reel", default="reel", help="the program")
    parser.add_argument("--jobs", type=int, default=1, help="processes at once")
    parser.add_argument("flags", nargs="+", help='such as "--precision f32"; the PSNR is against the first set')
    args = parser.parse_args()

    texts, labels = zip(*prompts.canonical(), strict=True)
    first: list[Tensor] = []
    for flags in args.flags:
        with ThreadPoolExecutor(args.jobs) as pool:
            traces = list(pool.map(generate, repeat([args.reel, "generate", *shlex.split(flags)]), texts))
        line = f"{flags}: {sum(map(is_right, traces, labels))} of {len(traces)} right"
        frames = [trace["frames"] for trace in traces]
        if first:
            psnr = -10 * torch.stack([(a - b).square().mean() for a, b in zip(frames, first, strict=True)]).log10()
            line += f", PSNR {psnr.min():.0f} to {psnr.max():.0f} dB, median {psnr.median():.0f}"
        first = first or frames
        print(line, flush=True)


if __name__ == "__main__":
    main()
