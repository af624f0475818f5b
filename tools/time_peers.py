"""Times PyTorch or numpy on the shapes of `reel bench`, and reel beside it. Prints a JSON object a line.

The PyTorch cases are diffusers' LTX-2.3 networks in bf16 with random weights, on a CUDA device.
"""

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from typing import Any

# Latent frames, rows and columns of 121 frames at 768x512, 1280x704 and 1920x1088.
GRIDS = {6144: (16, 16, 24), 14080: (16, 22, 40), 32640: (16, 34, 60)}


def median_seconds(run: Callable[[], object]) -> float:
    """Of three runs after a first, as `reel bench` takes it."""
    times = []
    for _ in range(4):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def report(engine: str, case: str, seconds: float, **more: float) -> None:
    print(json.dumps({"engine": engine, "case": case, "seconds": seconds, **more}), flush=True)


def with_random_weights(build: Callable[[], Any]) -> Any:
    import torch

    with torch.device("meta"):
        network = build().to(torch.bfloat16)
    network.to_empty(device="cuda").eval().requires_grad_(False)
    for name, parameter in network.named_parameters():
        parameter.normal_(0, 1 if "norm" in name else 0.015)
    return network


def time_on_gpu(run: Callable[[], object]) -> float:
    import torch

    with torch.inference_mode():
        return median_seconds(lambda: (run(), torch.cuda.synchronize()))


def step(tokens: int) -> None:
    import torch
    from diffusers import LTX2VideoTransformer3DModel

    switches = ("gated_attn", "cross_attn_mod", "audio_gated_attn", "audio_cross_attn_mod")
    network = with_random_weights(
        lambda: LTX2VideoTransformer3DModel(
            rope_type="split", use_prompt_embeddings=False, **dict.fromkeys(switches, True)
        )
    )
    shapes = ((tokens, 128), (126, 128), (1024, 4096), (1024, 2048))
    inputs = [torch.randn(1, *shape, device="cuda", dtype=torch.bfloat16) for shape in shapes]
    level = torch.full((1,), 500.0, device="cuda")
    frames, rows, columns = GRIDS[tokens]
    size = {"num_frames": frames, "height": rows, "width": columns, "audio_num_frames": 126}

    def run() -> object:
        return network(*inputs, timestep=level, sigma=level, use_cross_timestep=True, **size)

    report("torch eager", "step", time_on_gpu(run), tokens=tokens)
    for block in network.transformer_blocks:
        block.compile()
    report("torch compiled", "step", time_on_gpu(run), tokens=tokens)


def vae(tokens: int) -> None:
    import torch
    from diffusers import AutoencoderKLLTX2Video

    network = with_random_weights(
        lambda: AutoencoderKLLTX2Video(
            decoder_block_out_channels=(256, 512, 512, 1024),
            decoder_layers_per_block=(4, 6, 4, 2, 2),
            decoder_spatio_temporal_scaling=(True,) * 4,
            decoder_inject_noise=(False,) * 5,
            upsample_type=("spatiotemporal", "spatiotemporal", "temporal", "spatial"),
            upsample_residual=(False,) * 4,
            upsample_factor=(2, 2, 1, 2),
            decoder_causal=False,
            decoder_spatial_padding_mode="zeros",
        )
    )
    latent = torch.randn(1, 128, *GRIDS[tokens], device="cuda", dtype=torch.bfloat16)
    report("torch eager", "vae", time_on_gpu(lambda: network.decode(latent)), tokens=tokens)


def block(tokens: int) -> None:
    """The rate of one of a block's products in f32, which is the yardstick on a processor."""
    import numpy as np

    x, w = (np.random.default_rng(0).standard_normal((rows, 4096), np.float32) for rows in (tokens, 4096))
    seconds = median_seconds(lambda: x @ w.T)
    report("numpy", "matmul", seconds, tflops=2 * tokens * 4096 * 4096 / seconds / 1e12)


CASES = {"step": step, "vae": vae, "block": block}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--tokens", type=int, default=6144)
    parser.add_argument("--reel", default="./reel", help="the program")
    args = parser.parse_args()
    if args.tokens not in GRIDS and args.cases != ["block"]:
        parser.error(f"the PyTorch cases take these numbers of tokens: {list(GRIDS)}")
    for case in args.cases:  # reel goes first, because PyTorch keeps the memory that it has had
        backend = "cpu" if case == "block" else "cuda"
        command = [args.reel, "bench", "--json", "--case", case, "--tokens", str(args.tokens), "--backend", backend]
        print(json.dumps({"engine": "reel"} | json.loads(subprocess.check_output(command))), flush=True)
    for case in args.cases:
        CASES[case](args.tokens)


if __name__ == "__main__":
    main()
