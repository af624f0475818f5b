"""FLUX.1 and FLUX.2 klein in compare_blocks.py and time_peers.py."""

from pathlib import Path
from typing import Any

import diffusers
import flux
import seeded
import torch
from comparison import Blocks, Options, random_network
from peer_networks import Networks, Pass


def write_blocks(pipe: Any, folder: Path) -> Blocks:
    for name, module in pipe.components.items():
        if isinstance(module, torch.nn.Module) and name != "transformer":
            seeded.fill(module)
    if isinstance(pipe, diffusers.Flux2KleinPipeline):
        pipe.vae.bn.running_var += 1
    pipe.save_pretrained(folder)
    return Blocks("--width 1024 --height 1024")


def blocks(folder: Path, tiny: bool) -> Blocks:
    """One block of each kind."""
    config: Options = {"num_layers": 1, "num_single_layers": 1, "num_attention_heads": 2 if tiny else 24}
    config |= {"guidance_embeds": True, "joint_attention_dim": 16, "pooled_projection_dim": 24}
    return write_blocks(flux.flux_pipeline(random_network(lambda: diffusers.FluxTransformer2DModel(**config))), folder)


def blocks_klein(folder: Path, tiny: bool, heads: int = 24) -> Blocks:
    config: Options = {"num_layers": 1, "num_single_layers": 1, "num_attention_heads": 2 if tiny else heads}
    config |= {"guidance_embeds": False, "joint_attention_dim": 3 * 256}  # 27 narrower layers magnify rounding
    transformer = random_network(lambda: diffusers.Flux2Transformer2DModel(**config))
    return write_blocks(flux.klein_pipeline(transformer), folder)


def blocks_klein_9b(folder: Path, tiny: bool) -> Blocks:
    return blocks_klein(folder, tiny, heads=32)


def peer_of(networks: Networks, kind: Any, depths: tuple[int, int], config: Options, **more: torch.Tensor) -> Pass:
    """A pass at 1024x1024, with 512 tokens of text. reel embeds those once, with the text encoder."""
    heads, text, image = (2, 16, 16) if networks.tiny else (24, 512, 4096)
    network = networks.random(
        lambda: kind(**config | {"num_layers": 1, "num_single_layers": 1, "num_attention_heads": heads})
    )
    network.context_embedder = torch.nn.Identity()
    network.transformer_blocks = networks.repeated(network.transformer_blocks, depths[0])
    network.single_transformer_blocks = networks.repeated(network.single_transformer_blocks, depths[1])
    latent, prompt = networks.noise((image, network.config.in_channels), (text, 128 * heads))
    ids = torch.rand(text + image, len(network.config.axes_dims_rope), device=networks.device)
    inputs = {"timestep": torch.full((1,), 0.5, device=networks.device), "txt_ids": ids[:text], "img_ids": ids[text:]}
    return Pass(
        lambda: network(latent, prompt, **inputs, **more),
        [network.transformer_blocks[0], network.single_transformer_blocks[0]],
    )


def peer(networks: Networks) -> Pass:
    (pooled,), guidance = networks.noise((768,)), torch.full((1,), 3.5, device=networks.device)
    kind, config = diffusers.FluxTransformer2DModel, {"guidance_embeds": True}
    return peer_of(networks, kind, (19, 38), config, pooled_projections=pooled, guidance=guidance)


def peer_klein(networks: Networks) -> Pass:
    return peer_of(networks, diffusers.Flux2Transformer2DModel, (5, 20), flux.KLEIN_4B)
