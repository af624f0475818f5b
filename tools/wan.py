"""Writes miniatures of Wan as diffusers saves them, with their expected values, and the real models' manifests.

Run it from the repository's root. It also has the family's parts of compare.py, compare_blocks.py and time_peers.py.
"""

import gzip
import json
import re
from pathlib import Path
from typing import Any
from unittest import mock

import diffusers
import numpy as np
import seeded
import torch
import transformers
from comparison import Blocks, Family, as_tokens, random_network, watch
from diffusers.loaders.single_file_utils import convert_wan_transformer_to_diffusers, convert_wan_vae_to_diffusers
from diffusers.pipelines.wan.pipeline_wan_i2v import prompt_clean
from peer_networks import Networks, Pass
from PIL import Image
from safetensors.torch import save_file

Config = dict[str, Any]
Tensors = dict[str, torch.Tensor]

FOLDER = Path("models/wan/testdata")
PROMPT, NEGATIVE, SEED = "the red fox runs through snow", "rain", 7
VAE_22: Config = {"z_dim": 48, "is_residual": True, "patch_size": 2, "in_channels": 12, "out_channels": 12}
VAE_22 |= {"scale_factor_spatial": 16}


class Comparison(Family):
    """Both experts take the one guidance scale."""

    defaults = {"width": 512, "height": 320, "frames": 17, "cfg_scale": 4.0}

    def flags(self) -> Config:
        flags = {"preset": "base"} | self.guidance_flags()
        if (self.args.folder / "transformer_2").exists():
            flags["high-noise-cfg-scale"] = self.args.cfg_scale
        return flags

    def run(self, pipe: Any) -> None:
        guidance = {"guidance_scale": self.args.cfg_scale, "negative_prompt": self.args.negative_prompt}

        def see_prompt(_: Any, __: Any, inputs: Config) -> None:
            self.stages.setdefault("context.video", inputs["encoder_hidden_states"])

        pipe.transformer.register_forward_pre_hook(see_prompt, with_kwargs=True)
        with watch(pipe.scheduler) as samplings:
            self.stages["frames"] = pipe(**self.options(**guidance)).frames[0].transpose(0, 1)
        (video,) = samplings
        self.stages |= {"sigmas": video.sigmas, "x0.video": as_tokens(video.flow_x0()), "latent.video": video.last[0]}


class ImageComparison(Comparison):
    takes_image = needs_image = True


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


def run(pipe: Any, name: str, width: int = 48, **options: Any) -> Tensors:
    """Gives some of the values of a trace."""
    latents = []
    decode = pipe.vae.decode

    def see_latent(latent: torch.Tensor, **kwargs: Any) -> Any:
        mean, std = (torch.tensor(pipe.vae.config[f"latents_{s}"]).view(-1, 1, 1, 1) for s in ("mean", "std"))
        latents.append((latent[0] - mean) / std)
        return decode(latent, **kwargs)

    pipe.vae.decode = see_latent
    options |= {"width": width, "height": 32, "generator": torch.Generator().manual_seed(SEED)}
    options |= {} if "video" in options else {"num_frames": 9}
    frames = pipe(prompt=PROMPT, negative_prompt=NEGATIVE, output_type="pt", **options).frames[0]
    del pipe.vae.decode
    return {
        f"{name}/latent.video": latents[0].flatten()[::7].clone(),
        f"{name}/frames": frames.transpose(0, 1).flatten()[::211].clone(),
    }


def run_given(pipe: Any, name: str, frames: dict[int, int], **options: Any) -> Tensors:
    """Conditions I2V on the patterns with these numbers at these frames, which diffusers' pipeline cannot."""
    video, given = torch.zeros(1, 3, 9, 32, 48), torch.zeros(9)
    for frame, number in frames.items():
        video[0, :, frame], given[frame] = pipe.video_processor.preprocess(pattern(number, 48, 32))[0], 1
    mean, std = (torch.tensor(pipe.vae.config[f"latents_{s}"]).view(-1, 1, 1, 1) for s in ("mean", "std"))
    mask = torch.cat([given[:1].repeat(3), given]).view(3, 4).T[None, :, :, None, None].expand(1, 4, 3, 4, 6)
    condition = torch.cat([mask, (pipe.vae.encode(video).latent_dist.mean - mean) / std], dim=1)
    prepare = pipe.prepare_latents
    with mock.patch.object(pipe, "prepare_latents", lambda *args: (prepare(*args)[0], condition)):
        return run(pipe, name, **options)


def lora(name: str) -> Tensors:
    """Changes a query, whose rows are rotated, and the feed-forward."""
    shapes = {"self_attn.q": (256, 256), "ffn.2": (256, 24)}
    factors = {}
    for layer, (rows, columns) in shapes.items():
        for factor, shape in ("lora_down", (2, columns)), ("lora_up", (rows, 2)):
            key = f"diffusion_model.blocks.0.{layer}.{factor}.weight"
            factors[key] = seeded.tensor(name + key, shape)
    return factors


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
    lines = [
        f"{key}\t{matrices if t.ndim == 2 and 'rel' not in key else 'F16'}\t{','.join(map(str, t.shape))}\n"
        for key, t in sorted(tensors.items())
    ]
    Path(f"assets/manifests/{name}.tsv.gz").write_bytes(gzip.compress("".join(lines).encode(), mtime=0))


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
    layouts = {"transformer.": first, "transformer_2.": first}
    (FOLDER / "layouts.json").write_text(json.dumps(layouts, sort_keys=True, separators=(",", ":")) + "\n")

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
    guided: Config = {"num_inference_steps": 5, "guidance_scale": 4.0, "guidance_scale_2": 3.0}
    pipe = saved_and_loaded("t2v")
    values = run(pipe, "t2v", **guided)

    alone = diffusers.WanPipeline(**pipe.components | {"transformer_2": None})  # as Wan 2.1 is
    values |= run(alone, "2.1", num_inference_steps=3, guidance_scale=6.0)

    # The 4-step recipe, with the sigmas 1, 3/4, 1/2 and 1/4 shifted by 5.
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=5.0)
    scheduler.sigma_min = 0.25
    pipe.scheduler = scheduler
    pipe.register_to_config(boundary_ratio=0.875)
    pipe.load_lora_weights(lora("high"), adapter_name="high")
    pipe.load_lora_weights(lora("low"), adapter_name="low", load_into_transformer_2=True)
    values |= run(pipe, "distilled", num_inference_steps=4, guidance_scale=1.0)

    pipe = saved_and_loaded("i2v")
    guided = {"num_inference_steps": 3, "guidance_scale": 3.5, "image": pattern(0, 48, 32)}
    values |= run(pipe, "i2v", **guided) | run(pipe, "last", last_image=pattern(1, 48, 32), **guided)
    values |= run_given(pipe, "last-alone", {8: 1}, **guided)
    values |= run_given(pipe, "continued", {0: 1, 1: 2, 2: 3, 3: 4, 4: 5, 8: 1}, **guided)

    pipe = saved_and_loaded("5b")
    guided = {"width": 64, "num_inference_steps": 3, "guidance_scale": 5.0}
    values |= run(pipe, "5b", **guided)
    networks = {name: c for name, c in pipe.components.items() if name != "transformer_2"}
    animating = diffusers.WanImageToVideoPipeline(**networks, expand_timesteps=True)
    values |= run(animating, "5b-image", image=pattern(0, 64, 32), **guided)

    # The 5B's pipeline cannot start from a video, and this one needs no other change for it.
    editing = diffusers.WanVideoToVideoPipeline(**networks)
    editing.vae_scale_factor_spatial = 16
    video = [pattern(i, 64, 32) for i in range(9)]
    values |= run(editing, "5b-video", video=video, strength=0.5, **guided | {"num_inference_steps": 4})
    save_file(values, FOLDER / "expected.safetensors")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    with torch.no_grad():
        miniatures()
        original_vaes()
    cleaned_prompts()
    real_manifests()
