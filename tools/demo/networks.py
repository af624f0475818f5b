"""Builds diffusers' LTX-2 classes and transformers' Gemma 3 from an LTX-2.3 `config`."""

import json
import math
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKLLTX2Audio, AutoencoderKLLTX2Video, LTX2TextConnectors, LTX2VideoTransformer3DModel
from diffusers.models.autoencoders.autoencoder_kl_ltx2 import LTX2VideoCausalConv3d, LTX2VideoDownBlock3D
from diffusers.pipelines.ltx2.vocoder import LTX2VocoderWithBWE
from torch import Tensor, nn
from transformers import Gemma3TextConfig, Gemma3TextModel

Config = dict[str, Any]

CHANNELS = 128
PROMPT_ROWS = 1024


def demo_config() -> Config:
    """Returns the demo's dimensions: the sections of a checkpoint's `config`, and Gemma's GGUF keys."""
    return json.loads(Path(__file__).with_name("config.json").read_text())


def build_gemma(keys: Config, vocabulary_size: int) -> Any:
    settings: Config = {
        "vocab_size": vocabulary_size,
        "hidden_size": keys["embedding_length"],
        "intermediate_size": keys["feed_forward_length"],
        "num_hidden_layers": keys["block_count"],
        "num_attention_heads": keys["attention.head_count"],
        "num_key_value_heads": keys["attention.head_count_kv"],
        "head_dim": keys["attention.key_length"],
        "query_pre_attn_scalar": keys["attention.key_length"],
        "sliding_window": 1024,
        "use_cache": False,
        "rope_parameters": {
            "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
            "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
        },
    }
    return Gemma3TextModel(Gemma3TextConfig(**settings))


def build_connectors(c: Config, states: int) -> Any:
    return LTX2TextConnectors(
        caption_channels=c["caption_channels"],
        text_proj_in_factor=states,
        video_connector_num_attention_heads=c["connector_num_attention_heads"],
        video_connector_attention_head_dim=c["connector_attention_head_dim"],
        video_connector_num_layers=c["connector_num_layers"],
        video_gated_attn=True,
        audio_connector_num_attention_heads=c["audio_connector_num_attention_heads"],
        audio_connector_attention_head_dim=c["audio_connector_attention_head_dim"],
        audio_connector_num_layers=c["connector_num_layers"],
        audio_gated_attn=True,
        rope_type="split",
        per_modality_projections=True,
        video_hidden_dim=c["cross_attention_dim"],
        audio_hidden_dim=c["audio_cross_attention_dim"],
        proj_bias=True,
    )


def build_transformer(c: Config) -> Any:
    return LTX2VideoTransformer3DModel(
        num_attention_heads=c["num_attention_heads"],
        attention_head_dim=c["attention_head_dim"],
        cross_attention_dim=c["cross_attention_dim"],
        audio_num_attention_heads=c["audio_num_attention_heads"],
        audio_attention_head_dim=c["audio_attention_head_dim"],
        audio_cross_attention_dim=c["audio_cross_attention_dim"],
        num_layers=c["num_layers"],
        gated_attn=True,
        cross_attn_mod=True,
        audio_gated_attn=True,
        audio_cross_attn_mod=True,
        rope_type="split",
        use_prompt_embeddings=False,
        perturbed_attn=True,
    )


def build_video_vae(c: Config) -> Any:
    def layout(side: str) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
        blocks = c[f"{side}_blocks"]
        factors = tuple(block["multiplier"] for _, block in blocks[1::2])
        widths = tuple(c[f"{side}_base_channels"] * math.prod(factors[: i + 1]) for i in range(4))
        return tuple(block["num_layers"] for _, block in blocks[::2]), factors, widths

    depths, _, widths = layout("encoder")
    decoder_depths, factors, decoder_widths = layout("decoder")
    vae: Any = AutoencoderKLLTX2Video(
        block_out_channels=widths,
        layers_per_block=depths,
        decoder_block_out_channels=decoder_widths,
        decoder_layers_per_block=decoder_depths,
        decoder_spatio_temporal_scaling=(True,) * 4,
        decoder_inject_noise=(False,) * 5,
        upsample_type=("spatiotemporal", "spatiotemporal", "temporal", "spatial"),
        upsample_residual=(False,) * 4,
        upsample_factor=factors,
        decoder_causal=False,
        decoder_spatial_padding_mode="zeros",
    )
    # diffusers ties the encoder's first width to the number of latent channels.
    first = c["encoder_base_channels"]
    vae.encoder.conv_in = LTX2VideoCausalConv3d(48, first)
    vae.encoder.down_blocks[0] = LTX2VideoDownBlock3D(first, widths[0], depths[0], downsample_type="spatial")
    return vae


def build_audio_vae(section: Config) -> Any:
    c = section["model"]["params"]["ddconfig"]
    vae: Any = AutoencoderKLLTX2Audio(
        base_channels=c["ch"], ch_mult=tuple(c["ch_mult"]), num_res_blocks=c["num_res_blocks"]
    )
    # diffusers sizes the statistics by the first width, but they belong to the token channels.
    vae.latents_mean, vae.latents_std = torch.zeros(CHANNELS), torch.ones(CHANNELS)
    return vae


def build_vocoder(c: Config) -> Any:
    return LTX2VocoderWithBWE(
        hidden_channels=c["vocoder"]["upsample_initial_channel"],
        final_act_fn="clamp",
        bwe_hidden_channels=c["bwe"]["upsample_initial_channel"],
        filter_length=c["bwe"]["n_fft"],
        window_length=c["bwe"]["win_size"],
    )


class Model(nn.Module):
    """Every stage of the pipeline."""

    def __init__(self, config: Config, pieces: list[tuple[str, float, int]]) -> None:
        super().__init__()
        self.config, self.pieces = config, pieces
        self.gemma = build_gemma(config["gemma3"], len(pieces))
        self.connectors = build_connectors(config["transformer"], config["gemma3"]["block_count"] + 1)
        self.transformer = build_transformer(config["transformer"])
        self.video_vae = build_video_vae(config["vae"])
        self.audio_vae = build_audio_vae(config["audio_vae"])
        self.vocoder = build_vocoder(config["vocoder"])

    def prompt_embeds(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Turns token ids [B, n], padded on the right with 0, into the video and audio prompt embeddings."""
        n = ids.shape[1]
        causal = torch.ones(1, 1, n, n, dtype=torch.bool, device=ids.device).tril()
        masks = {"full_attention": causal, "sliding_attention": causal}
        states = self.gemma(ids, attention_mask=masks, output_hidden_states=True).hidden_states
        padding = (0, PROMPT_ROWS - n)
        stacked = nn.functional.pad(torch.stack(states, -1), (0, 0, 0, 0, *padding))
        video, audio, _ = self.connectors(stacked, nn.functional.pad((ids != 0).int(), padding))
        return video, audio

    def positions(self, cells: tuple[int, int, int], audio_frames: int, fps: float) -> tuple[Tensor, Tensor]:
        """Returns the spans of the video and audio tokens for a batch of one."""
        device = self.transformer.device
        return (
            self.transformer.rope.prepare_video_coords(1, *cells, device, fps=fps),
            self.transformer.audio_rope.prepare_audio_coords(1, audio_frames, device),
        )

    def velocities(
        self,
        latents: tuple[Tensor, Tensor],
        prompt_embeds: tuple[Tensor, Tensor],
        positions: tuple[Tensor, Tensor],
        sigmas: tuple[Tensor, Tensor],
        mask: Tensor,
        audio_mask: Tensor | float = 1,
        **perturbation: Any,
    ) -> tuple[Tensor, Tensor]:
        """Runs the transformer. Pairs are (video, audio); sigmas are [B, 1] and the denoise masks are [B, N].

        diffusers gives the cross-stream scale and shift the other stream's sigma. LTX-2.3 gives them each token's
        own timestep and keeps the other stream's sigma for the gates alone, so hooks replace those two inputs.
        """
        net = self.transformer
        batch = len(mask)
        video_timestep = 1000 * sigmas[0] * mask
        audio_timestep = 1000 * sigmas[1] * audio_mask
        with (
            net.av_cross_attn_video_scale_shift.register_forward_pre_hook(lambda *_: video_timestep.flatten()),
            net.av_cross_attn_audio_scale_shift.register_forward_pre_hook(lambda *_: audio_timestep.flatten()),
        ):
            return net(
                *latents,
                *prompt_embeds,
                timestep=video_timestep,
                audio_timestep=audio_timestep,
                sigma=1000 * sigmas[0],
                audio_sigma=1000 * sigmas[1],
                video_coords=positions[0].expand(batch, -1, -1, -1),
                audio_coords=positions[1].expand(batch, -1, -1, -1),
                use_cross_timestep=True,
                return_dict=False,
                **perturbation,
            )
