"""Writes miniatures of Wan as diffusers saves them, with their expected values, and the real models' manifests.

Run it from the repository's root. It also has the family's parts of compare_blocks.py and time_peers.py.
"""

import json
import re
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import seeded
import torch
import transformers
from cases import Cases, tensor_file, video_file
from comparison import Blocks, Tensors, random_network
from diffusers.loaders.single_file_utils import convert_wan_transformer_to_diffusers, convert_wan_vae_to_diffusers
from diffusers.pipelines.wan.pipeline_wan_i2v import prompt_clean
from peer_networks import Networks, Pass
from PIL import Image
from safetensors.torch import save_file

Config = dict[str, Any]

FOLDER = Path("models/wan/testdata")
PROMPT, NEGATIVE, SEED = "the red fox runs through snow", "rain", 7
VAE_22: Config = {"z_dim": 48, "is_residual": True, "patch_size": 2, "in_channels": 12, "out_channels": 12}
VAE_22 |= {"scale_factor_spatial": 16}


def tokenizer() -> Any:
    pieces = [*"▁abcdefghijklmnopqrstuvwxyz", "▁the", "▁r", "ed", "ou", "ough", "now", "▁s", "ain", "▁th"]
    vocabulary = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *((p, -3 - i / 16) for i, p in enumerate(pieces))]
    return transformers.T5Tokenizer(vocabulary, extra_ids=0)


def miniature(kind: str) -> Any:
    """Its heads have the real size, which single files do not record."""
    channels = 48 if kind == "5b" else 16
    sizes: Config = {"num_attention_heads": 2, "text_dim": 16, "ffn_dim": 24, "num_layers": 2 if kind == "5b" else 1}
    sizes |= {"in_channels": 36 if kind == "i2v" else channels, "out_channels": channels}
    text = transformers.UMT5Config(vocab_size=48, d_model=16, d_kv=8, d_ff=24, num_layers=2, num_heads=3)
    vae: Config = {"base_dim": 4, "num_res_blocks": 1}
    if kind == "5b":
        vae |= VAE_22 | {"decoder_base_dim": 8}
        vae |= {"latents_mean": [i / 64 - 0.25 for i in range(48)], "latents_std": [0.5 + i / 64 for i in range(48)]}
    parts: Config = {"tokenizer": tokenizer(), "text_encoder": transformers.UMT5EncoderModel(text)}
    parts |= {"vae": diffusers.AutoencoderKLWan(**vae), "transformer": diffusers.WanTransformer3DModel(**sizes)}
    flow = {"use_flow_sigmas": True, "prediction_type": "flow_prediction"}
    parts["scheduler"] = diffusers.UniPCMultistepScheduler(flow_shift=5.0 if kind == "5b" else 3.0, **flow)
    if kind != "5b":
        parts |= {"transformer_2": diffusers.WanTransformer3DModel(**sizes), "boundary_ratio": 0.8}
    pipeline = diffusers.WanImageToVideoPipeline if kind == "i2v" else diffusers.WanPipeline
    return pipeline(**parts, expand_timesteps=kind == "5b")


def saved_and_loaded(kind: str) -> Any:
    return seeded.reloaded(miniature(kind), FOLDER, kind)


WIDTHS: dict[str, Config] = {
    "t2v": {"num_attention_heads": 40, "ffn_dim": 13824},
    "5b": {"num_attention_heads": 24, "ffn_dim": 14336, "in_channels": 48, "out_channels": 48},
}
NARROW: Config = {"num_attention_heads": 2, "ffn_dim": 512}


def write_blocks(folder: Path, kind: str, transformer: Config, vae: Config) -> None:
    """The miniature, with one transformer of two blocks, and these changes to the configs."""
    parts = miniature(kind).components | {"transformer_2": None}
    seeded.fill(parts["text_encoder"])
    config = {"text_dim": 16, "num_layers": 2} | WIDTHS[kind] | transformer
    parts["transformer"] = random_network(lambda: diffusers.WanTransformer3DModel(**config))
    parts["vae"] = random_network(lambda: diffusers.AutoencoderKLWan.from_config(parts["vae"].config, **vae))
    parts["vae"].decoder.conv_out.weight *= 0.5  # so that few pixels are clipped
    diffusers.WanPipeline(**parts, expand_timesteps=kind == "5b").save_pretrained(folder)


def blocks_14b(folder: Path, tiny: bool) -> Blocks:
    write_blocks(folder, "t2v", NARROW if tiny else {}, {"base_dim": 16})
    return Blocks("--width 832 --height 480 --frames 81", ("fp8",))


def blocks_5b(folder: Path, tiny: bool) -> Blocks:
    write_blocks(folder, "5b", NARROW if tiny else {}, {"base_dim": 16, "decoder_base_dim": 16})
    return Blocks("--width 1280 --height 704 --frames 121", ("int8",))


def blocks_vae(folder: Path, tiny: bool) -> Blocks:
    """The whole 2.1 VAE, after a narrow transformer."""
    write_blocks(folder, "t2v", NARROW, {"base_dim": 16 if tiny else 96, "num_res_blocks": 2})
    return Blocks("--width 832 --height 480 --frames 17", ())


def peer(networks: Networks) -> Pass:
    """An expert at 832x480 with 81 frames."""
    sizes, grid = (NARROW, (2, 4, 4)) if networks.tiny else (WIDTHS["t2v"], (21, 60, 104))
    network = networks.random(lambda: diffusers.WanTransformer3DModel(num_layers=1, **sizes))
    network.rope = type(network.rope)(128, (1, 2, 2), 1024).to(networks.device)  # its tables are no weights
    network.blocks = networks.repeated(network.blocks, 40)
    latent, prompt = networks.noise((16, *grid), (512, 4096))
    timestep = torch.full((1,), 500.0, device=networks.device)
    return Pass(lambda: network(latent, timestep, prompt), network.blocks[:1])


def peer_vae(networks: Networks) -> Pass:
    network = networks.random(lambda: diffusers.AutoencoderKLWan(base_dim=8 if networks.tiny else 96))
    (latent,) = networks.noise((16, *((2, 4, 4) if networks.tiny else (21, 60, 104))))
    return Pass(lambda: network.decode(latent))


def pattern(number: int, width: int, height: int) -> Image.Image:
    """The top left of the images that pipeline's tests make."""
    y, x, channel = np.mgrid[:height, :width, :3]
    return Image.fromarray((3 * x + 5 * y + 40 * number + 70 * channel).astype(np.uint8))


def lora(expert: str) -> Path:
    """Changes a query, whose rows are rotated, and the feed-forward."""
    layers = {"diffusion_model.blocks.0.self_attn.q": (256, 256), "diffusion_model.blocks.0.ffn.2": (256, 24)}
    return tensor_file(f"wan_{expert}_noise", seeded.lora(layers, seeded.KOHYA, rank=2, seed=expert))


def original_transformer_names(blocks: int) -> list[str]:
    """As the header of ComfyUI's wan2.2_t2v_low_noise_14B_fp8_scaled lists them."""
    layers = ["patch_embedding", "head.head", "time_projection.1"]
    layers += [f"{kind}_embedding.{i}" for kind in ("text", "time") for i in (0, 2)]
    names = ["head.modulation"]
    for block in (f"blocks.{i}" for i in range(blocks)):
        layers += [f"{block}.{layer}" for layer in ("norm3", "ffn.0", "ffn.2")]
        names.append(f"{block}.modulation")
        for attention in f"{block}.self_attn", f"{block}.cross_attn":
            layers += [f"{attention}.{layer}" for layer in "qkvo"]
            names += [f"{attention}.norm_q.weight", f"{attention}.norm_k.weight"]
    return names + [f"{layer}.{kind}" for layer in layers for kind in ("weight", "bias")]


def original_vae_name(name: str, is_22: bool) -> str:
    """For the real depths: two residual blocks in a level of the encoder, and three in one of the decoder."""
    side = "down" if name.startswith("encoder") else "up"
    name = re.sub(r"(down|up)samplers?(\.0)?", "resnets.2" if side == "down" else "resnets.3", name)
    if found := re.search(r"_blocks\.(\d)\.resnets\.(\d)", name):
        level, layer = map(int, found.groups())
        name = name.replace(
            found[0], f"_blocks.{level}.{side}samples.{layer}" if is_22 else f"_blocks.{4 * level + layer}"
        )
    pairs = {"norm1": "residual.0", "conv1": "residual.2", "norm2": "residual.3", "conv2": "residual.6"}
    pairs |= {"conv_shortcut": "shortcut", "_blocks": "samples", "conv_in": "conv1", "norm_out": "head.0"}
    pairs |= {"conv_out": "head.2", "post_quant_conv": "conv2", "quant_conv": "conv1"}
    pairs |= {f"mid_block.{old}": f"middle.{i}" for i, old in enumerate(("resnets.0", "attentions.0", "resnets.1"))}
    for old, new in pairs.items():
        name = name.replace(old, new)
    return name


def write_manifest(name: str, tensors: Tensors, matrices: str = "F16") -> None:
    listing = {key: (matrices if t.ndim == 2 and "rel" not in key else "F16", t.shape) for key, t in tensors.items()}
    seeded.write_listing(Path("assets"), name, listing)


def real_manifests() -> None:
    """The shapes are those of diffusers' networks with the published configs, and its converters check the names."""
    with torch.device("meta"):
        transformer = diffusers.WanTransformer3DModel().state_dict()
        small = diffusers.WanTransformer3DModel(num_layers=30, **WIDTHS["5b"]).state_dict()
        sizes: Config = {"d_model": 4096, "d_kv": 64, "d_ff": 10240, "num_layers": 24, "num_heads": 64}
        text = transformers.UMT5EncoderModel(transformers.UMT5Config(vocab_size=256384, **sizes)).state_dict()
        vae_21 = diffusers.AutoencoderKLWan().state_dict()
        vae_22 = diffusers.AutoencoderKLWan(base_dim=160, decoder_base_dim=256, **VAE_22).state_dict()
    names = convert_wan_transformer_to_diffusers({name: name for name in original_transformer_names(40)})
    assert names.keys() == transformer.keys()
    write_manifest("wan2.1_t2v_14B-Q4_K.gguf", {names[key]: t for key, t in transformer.items()}, "Q4_K")
    write_manifest("wan2.2_ti2v_5B_fp16.safetensors", {names[key]: t for key, t in small.items()})
    first = {old: [new] for new, old in names.items() if not re.match(r"blocks\.[1-9]", old)}
    seeded.write_json(FOLDER / "layouts.json", {"transformer.": first, "transformer_2.": first})

    del text["encoder.embed_tokens.weight"]
    write_manifest("umt5_xxl_fp16.safetensors", text)
    converted = convert_wan_vae_to_diffusers({original_vae_name(key, False): key for key in vae_21})
    assert converted == {key: key for key in vae_21}
    write_manifest("wan_2.1_vae.safetensors", {original_vae_name(key, False): t for key, t in vae_21.items()})
    write_manifest("wan2.2_vae.safetensors", {original_vae_name(key, True): t for key, t in vae_22.items()})


def original_vaes() -> None:
    """Miniatures with the real depths, under the original names, and what they make of a video and back."""
    folder, values = Path("vae/wanvideo/testdata"), {}
    for version, config in ("2.1", {}), ("2.2", VAE_22 | {"decoder_base_dim": 8}):
        vae = diffusers.AutoencoderKLWan(base_dim=4, **config)
        names = {key: original_vae_name(key, version == "2.2") for key in vae.state_dict()}
        tensors = {names[key]: seeded.tensor(names[key], old.shape) for key, old in vae.state_dict().items()}
        vae.load_state_dict({key: tensors[name] for key, name in names.items()})
        seeded.write_manifest(folder, version, tensors)
        latent = vae.encode(20 * seeded.tensor("pixels", (13, 16, 32, 3)).permute(3, 0, 1, 2)[None]).latent_dist.mean
        frames = vae.decode(latent).sample[0].permute(1, 2, 3, 0) / 2 + 0.5
        values[version] = frames.flatten()[::101].clone()
    save_file(values, folder / "expected.safetensors")


def cleaned_prompts() -> None:
    prompts = [
        "色调艳丽\uff0c过曝\uff01 \uff21\uff22\u3000c",
        " a\n\n b\tc\u00a0d ",
        "\u201cit\u2019s\u201d \ufb01ne &amp;amp; e\u0301",
    ]
    prompts += ["\ufeffa\x00b\x1fc \uff76\uff9e x\u00b2 \u2026", ""]
    (FOLDER / "prompts.json").write_text(json.dumps({p: prompt_clean(p) for p in prompts}) + "\n")


def miniatures() -> None:
    usual = {"prompt": PROMPT, "negative_prompt": NEGATIVE, "seed": SEED, "height": 32, "frames": 9, "steps": 3}
    pipe = saved_and_loaded("t2v")
    run = Cases("wan-t2v", pipe, width=48, **usual)
    results = {"t2v": run(steps=5, cfg_scale=3, high_noise_cfg_scale=4)}
    results["distilled"] = run(preset="distilled", steps=4, cfg_scale=1, lora=[lora("high"), lora("low")])
    alone = diffusers.WanPipeline(**pipe.components | {"transformer_2": None})  # as Wan 2.1 is
    results["2.1"] = run.variant("alone", alone)(cfg_scale=6)

    run = Cases("wan-i2v", saved_and_loaded("i2v"), width=48, cfg_scale=3.5, **usual)
    first, last = pattern(0, 48, 32), pattern(1, 48, 32)
    results |= {"i2v": run(init_img=first), "last": run(init_img=first, end_img=last), "last-alone": run(end_img=last)}
    before = video_file("wan-before", [pattern(i, 48, 32) for i in range(6)], fps=16)
    results["continued"] = run(end_img=last, **{"continue": before})

    run = Cases("wan-5b", saved_and_loaded("5b"), width=64, cfg_scale=5, **usual)
    results |= {"5b": run(), "5b-image": run(init_img=pattern(0, 64, 32))}
    video = video_file("wan-source", [pattern(i, 64, 32) for i in range(9)])
    results["5b-video"] = run(init_video=video, strength=0.5, steps=4)

    values: Tensors = {}
    for stage, stride in ("latent.video", 7), ("frames", 211):
        values |= {f"{name}/{stage}": stages[stage].flatten()[::stride].clone() for name, stages in results.items()}
    save_file(values, FOLDER / "expected.safetensors")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    with torch.no_grad():
        miniatures()
        original_vaes()
    cleaned_prompts()
    real_manifests()
