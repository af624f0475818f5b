"""Times PyTorch or numpy on the shapes of `reel bench`, and reel beside it. Prints a JSON object a line.

PyTorch runs diffusers' networks with random weights: eagerly, with each block compiled, and that in a CUDA graph. It
does so in BF16, and for the transformers also with the large linear layers in FP8. The last lines give its best time
in each precision, and each of reel's times as a fraction of that. block and sd1 run on the CPU. vae-2.5 needs
the natten package; without it, its time is a lower bound, and its lines say so.

    python tools/time_peers.py step sdxl --precision auto bf16 --flags= --flags='--kernels sm80'
"""

import argparse
import json
import multiprocessing
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from multiprocessing.connection import Connection
from typing import Any

# Latent frames, rows and columns of 121 frames at 768x512, 1280x704 and 1920x1088.
GRIDS = {6144: (16, 16, 24), 14080: (16, 22, 40), 32640: (16, 34, 60)}
# The peer's precisions in each case. On a CPU, BF16 is the faster type only with instructions for it.
PRECISIONS = {
    "step": ("bf16", "fp8"),
    "step-2.5": ("bf16", "fp8"),
    "vae": ("bf16",),
    "vae-2.5": ("bf16",),
    "sdxl": ("bf16",),
    "z-image": ("bf16", "fp8"),
    "block": ("f32",),
    "sd1": ("bf16", "f32"),
}
# Cases whose peer is in a family's own tool, as a function from peer_networks.Networks to a Pass.
FAMILY_PEERS = {
    "flux": "flux_cases.peer",
    "flux-q4": "flux_cases.peer",
    "klein": "flux_cases.peer_klein",
    "klein-q4": "flux_cases.peer_klein",
    "h3": "minimax_h3.peer",
    "h3-q8": "minimax_h3.peer",
    "krea-2": "krea.peer",
    "krea-2-int8": "krea.peer",
    "qwen-image": "qwen_image.peer_20b",
    "qwen-image-2.1": "qwen_image.peer_21",
    "qwen-image-2.1-int8": "qwen_image.peer_21",
    "qwen-image-q4": "qwen_image.peer_20b",
    "sdxl-controlnet": "sd_control.peer",
    "wan": "wan.peer",
    "wan-vae": "wan.peer_vae",
}
PRECISIONS |= {case: ("bf16",) if "vae" in case else ("bf16", "fp8") for case in FAMILY_PEERS}
CPU_CASES = ("block", "sd1")
CASES_WITH_TOKENS = ("step", "step-2.5", "vae", "vae-2.5", "block")

Line = dict[str, Any]


@dataclass(frozen=True)
class Case:
    name: str
    tokens: int | None

    def line(self, engine: str, **more: object) -> Line:
        return {"engine": engine, "case": self.name, **({"tokens": self.tokens} if self.tokens else {}), **more}


def report(line: Line) -> Line:
    print(json.dumps(line), flush=True)
    return line


def median_seconds(run: Callable[[], object]) -> float:
    """Of three runs after a first, as `reel bench` takes it."""
    times = []
    for _ in range(4):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def time_reel(case: Case, flags: list[str], args: argparse.Namespace) -> Line:
    backend = "cpu" if case.name in CPU_CASES else "cuda"
    command = [args.reel, "bench", "--json", "--case", case.name]
    if case.tokens:
        command += ["--tokens", str(case.tokens)]
    if "--backend" not in flags:
        command += ["--backend", backend]
    result = json.loads(subprocess.check_output(command + flags))
    return case.line("reel", flags=shlex.join(flags)) | result


def await_turn(parent: Connection) -> None:
    parent.send("ready")
    parent.recv()


def time_numpy(case: Case, precision: str, args: argparse.Namespace, parent: Connection) -> None:
    """The rate of one of a block's matmuls in F32, which is the baseline on a CPU."""
    import numpy as np

    assert case.tokens
    x, w = (np.random.default_rng(0).standard_normal((rows, 4096), np.float32) for rows in (case.tokens, 4096))
    await_turn(parent)
    seconds = median_seconds(lambda: x @ w.T)
    tflops = 2 * case.tokens * 4096 * 4096 / seconds / 1e12
    parent.send({"engine": "numpy", "case": "matmul", "seconds": seconds, "tflops": tflops})


def time_torch(case: Case, precision: str, args: argparse.Namespace, parent: Connection) -> None:
    import comparison
    import peer_networks
    import torch

    if case.name in CPU_CASES and precision == "bf16" and torch.backends.cpu.get_cpu_capability() == "AVX2":
        return  # PyTorch emulates it, which takes minutes a step
    on_gpu = not args.tiny and case.name not in CPU_CASES
    networks = peer_networks.Networks("cuda" if on_gpu else "cpu", args.tiny)
    builders: dict[str, Callable[[], peer_networks.Pass]] = {
        "step": lambda: networks.step(GRIDS[case.tokens or 0]),
        "vae": lambda: networks.vae(GRIDS[case.tokens or 0]),
        "step-2.5": lambda: networks.step(GRIDS[case.tokens or 0], version_25=True),
        "vae-2.5": lambda: networks.diffusion_decoder(GRIDS[case.tokens or 0]),
        "sdxl": networks.sdxl,
        "z-image": networks.z_image,
        "sd1": lambda: networks.sd1(torch.float32 if precision == "f32" else torch.bfloat16),
    }
    own = FAMILY_PEERS.get(case.name)
    network = comparison.imported(own)(networks) if own else builders[case.name]()
    compiled = bool(network.blocks) and not args.eager
    for block in network.blocks:
        if precision == "fp8":
            peer_networks.convert_to_fp8(block, min_side=256 if args.tiny else 1024)
        if compiled:
            block.compile(dynamic=False)
    synchronize = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize

    def measure(engine: str, run: Callable[[], object]) -> None:
        seconds = median_seconds(lambda: (run(), synchronize()))
        parent.send(case.line(engine, precision=precision, seconds=seconds, **network.notes))

    with torch.inference_mode():
        network.run()
        synchronize()
        await_turn(parent)
        # FP8 is slower than BF16 until the compiler has fused its quantization.
        if precision != "fp8" and not (compiled and args.compiled_only):
            with torch.compiler.set_stance("force_eager"):
                measure("torch eager", network.run)
        if compiled:
            measure("torch compiled", network.run)
        if on_gpu and network.blocks and not args.compiled_only:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                network.run()
            measure("torch graph", graph.replay)


def time_peers(cases: list[Case], args: argparse.Namespace) -> tuple[list[Line], bool]:
    """Gives the results, and whether all are there.

    Importing and compiling take far longer than the timing. So each case and precision has a process, all prepare at
    once, and then one at a time is timed. One that fails costs the others nothing.
    """
    context = multiprocessing.get_context("spawn")
    workers = []
    for case in cases:
        for precision in PRECISIONS[case.name]:
            if precision == "fp8" and (args.eager or args.no_fp8):
                continue
            ours, theirs = context.Pipe()
            target = time_numpy if case.name == "block" else time_torch
            process = context.Process(target=target, args=(case, precision, args, theirs))
            process.start()
            theirs.close()
            workers.append((process, ours))

    ready = [pipe for _, pipe in workers if receive(pipe)]
    lines = []
    for pipe in ready:
        pipe.send("go")
        while line := receive(pipe):
            lines.append(report(line))
    for process, _ in workers:
        process.join()
    return lines, all(process.exitcode == 0 for process, _ in workers)


def receive(pipe: Connection) -> Any:
    """None once the worker has ended."""
    try:
        return pipe.recv()
    except EOFError:
        return None


def report_best(case: Case, peers: list[Line], reels: list[Line]) -> None:
    own = [line for line in peers if (line["case"], line.get("tokens")) == (case.name, case.tokens)]
    for precision in dict.fromkeys(line["precision"] for line in own):
        best = min((line for line in own if line["precision"] == precision), key=lambda line: line["seconds"])
        fractions = {line["flags"]: round(line["seconds"] / best["seconds"], 3) for line in reels}
        report(best | {"engine": "torch best", "way": best["engine"], "reel_fraction": fractions})


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=PRECISIONS)
    parser.add_argument("--tokens", type=int, nargs="+", default=[6144], help="of the LTX cases")
    parser.add_argument("--reel", default="./reel", help="the program")
    parser.add_argument("--precision", nargs="+", default=["auto"], help="reel runs with each of these")
    parser.add_argument("--flags", action="append", help="more flags for reel; it runs once for each --flags")
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile, and with it FP8")
    parser.add_argument("--no-fp8", action="store_true", help="leave out FP8, which needs compute capability 8.9")
    parser.add_argument("--compiled-only", action="store_true", help="leave out eager runs and CUDA graphs")
    parser.add_argument("--no-reel", action="store_true", help="time only the peers")
    parser.add_argument("--tiny", action="store_true", help="check the PyTorch side on the CPU, with tiny networks")
    args = parser.parse_args()
    if set(args.tokens) - set(GRIDS) and any(case.startswith(("step", "vae")) for case in args.cases):
        parser.error(f"the step and vae cases take these numbers of tokens: {list(GRIDS)}")
    return args


def main() -> None:
    args = parse_arguments()
    cases = [Case(name, n) for name in args.cases for n in (args.tokens if name in CASES_WITH_TOKENS else [None])]
    variants = [["--precision", p, *shlex.split(flags)] for p, flags in product(args.precision, args.flags or [""])]
    if args.tiny or args.no_reel:
        variants = []
    # reel goes first and alone, because it plans for the memory that is free.
    reels = {case: [report(time_reel(case, flags, args)) for flags in variants] for case in cases}
    peers, complete = time_peers(cases, args)
    for case in cases:
        report_best(case, peers, reels[case])
    if not complete:
        sys.exit("a peer failed; its error is above")


if __name__ == "__main__":
    main()
