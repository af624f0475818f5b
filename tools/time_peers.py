"""Times PyTorch or numpy on the shapes of `reel bench`, and reel beside it. Prints a JSON object a line.

The PyTorch cases are diffusers' networks with random weights: in bf16 on a CUDA device, but for sd1 on the CPU.
"""

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from functools import partial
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


def with_random_weights(build: Callable[[], Any], device: str = "cuda") -> Any:
    import torch

    with torch.device("meta"):
        network = build().to(torch.bfloat16)
    network.to_empty(device=device).eval().requires_grad_(False)
    for name, parameter in network.named_parameters():
        parameter.normal_(0, 1 if "norm" in name else 0.015)
    return network


def time_on_gpu(run: Callable[[], object]) -> float:
    import torch

    with torch.inference_mode():
        return median_seconds(lambda: (run(), torch.cuda.synchronize()))


def time_pass(case: str, run: Callable[[], object], blocks: Sequence[Any], **more: float) -> None:
    """Eagerly, and then with the blocks compiled if there are any."""
    report("torch eager", case, time_on_gpu(run), **more)
    for block in blocks:
        block.compile()
    if blocks:
        report("torch compiled", case, time_on_gpu(run), **more)


def noise(*shapes: tuple[int, ...]) -> list[Any]:
    """A batch of one for each shape."""
    import torch

    return [torch.randn(1, *shape, device="cuda", dtype=torch.bfloat16) for shape in shapes]


def step(tokens: int, compiled: bool) -> None:
    import torch
    from diffusers import LTX2VideoTransformer3DModel

    switches = ("gated_attn", "cross_attn_mod", "audio_gated_attn", "audio_cross_attn_mod")
    network = with_random_weights(
        lambda: LTX2VideoTransformer3DModel(
            rope_type="split", use_prompt_embeddings=False, **dict.fromkeys(switches, True)
        )
    )
    inputs = noise((tokens, 128), (126, 128), (1024, 4096), (1024, 2048))
    timestep = torch.full((1,), 500.0, device="cuda")
    frames, rows, columns = GRIDS[tokens]
    size = {"num_frames": frames, "height": rows, "width": columns, "audio_num_frames": 126}

    def run() -> object:
        return network(*inputs, timestep=timestep, sigma=timestep, use_cross_timestep=True, **size)

    time_pass("step", run, network.transformer_blocks if compiled else [], tokens=tokens)


def sdxl(compiled: bool) -> None:
    import torch
    from diffusers import UNet2DConditionModel
    from diffusers.models.attention import BasicTransformerBlock

    network = with_random_weights(
        lambda: UNet2DConditionModel(
            block_out_channels=(320, 640, 1280),
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
            transformer_layers_per_block=(1, 2, 10),
            attention_head_dim=(5, 10, 20),
            cross_attention_dim=2048,
            use_linear_projection=True,
            addition_embed_type="text_time",
            addition_time_embed_dim=256,
            projection_class_embeddings_input_dim=2816,
        )
    )
    latent, prompt, pooled, time_ids = noise((4, 128, 128), (77, 2048), (1280,), (6,))
    timestep = torch.tensor(500.0, device="cuda")
    added = {"text_embeds": pooled, "time_ids": time_ids}
    blocks = [module for module in network.modules() if compiled and isinstance(module, BasicTransformerBlock)]
    time_pass("sdxl", lambda: network(latent, timestep, prompt, added_cond_kwargs=added), blocks)


def z_image(compiled: bool) -> None:
    import torch
    from diffusers import ZImageTransformer2DModel

    network = with_random_weights(ZImageTransformer2DModel)
    latent, prompt = noise((16, 1, 128, 128), (32, 2560))
    timestep = torch.full((1,), 0.5, device="cuda")
    blocks = [*network.noise_refiner, *network.layers] if compiled else []
    time_pass("z-image", lambda: network(list(latent), timestep, list(prompt)), blocks)


def sd1() -> None:
    """bf16 is the faster type only on CPUs with instructions for it."""
    import torch
    from diffusers import UNet2DConditionModel

    network = with_random_weights(lambda: UNet2DConditionModel(cross_attention_dim=768), "cpu")
    for name, dtype in (("bf16", torch.bfloat16), ("f32", torch.float32)):
        latent, prompt = torch.randn(1, 4, 64, 64, dtype=dtype), torch.randn(1, 77, 768, dtype=dtype)
        report(f"torch {name}", "sd1", median_seconds(partial(network.to(dtype), latent, 500, prompt)))


def vae(tokens: int) -> None:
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
    (latent,) = noise((128, *GRIDS[tokens]))
    report("torch eager", "vae", time_on_gpu(lambda: network.decode(latent)), tokens=tokens)


def block(tokens: int) -> None:
    """The rate of one of a block's matmuls in f32, which is the baseline on a CPU."""
    import numpy as np

    x, w = (np.random.default_rng(0).standard_normal((rows, 4096), np.float32) for rows in (tokens, 4096))
    seconds = median_seconds(lambda: x @ w.T)
    report("numpy", "matmul", seconds, tflops=2 * tokens * 4096 * 4096 / seconds / 1e12)


def main() -> None:
    cases: dict[str, Callable[[], None]] = {
        "step": lambda: step(args.tokens, not args.eager),
        "vae": lambda: vae(args.tokens),
        "block": lambda: block(args.tokens),
        "sdxl": lambda: sdxl(not args.eager),
        "z-image": lambda: z_image(not args.eager),
        "sd1": sd1,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=cases)
    parser.add_argument("--tokens", type=int, default=6144, help="of step, vae and block")
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile")
    parser.add_argument("--reel", default="./reel", help="the program")
    args: argparse.Namespace = parser.parse_args()
    if args.tokens not in GRIDS and {"step", "vae"} & set(args.cases):
        parser.error(f"step and vae take these numbers of tokens: {list(GRIDS)}")
    for case in args.cases:  # reel goes first, because PyTorch keeps the memory that it has had
        backend = "cpu" if case in ("block", "sd1") else "cuda"
        command = [args.reel, "bench", "--json", "--case", case, "--backend", backend]
        if case in ("step", "vae", "block"):
            command += ["--tokens", str(args.tokens)]
        print(json.dumps({"engine": "reel"} | json.loads(subprocess.check_output(command))), flush=True)
    for case in args.cases:
        cases[case]()


if __name__ == "__main__":
    main()
