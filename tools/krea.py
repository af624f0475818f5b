"""Writes the manifests of Krea 2, and its miniature with what diffusers makes with it.

Run it from the repository's root. It also has the family's parts of compare_blocks.py and time_peers.py.
"""

import json
from pathlib import Path
from typing import Any

import diffusers
import qwen_image
import seeded
import torch
import transformers
from cases import Cases, save_image, tensor_file
from comparison import Blocks, Options, Tensors, random_network
from diffusers import Krea2Transformer2DModel
from diffusers.loaders.single_file_utils import convert_krea2_transformer_checkpoint_to_diffusers
from peer_networks import Networks, Pass
from safetensors.torch import save_file
from sd_layouts import replaced
from vocabularies import qwen_tokenizer

FOLDER = Path("models/krea/testdata")
PROMPT, NEGATIVE = "\nA fox in the snow, 一只狐狸", "blurry"
WIDTH, HEIGHT = 64, 48
TEXT_WIDTH = 32  # of the small text encoder


def original(network: Any) -> Tensors:
    """The weights as Krea's and ComfyUI's files have them, checked by having diffusers convert them back."""
    outer = {"^img_in": "first", "^time_embed.linear_1": "tmlp.0", "^time_embed.linear_2": "tmlp.2"}
    outer |= {"^time_mod_proj": "tproj.1", "^txt_in.norm.weight": "txtmlp.0.scale", "^txt_in.linear_1": "txtmlp.1"}
    outer |= {"^txt_in.linear_2": "txtmlp.3", "^text_fusion": "txtfusion", "^transformer_blocks": "blocks"}
    outer |= {"^final_layer.scale_shift_table": "last.modulation.lin", "^final_layer": "last"}
    inner = {"to_([qkv])": r"w\1", "to_out.0": "wo", "to_gate": "gate", r"\.ff\.": ".mlp.", "norm1": "prenorm"}
    inner |= {"norm2": "postnorm", "norm_([qk])": r"qknorm.\1norm", "norm.weight": "norm.scale"}
    own = network.state_dict()
    tensors = {replaced(name, outer | inner | {"scale_shift_table": "mod.lin"}): t for name, t in own.items()}
    tensors |= {name: t.flatten() for name, t in tensors.items() if name.endswith("mod.lin")}
    back = convert_krea2_transformer_checkpoint_to_diffusers(dict(tensors))
    assert back.keys() == own.keys() and all(t.is_meta or torch.equal(t, own[name]) for name, t in back.items())
    return tensors


def text_encoder(text: Options, vision: Options) -> Any:
    vision |= {"out_hidden_size": text["hidden_size"]}
    return transformers.Qwen3VLModel(transformers.Qwen3VLConfig(text_config=text, vision_config=vision))


def real_manifests() -> None:
    with torch.device("meta"):
        tower = {"depth": 24, "hidden_size": 1024, "intermediate_size": 4096, "deepstack_visual_indexes": [5, 11, 17]}
        encoder = text_encoder(qwen_image.sizes(2560, 9728, 36, 32, 8), tower).state_dict()
        transformer = original(Krea2Transformer2DModel())
    for name, tensors in [
        ("krea2_turbo_bf16", {k: t if k.endswith("scale") else t.bfloat16() for k, t in transformer.items()}),
        ("qwen3vl_4b_bf16", {f"model.{k}": t.bfloat16() for k, t in encoder.items()}),
    ]:
        seeded.write_manifest(Path("assets"), f"{name}.safetensors", tensors)


def small_transformer(**sizes: Any) -> Any:
    """It takes the small text encoder's states."""
    text: Options = {"text_hidden_dim": TEXT_WIDTH, "text_num_attention_heads": 4, "text_num_key_value_heads": 2}
    return Krea2Transformer2DModel(num_text_layers=2, text_intermediate_size=48, **text, **sizes)


def center_norms(transformer: Any) -> None:
    """Seeded gains are near 1, and this network adds 1 to what it stores."""
    for name, weight in transformer.state_dict().items():
        if "norm" in name:
            weight -= 1


def small_pipeline(transformer: Any, **settings: Any) -> Any:
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2]}
    text = qwen_image.sizes(TEXT_WIDTH, 48, 6, 2, 1) | {"vocab_size": 151680, "head_dim": 16, "rope_parameters": rope}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 8, "num_heads": 2, "deepstack_visual_indexes": [0]}
    return diffusers.Krea2Pipeline(
        diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True, max_image_seq_len=6400),
        diffusers.AutoencoderKLQwenImage(base_dim=8, num_res_blocks=1),
        text_encoder(text, vision | {"num_position_embeddings": 4}),
        qwen_tokenizer(),
        transformer,
        text_encoder_select_layers=(2, 5),
        **settings,
    )


def miniature() -> None:
    sizes: Options = {"num_layers": 2, "attention_head_dim": 16, "num_attention_heads": 4, "num_key_value_heads": 2}
    built = small_pipeline(small_transformer(intermediate_size=96, axes_dims_rope=(4, 6, 6), **sizes))
    pipe = seeded.reloaded(built, FOLDER, "miniature", tokenizer=built.tokenizer)
    weights = original(pipe.transformer)
    names = convert_krea2_transformer_checkpoint_to_diffusers({k: torch.full((6,), i) for i, k in enumerate(weights)})
    layouts = {list(weights)[int(t.max())]: name for name, t in names.items()}

    run = Cases("krea", pipe, prompt=PROMPT, negative_prompt=NEGATIVE, width=WIDTH, height=HEIGHT, steps=4, seed=7)
    guided = save_image(FOLDER / "raw.png", run(cfg_scale=5.5), run(cfg_scale=4.5), run(cfg_scale=5.5, prompt="a dog"))
    stages = {name: guided[name] for name in ("sigmas", "latent.video")}
    save_file(stages, FOLDER / "raw.safetensors", {"names": json.dumps(layouts)})
    save_image(FOLDER / "img2img.png", run(init_img=qwen_image.pattern(WIDTH, HEIGHT), strength=0.5), run())

    # Turbo, with a prompt that is too long, and a LoRA of every matrix.
    factors = {f"diffusion_model.{key}": t for key, t in seeded.lora(seeded.matrices(weights), rank=2).items()}
    job = {"prompt": PROMPT + " and a cat" * 170, "lora": f"{tensor_file('krea-lora', factors)}:0.25"}
    pipe.register_to_config(is_distilled=True)
    turbo = run.variant("turbo", pipe)
    save_image(FOLDER / "turbo-lora.png", turbo(**job), turbo(prompt=job["prompt"]), guided, run(**job))

    # Gains of 2 make mistakes show, and rounding too: with BF16 matmuls diffusers itself gets 35 dB, and with 1, 54.
    pipe.register_to_config(is_distilled=False)
    center_norms(pipe.transformer)
    save_image(FOLDER / "centered.png", run.variant("centered", pipe)(cfg_scale=5.5), guided)


def widths(tiny: bool) -> Options:
    return {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 256} if tiny else {}


def blocks(folder: Path, tiny: bool) -> Blocks:
    transformer = random_network(lambda: small_transformer(num_layers=2, **widths(tiny)))
    center_norms(transformer)
    for name, weight in transformer.state_dict().items():
        if name.endswith("scale_shift_table"):
            weight.normal_(0, 0.1)
    pipe = small_pipeline(transformer, is_distilled=True)
    seeded.fill(pipe.vae)
    seeded.fill(pipe.text_encoder)
    pipe.save_pretrained(folder)
    return Blocks("--width=1024 --height=1024", single_file=original)


class Fused(torch.nn.Module):
    """Takes the place of the layers that reel runs once, with the text encoder."""

    def forward(self, embeddings: torch.Tensor, attention_mask: None = None) -> torch.Tensor:
        return embeddings[:, :, 0] if embeddings.ndim == 4 else embeddings


def peer(networks: Networks) -> Pass:
    """`reel bench` has a prompt of 6 tokens. Without diffusers' padding to 512 and its mask, PyTorch is faster."""
    side = 4 if networks.tiny else 64
    network = networks.random(lambda: small_transformer(num_layers=1, **widths(networks.tiny)))
    network.transformer_blocks = networks.repeated(network.transformer_blocks, 28)
    network.text_fusion = network.txt_in = Fused()
    latent, prompt = networks.noise((side * side, 64), (6, 1, network.hidden_size))
    timestep = torch.full((1,), 0.5, device=networks.device)
    positions = diffusers.Krea2Pipeline.prepare_position_ids(6, side, side, networks.device)
    return Pass(lambda: network(latent, prompt, timestep, positions), network.transformer_blocks[:1])


if __name__ == "__main__":
    with torch.no_grad():
        real_manifests()
        miniature()
