"""Writes the names and expected values of the tests of vae/h3video and vae/h3audio. Run from the repository's root."""

import json
from pathlib import Path

import seeded
import torch
from diffusers import AutoencoderKLMiniMaxH3, AutoencoderKLMiniMaxH3Audio
from diffusers.modular_pipelines.minimax_h3.encoders import encode_vae_condition
from safetensors.torch import save_file

VIDEO, AUDIO = Path("vae/h3video/testdata"), Path("vae/h3audio/testdata")
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Tensors = dict[str, torch.Tensor]


def values(name: str, scale: float, *shape: int) -> torch.Tensor:
    return seeded.tensor(name, [torch.Size(shape).numel()]).reshape(shape) * scale


def original_name(name: str) -> str:
    for theirs, original in {
        "down_blocks": "down",
        "resnets": "block",
        "downsamplers.0": "downsample",
        "conv_shortcut": "nin_shortcut",
        "proj_in": "x_embedder",
        "to_out.0": "to_out",
        "ff.net.0.proj": "ff.w1",
        "ff.net.2": "ff.w2",
        ".to_q.": ".to_qkv.",
        ".to_k.": ".to_qkv.",
        ".to_v.": ".to_qkv.",
    }.items():
        name = name.replace(theirs, original)
    return name


def fill_from_original(vae: AutoencoderKLMiniMaxH3, meta: bool = False) -> Tensors:
    """Seeds the original layout, and converts it as diffusers' convert_minimax_h3_to_diffusers.py describes."""
    original = {"decoder.mask_token": torch.zeros_like(vae.decoder.register_tokens[:, :1])}
    for name, weight in vae.state_dict().items():
        source = original_name(name)
        shape = [3 * len(weight), *weight.shape[1:]] if "to_qkv" in source else weight.shape
        t = original[source] = weight.new_empty(shape) if meta else seeded.tensor(source, shape)
        if "to_qkv" in source:
            which = "qkv".index(name.split(".")[-2][-1])
            t = t.unflatten(0, (vae.config.decoder_num_attention_heads, 3, -1))[:, which].flatten(0, 1)
        elif "ff.w1" in source:
            t = t.roll(len(t) // 2, 0)
        weight.copy_(t)
    return original


def video() -> None:
    with torch.device("meta"):
        real = AutoencoderKLMiniMaxH3()
    seeded.write_manifest(VIDEO, "video_vae", fill_from_original(real, meta=True))
    starts = {n: [start // 16 for start in real._split_tiles(16 * n, 256, 64)[0]] for n in range(1, 131)}

    vae = AutoencoderKLMiniMaxH3(
        latent_channels=3,
        block_out_channels=(4, 8, 8),
        layers_per_block=1,
        spatial_downsample_factors=(2, 2, 1),
        temporal_downsample_factors=(2, 2, 1),
        norm_num_groups=2,
        decoder_num_layers=2,
        decoder_num_attention_heads=2,
        decoder_attention_head_dim=16,
        decoder_ffn_mult=2,
        latents_mean=(0.3, -0.2, 0.1),
        latents_std=(1.5, 0.7, 2.0),
    )
    vae.enable_tiling(16, 16, 4, 4)
    mean, std = torch.tensor(vae.config.latents_mean), torch.tensor(vae.config.latents_std)
    pixel_mean, pixel_std = map(torch.tensor, IMAGENET)
    first, last = (lambda t: t.movedim(-1, 0)[None]), (lambda t: t[0].movedim(0, -1).contiguous())
    expected = {"noise": last(torch.randn(1, 3, 1, 5, 9, generator=torch.Generator().manual_seed(42)))}
    for layout in "diffusers", "original":
        seeded.write_manifest(VIDEO, layout, seeded.fill(vae) if layout == "diffusers" else fill_from_original(vae))
        decoded = last(vae.decode(first(values("latent", 4, 12, 5, 9, 3) * std + mean)).sample)
        expected[f"{layout}.decoded"] = (decoded * pixel_std + pixel_mean).clamp(0, 1).flatten()[::29].contiguous()
        pixels = values("video", 2, 22, 20, 36, 3) + 0.5
        mode = vae.encode(first((pixels - pixel_mean) / pixel_std)).latent_dist.mode()
        expected[f"{layout}.encoded"] = (last(mode) - mean) / std
        expected[f"{layout}.sampled"] = last(encode_vae_condition(vae, first(pixels[:1] * 255), *IMAGENET))
    config = json.dumps({key: value for key, value in vae.config.items() if not key.startswith("_")})
    save_file(expected, VIDEO / "expected.safetensors", {"config": config, "starts": json.dumps(starts)})


def audio() -> None:
    seeded.write_manifest(AUDIO, "audio_vae", AutoencoderKLMiniMaxH3Audio().state_dict())
    mean, std = [0.3, -0.2, 0.1, 0.0], [1.5, 0.7, 2.0, 1.1]
    config = {
        "encoder_dim": 4,
        "encoder_rates": (2, 5),
        "latent_dim": 20,
        "latent_channels": 4,
        "num_attention_heads": 2,
        "decoder_dim": 16,
        "decoder_rates": (5, 2),
        "decoder_kernel_sizes": (9, 4),
        "resblock_kernel_sizes": (3, 7),
        "resblock_dilation_sizes": ((1, 3), (1, 5)),
        "latents_mean": mean,
        "latents_std": std,
    }
    vae = AutoencoderKLMiniMaxH3Audio(**config)
    expected = {}
    for layout, last_layer in {"normed": "decoder.conv_post.weight_g", "folded": "decoder.conv_post.weight"}.items():
        for module in vae.modules():
            if layout == "folded" and hasattr(module, "weight_g"):
                torch.nn.utils.remove_weight_norm(module)
        seeded.write_manifest(AUDIO, layout, seeded.fill(vae))
        expected[last_layer] = vae.get_parameter(last_layer).mul_(0.01).clone()
        decoded = vae.decode((values("latent", 4, 2, 9, 4) * torch.tensor(std) + torch.tensor(mean)).mT).sample
        assert decoded.abs().max() < 1
        expected[f"{layout}.decoded"] = decoded[:, 0].T.contiguous()
        mode = vae.encode(values("audio", 4, 133, 2).T[:, None]).latent_dist.mode()
        expected[f"{layout}.encoded"] = ((mode.mT - torch.tensor(mean)) / torch.tensor(std)).contiguous()
    save_file(expected, AUDIO / "expected.safetensors", {"config": json.dumps(config)})


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    video()
    audio()
