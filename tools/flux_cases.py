"""FLUX.1 and FLUX.2 klein in compare.py, compare_blocks.py and time_peers.py."""

from pathlib import Path
from typing import Any

import diffusers
import flux
import seeded
import torch
from comparison import Blocks, Family, Options, as_tokens, random_network, watch
from peer_networks import Networks, Pass


class Klein(Family):
    """An image is a reference. diffusers guides only the base model, and against an empty prompt."""

    defaults = {"width": 512, "height": 512, "frames": 1, "cfg_scale": 1.0}
    takes_image = True

    def flags(self) -> Options:
        scale = 1 if self.config("model_index.json").get("is_distilled") else self.args.cfg_scale
        return {"cfg-scale": scale, "init-img": None, "ref-image": self.args.image}

    def own_options(self) -> Options:
        return {"guidance_scale": self.args.cfg_scale}

    def unpacked(self, pipe: Any, tokens: torch.Tensor) -> torch.Tensor:
        """As [1, channels, ...]."""
        return tokens.mT

    def run(self, pipe: Any) -> None:
        def see_prompt(_: Any, __: Any, embeds: torch.Tensor) -> None:
            self.stages.setdefault("context.video", embeds[0])

        with pipe.transformer.context_embedder.register_forward_hook(see_prompt), watch(pipe.scheduler) as samplings:
            self.stages["frames"] = pipe(**self.options(**self.own_options())).images
        (video,) = samplings
        self.stages |= {"sigmas": video.sigmas, "x0.video": as_tokens(self.unpacked(pipe, video.flow_x0()))}
        self.stages["latent.video"] = self.unpacked(pipe, video.last[0])


class Flux(Klein):
    takes_image = False

    def is_schnell(self) -> bool:
        return not self.config("transformer/config.json").get("guidance_embeds")

    def flags(self) -> Options:
        return self.guidance_flags() | {"guidance": None if self.is_schnell() else 3.5}

    def own_options(self) -> Options:
        options = {"true_cfg_scale": self.args.cfg_scale, "negative_prompt": self.args.negative_prompt}
        return options | {"guidance_scale": 3.5, "max_sequence_length": 256 if self.is_schnell() else 512}

    def unpacked(self, pipe: Any, tokens: torch.Tensor) -> torch.Tensor:
        return pipe._unpack_latents(tokens, self.args.height, self.args.width, pipe.vae_scale_factor)


class Kontext(Flux):
    takes_image = True

    def flags(self) -> Options:
        return super().flags() | {"init-img": None, "ref-image": self.args.image}

    def own_options(self) -> Options:
        return super().own_options() | {"max_area": self.args.width * self.args.height}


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
