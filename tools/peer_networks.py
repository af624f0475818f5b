"""diffusers' networks at the shapes of `reel bench`, with random weights, for time_peers.py."""

import importlib
import importlib.util
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import diffusers
import torch
from diffusers.models.attention import BasicTransformerBlock
from diffusers.models.autoencoders import ltx2_diffusion_decoder
from torch import nn


@dataclass
class Pass:
    run: Callable[[], object]
    blocks: Sequence[nn.Module] = ()  # what torch.compile is applied to, each once
    notes: dict[str, str] = field(default_factory=dict)  # go into its lines


class NeighborhoodProcessor:
    """Runs NATTEN's kernels if they are installed. diffusers' other processor cannot build its mask at these sizes.

    Otherwise tokens attend within runs as long as a window. That is the least arithmetic that any kernel for the real
    windows can do, at the speed of dense attention.
    """

    def __init__(self, on_gpu: bool) -> None:
        self.na3d = importlib.import_module("natten").na3d if on_gpu and importlib.util.find_spec("natten") else None

    def __call__(self, attention: Any, x: torch.Tensor, _: None = None) -> torch.Tensor:
        qkv = [t.contiguous() for t in attention.project_qkv(x)]
        if self.na3d:
            return attention.to_out[0](self.na3d(*qkv, kernel_size=attention.kernel_size, scale=1.0).reshape(x.shape))
        tokens = math.prod(x.shape[:-1])
        run = next(n for n in range(math.prod(attention.kernel_size), 0, -1) if tokens % n == 0)
        runs = (t.reshape(-1, run, attention.heads, attention.head_dim).transpose(1, 2) for t in qkv)
        y = nn.functional.scaled_dot_product_attention(*runs, scale=1.0)
        return attention.to_out[0](y.transpose(1, 2).reshape(x.shape))


@dataclass
class Networks:
    """Builds each case in BF16. With `tiny` they are narrow and shallow, which checks the tool without a GPU."""

    device: str
    tiny: bool

    def random(self, build: Callable[[], Any]) -> Any:
        with torch.device("meta"):
            network = build().to(torch.bfloat16)
        network.to_empty(device=self.device).eval().requires_grad_(False)
        for name, parameter in network.named_parameters():
            parameter.normal_(0, 1 if "norm" in name else 0.015)
        return network

    def noise(self, *shapes: tuple[int, ...]) -> list[torch.Tensor]:
        """A batch of one for each shape."""
        return [torch.randn(1, *shape, device=self.device, dtype=torch.bfloat16) for shape in shapes]

    def repeated(self, blocks: nn.ModuleList, count: int) -> nn.ModuleList:
        """One block's weights are several times a GPU's cache, so sharing them saves memory and no time."""
        return nn.ModuleList([blocks[0]] * (2 if self.tiny else count))

    def step(self, grid: tuple[int, int, int], version_25: bool = False) -> Pass:
        heads = 2 if self.tiny else 32
        frames, rows, columns = (2, 4, 4) if self.tiny else grid
        network = self.random(
            lambda: diffusers.LTX2VideoTransformer3DModel(
                num_layers=1,
                num_attention_heads=heads,
                cross_attention_dim=128 * heads,
                audio_num_attention_heads=heads,
                audio_cross_attention_dim=64 * heads,
                rope_type="split",
                use_prompt_embeddings=False,
                gated_attn=True,
                cross_attn_mod=True,
                audio_gated_attn=True,
                audio_cross_attn_mod=True,
                ff_bias=not version_25,
            )
        )
        network.transformer_blocks = self.repeated(network.transformer_blocks, 48)
        inputs = self.noise((frames * rows * columns, 128), (126, 128), (1024, 128 * heads), (1024, 64 * heads))
        timestep = torch.full((1,), 500.0, device=self.device)
        # Making the positions copies from the host, which a CUDA graph cannot record.
        positions = {
            "video_coords": network.rope.prepare_video_coords(1, frames, rows, columns, self.device),
            "audio_coords": network.audio_rope.prepare_audio_coords(1, 126, self.device),
        }
        return Pass(
            lambda: network(*inputs, timestep=timestep, sigma=timestep, use_cross_timestep=True, **positions),
            network.transformer_blocks[:1],
        )

    def sdxl(self) -> Pass:
        widths, side = ((32, 64, 64), 16) if self.tiny else ((320, 640, 1280), 128)
        network = self.random(
            lambda: diffusers.UNet2DConditionModel(
                block_out_channels=widths,
                down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
                up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
                transformer_layers_per_block=1 if self.tiny else (1, 2, 10),
                attention_head_dim=1 if self.tiny else (5, 10, 20),
                cross_attention_dim=2048,
                use_linear_projection=True,
                addition_embed_type="text_time",
                addition_time_embed_dim=256,
                projection_class_embeddings_input_dim=2816,
            )
        )
        latent, prompt, pooled, time_ids = self.noise((4, side, side), (77, 2048), (1280,), (6,))
        timestep = torch.tensor(500.0, device=self.device)
        added = {"text_embeds": pooled, "time_ids": time_ids}
        blocks = [module for module in network.modules() if isinstance(module, BasicTransformerBlock)]
        return Pass(lambda: network(latent, timestep, prompt, added_cond_kwargs=added), blocks)

    def z_image(self) -> Pass:
        heads, side = (3, 16) if self.tiny else (30, 128)
        network = self.random(
            lambda: diffusers.ZImageTransformer2DModel(n_layers=1, dim=128 * heads, n_heads=heads, n_kv_heads=heads)
        )
        network.layers = self.repeated(network.layers, 30)
        network.context_refiner = nn.ModuleList()  # reel runs it once, with the text encoder
        latent, prompt = self.noise((16, 1, side, side), (32, 2560))
        timestep = torch.full((1,), 0.5, device=self.device)
        return Pass(lambda: network(list(latent), timestep, list(prompt)), [*network.noise_refiner, network.layers[0]])

    def vae(self, grid: tuple[int, int, int]) -> Pass:
        network = self.random(
            lambda: (
                diffusers.AutoencoderKLLTX2Video(
                    decoder_block_out_channels=(16, 32, 32, 64) if self.tiny else (256, 512, 512, 1024),
                    decoder_layers_per_block=(4, 6, 4, 2, 2),
                    decoder_spatio_temporal_scaling=(True,) * 4,
                    decoder_inject_noise=(False,) * 5,
                    upsample_type=("spatiotemporal", "spatiotemporal", "temporal", "spatial"),
                    upsample_residual=(False,) * 4,
                    upsample_factor=(2, 2, 1, 2),
                    decoder_causal=False,
                    decoder_spatial_padding_mode="zeros",
                ).decoder
            )
        )
        (latent,) = self.noise((128, *((1, 2, 2) if self.tiny else grid)))
        return Pass(lambda: network(latent))

    def diffusion_decoder(self, grid: tuple[int, int, int]) -> Pass:
        """In one tile, which is faster than the overlapping ones that diffusers suggests."""
        tiny: dict[str, Any] = {"decoder_stage_channels": (128, 64, 32, 32, 16), "decoder_head_dim": 16}
        tiny |= {"decoder_stage_depths": (1,) * 5, "decoder_stage_kernels": ((3, 3, 3),) * 4}
        network = self.random(lambda: diffusers.LTX2VideoDiffusionDecoderModel(**tiny if self.tiny else {}))
        processor = NeighborhoodProcessor(self.device == "cuda")
        network.set_attn_processor(processor)
        ltx2_diffusion_decoder._SWIGLU_TILE_SIZE = 1 << 20  # fewer and larger matmuls than its own setting gives
        (latent,) = self.noise((128, *((3, 3, 3) if self.tiny else grid)))
        notes = {"attention": "natten" if processor.na3d else "a lower bound"}
        return Pass(lambda: network.decoder(latent), network.decoder.diff_blocks, notes)

    def sd1(self, dtype: torch.dtype) -> Pass:
        widths, side = ((32,) * 4, 8) if self.tiny else ((320, 640, 1280, 1280), 64)
        network = self.random(
            lambda: diffusers.UNet2DConditionModel(block_out_channels=widths, cross_attention_dim=768)
        )
        network.to(dtype)
        latent, prompt = (x.to(dtype) for x in self.noise((4, side, side), (77, 768)))
        return Pass(lambda: network(latent, 500, prompt))


def quantize_rows(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """E4M3 codes, and F32 scales [rows, 1]. PyTorch's kernel for the CPU takes only one scale for all rows."""
    axes = (0, 1) if x.device.type == "cpu" else 1
    scales = x.abs().amax(axes, keepdim=True).float().clamp(min=1e-12) / torch.finfo(torch.float8_e4m3fn).max
    return (x / scales).to(torch.float8_e4m3fn), scales


class FP8Linear(nn.Module):
    """A linear layer that multiplies E4M3 codes, with a scale for each row of either operand."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        codes, scales = quantize_rows(layer.weight)
        self.register_buffer("codes", codes)
        self.register_buffer("scales", scales.reshape(1, -1))
        self.bias = layer.bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        codes, scales = quantize_rows(x.reshape(-1, x.shape[-1]))
        y = torch._scaled_mm(
            codes, self.codes.t(), scales, self.scales, bias=self.bias, out_dtype=x.dtype, use_fast_accum=True
        )
        return y.reshape(*x.shape[:-1], -1)


def convert_to_fp8(block: nn.Module, min_side: int) -> None:
    """Replaces each linear layer whose weight has at least that many rows and columns."""
    for name, module in list(block.named_modules()):
        if isinstance(module, nn.Linear) and min(module.weight.shape) >= min_side:
            block.set_submodule(name, FP8Linear(module))
