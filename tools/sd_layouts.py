"""Lists the tensors of the published Stable Diffusion models, from their configs. Run from the repository's root."""

import re
from pathlib import Path
from typing import Any

import seeded
import torch
from diffusers import AutoencoderKL, UNet2DConditionModel
from diffusers.loaders.single_file_utils import convert_ldm_unet_checkpoint
from image_vaes import in_original_layout, kl
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection

Tensors = dict[str, torch.Tensor]
TESTDATA = Path("models/sd/testdata")


def unet(widths: list[int], attends: list[int], **config: Any) -> UNet2DConditionModel:
    """attends has a 1 for each level with transformers."""
    return UNet2DConditionModel(
        block_out_channels=widths,
        sample_size=config.pop("sample_size", 64),
        down_block_types=["CrossAttn" * a + "DownBlock2D" for a in attends],
        up_block_types=["CrossAttn" * a + "UpBlock2D" for a in reversed(attends)],
        **config,
    )


def xl_settings(prompt: int, pooled: int, time_id_width: int) -> dict[str, Any]:
    return {
        "cross_attention_dim": prompt,
        "use_linear_projection": True,
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": time_id_width,
        "projection_class_embeddings_input_dim": pooled + 6 * time_id_width,
    }


def clip(width: int, layers: int, activation: str, pools: bool = False, heads: int = 0) -> Any:
    config = CLIPTextConfig(
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=heads or width // 64,
        hidden_act=activation,
        projection_dim=width,
    )
    return (CLIPTextModelWithProjection if pools else CLIPTextModel)(config)


def replaced(name: str, pairs: dict[str, str]) -> str:
    for old, new in pairs.items():
        name = re.sub(old, new, name)
    return name


def original_name(model: UNet2DConditionModel, name: str) -> str:
    if ".resnets." in name:
        inner = {"norm1": "in_layers.0", "conv1": "in_layers.2", "norm2": "out_layers.0", "conv2": "out_layers.3"}
        name = replaced(name, inner | {"time_emb_proj": "emb_layers.1", "conv_shortcut": "skip_connection"})
    if match := re.fullmatch(r"(down|up)_blocks\.(\d)\.(\w+)\.(\d)\.(.*)", name):
        way, level, kind, at, rest = match[1], int(match[2]), match[3], int(match[4]), match[5]
        if kind == "downsamplers":
            return f"input_blocks.{3 * level + 3}.0.{rest.replace('conv', 'op')}"
        if kind == "upsamplers":
            return f"output_blocks.{3 * level + 2}.{1 + hasattr(model.up_blocks[level], 'attentions')}.{rest}"
        block = f"input_blocks.{3 * level + at + 1}" if way == "down" else f"output_blocks.{3 * level + at}"
        return f"{block}.{int(kind == 'attentions')}.{rest}"
    outer = {"^conv_in": "input_blocks.0.0", "^conv_norm_out": "out.0", "^conv_out": "out.2"}
    outer |= {"time_embedding.linear": "time_embed", "add_embedding.linear": "label_emb.0"}
    outer |= {r"(time_embed|label_emb\.0)_1": r"\1.0", r"(time_embed|label_emb\.0)_2": r"\1.2"}
    middle = {"resnets.0": "0", "attentions.0": "1", "resnets.1": "2"}
    return replaced(name, outer | {f"mid_block.{old}": f"middle_block.{new}" for old, new in middle.items()})


def original_unet(model: UNet2DConditionModel) -> Tensors:
    """The weights under their original names, checked by having diffusers convert them back where it can."""
    own = model.state_dict()
    tensors = {"model.diffusion_model." + original_name(model, name): t for name, t in own.items()}
    if model.config.layers_per_block == 2:
        back = convert_ldm_unet_checkpoint(dict(tensors), model.config)
        assert back.keys() == own.keys() and all(t is own[name] for name, t in back.items())
    return tensors


def transformers_clip(model: Any, prefix: str) -> Tensors:
    """As transformers 4 saved it, which the published files are."""
    return {prefix + re.sub("^(?!text_)", "text_model.", name): t for name, t in model.state_dict().items()}


def open_clip(model: Any, prefix: str) -> Tensors:
    own, width = transformers_clip(model, ""), model.config.hidden_size
    tensors = {"text_projection": torch.empty(width, width), "logit_scale": torch.empty(())}
    names = {"text_model.(embeddings.)?": "", "encoder.layers": "transformer.resblocks", "final_layer_norm": "ln_final"}
    names |= {"layer_norm": "ln_", "fc1": "c_fc", "fc2": "c_proj", "self_attn": "attn", "q_proj.": "in_proj_"}
    names |= {"position_embedding.weight": "positional_embedding"}
    for name, t in own.items():
        if not re.search("[kv]_proj|text_projection", name):
            tensors[replaced(name, names)] = torch.cat([t] * 3) if "q_proj" in name else t
    return {prefix + name: t for name, t in tensors.items()}


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + name: t for name, t in tensors.items()}


def single_file(model: UNet2DConditionModel, vae: AutoencoderKL, *encoders: Any) -> Tensors:
    tensors = original_unet(model) | prefixed("first_stage_model.", in_original_layout(vae))
    if len(encoders) == 2:
        tensors |= transformers_clip(encoders[0], "conditioner.embedders.0.transformer.")
        return tensors | open_clip(encoders[1], "conditioner.embedders.1.model.")
    if encoders[0].config.hidden_act == "gelu":
        return tensors | open_clip(encoders[0], "cond_stage_model.model.")
    return tensors | transformers_clip(encoders[0], "cond_stage_model.transformer.")


def folder(model: UNet2DConditionModel, vae: AutoencoderKL, *encoders: Any) -> Tensors:
    tensors = prefixed("unet.", model.state_dict()) | prefixed("vae.", vae.state_dict())
    for encoder, prefix in zip(encoders, ["text_encoder.", "text_encoder_2."], strict=False):
        tensors |= transformers_clip(encoder, prefix)
    return tensors


def training_state() -> Tensors:
    names = ["betas", "alphas_cumprod", "alphas_cumprod_prev", "log_one_minus_alphas_cumprod"]
    names += [f"sqrt_{x}alphas_cumprod" for x in ["", "one_minus_", "recip_", "recipm1_"]]
    names += [f"posterior_{x}" for x in ["variance", "log_variance_clipped", "mean_coef1", "mean_coef2"]]
    return {name: torch.empty(1000) for name in names} | {"model_ema.decay": torch.empty(())}


def main() -> None:
    vae = kl((128, 256, 512, 512), layers_per_block=2)
    clip_l, clip_g = clip(768, 12, "quick_gelu"), clip(1280, 32, "gelu", pools=True)
    widths, xl = [320, 640, 1280, 1280], xl_settings(2048, 1280, 256)
    sd1 = unet(widths, [1, 1, 1, 0], cross_attention_dim=768)
    sd2 = unet(widths, [1, 1, 1, 0], cross_attention_dim=1024, use_linear_projection=True)
    sdxl = unet(widths[:3], [0, 1, 1], transformer_layers_per_block=[1, 2, 10], **xl)
    tiny = unet(widths[:3], [1, 1, 1], cross_attention_dim=768, layers_per_block=1, mid_block_type=None)
    depths = {"transformer_layers_per_block": [[1], [2, 2], [4, 4]]}
    depths |= {"reverse_transformer_layers_per_block": [[4, 4, 10], [2, 1, 1], [1]]}
    ssd = unet(widths[:3], [0, 1, 1], mid_block_type="UNetMidBlock2D", **depths, **xl)
    for where, name, tensors in [
        (Path("assets"), "v1-5-pruned-emaonly-fp16.safetensors", single_file(sd1, vae, clip_l) | training_state()),
        (Path("assets"), "sd_xl_base_1.0.safetensors", single_file(sdxl, vae, clip_l, clip_g)),
        (TESTDATA, "v2-1_768-ema-pruned.safetensors", single_file(sd2, vae, clip(1024, 24, "gelu")) | training_state()),
        (TESTDATA, "SSD-1B-A1111.safetensors", single_file(ssd, vae, clip_l, clip_g)),
        (TESTDATA, "tiny-sd.safetensors", single_file(tiny, vae, clip_l)),
        (TESTDATA, "stable-diffusion-v1-5", folder(sd1, vae, clip_l)),
        (TESTDATA, "stable-diffusion-2-1-base", folder(sd2, vae, clip(1024, 23, "gelu"))),
        (TESTDATA, "stable-diffusion-xl-base-1.0", folder(sdxl, vae, clip_l, clip_g)),
        (TESTDATA, "SSD-1B", folder(ssd, vae, clip_l, clip_g)),
        (TESTDATA, "tiny-sd", folder(tiny, vae, clip_l)),
    ]:
        seeded.write_manifest(where, name, {key: t.half() for key, t in tensors.items()})


if __name__ == "__main__":
    with torch.device("meta"):
        main()
