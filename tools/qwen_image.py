"""Writes the manifests of Qwen-Image and Qwen-Image 2.1, and their miniatures with what diffusers makes with them.

Run it from the repository's root. It also has both families' parts of compare_blocks.py and time_peers.py.
"""

import json
import math
from pathlib import Path
from typing import Any
from unittest import mock

import diffusers
import gguf
import numpy as np
import seeded
import torch
import transformers
import wan
from cases import Cases, tensor_file
from compared_images import QwenImageEdit, processor_of
from comparison import Blocks, Options, Tensors, random_network
from diffusers import FlowMatchEulerDiscreteScheduler
from diffusers.loaders.single_file_utils import convert_qwen_image21_transformer_checkpoint_to_diffusers
from diffusers.models.transformers.transformer_qwenimage21 import QwenImage21KVCache
from diffusers.pipelines.qwenimage import pipeline_qwenimage_edit_plus
from peer_networks import Networks, Pass
from PIL import Image
from safetensors.torch import save_file
from vocabularies import qwen_tokenizer

FOLDER = Path("models/qwenimage/testdata")
PROMPT, NEGATIVE = "\nPut the cat of <image2> on 一只狗", "blurry, low quality"
TURBO_SIGMAS = [1, 0.978453, 0.95418, 0.926626, 0.89508, 0.845148, 0.704534, 0.414568]
SHIFTING = {"use_dynamic_shifting": True, "max_image_seq_len": 8192, "max_shift": 0.9, "shift_terminal": 0.02}
# Those after <|im_end|>, in the order of their ids.
VISION_TOKENS = """<|object_ref_start|> <|object_ref_end|> <|box_start|> <|box_end|> <|quad_start|> <|quad_end|>
<|vision_start|> <|vision_end|> <|vision_pad|> <|image_pad|> <|video_pad|>"""
USUAL: Options = {"prompt": PROMPT, "negative_prompt": NEGATIVE, "cfg_scale": 4, "steps": 4, "seed": 7}


def text_encoder(is_21: bool, text: Options, vision: Options) -> Any:
    vision |= {"out_hidden_size": text["hidden_size"]}
    if is_21:
        config = transformers.Qwen3VLConfig(text_config=text, vision_config=vision)
        return transformers.Qwen3VLForConditionalGeneration(config)
    older = transformers.Qwen2_5_VLConfig(text_config=text | {"rms_norm_eps": 1e-6}, vision_config=vision)
    return transformers.Qwen2_5_VLForConditionalGeneration(older)


def sizes(width: int, hidden: int, layers: int, heads: int, groups: int) -> Options:
    names = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"
    return dict(zip(names, (width, hidden, layers, heads, groups), strict=True))


def small_pipeline(is_21: bool, transformer: Any) -> Any:
    """Qwen2.5-VL's tower has the real one's settings, and the VAEs the real ones' levels."""
    tokenizer = qwen_tokenizer()
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|im_start|>", "<|im_end|>", *VISION_TOKENS.split()]})
    assert tokenizer.convert_tokens_to_ids("<|image_pad|>") == 151655
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2] if is_21 else [2, 3, 3]}
    text = sizes(32, 48, 3, 2, 1) | {"vocab_size": 151680, "head_dim": 16, "rope_parameters": rope}
    parts = {"transformer": transformer, "processor": processor_of(is_21, tokenizer)}
    parts["scheduler"] = FlowMatchEulerDiscreteScheduler(**SHIFTING)
    if is_21:
        vision = {"depth": 2, "hidden_size": 32, "intermediate_size": 24, "num_heads": 2}
        vision |= {"num_position_embeddings": 25, "deepstack_visual_indexes": [0, 1]}  # type: ignore[dict-item]
        vae = diffusers.AutoencoderKLQwenImage21(base_dim=8, decoder_base_dim=8, num_res_blocks=1)
        return diffusers.QwenImage21Pipeline(vae=vae, text_encoder=text_encoder(True, text, vision), **parts)
    vision = {"depth": 8, "hidden_size": 128, "intermediate_size": 24}
    encoder = text_encoder(False, text, vision | {"fullatt_block_indexes": [7]})
    vae = diffusers.AutoencoderKLQwenImage(base_dim=8, num_res_blocks=1)
    return diffusers.QwenImageEditPlusPipeline(vae=vae, text_encoder=encoder, tokenizer=tokenizer, **parts)


def fused(transformer: Any) -> Tensors:
    """Qwen-Image 2.1's weights as ComfyUI has them, checked by having diffusers convert them back."""
    own = transformer.state_dict()
    tensors = dict(own)
    for name in (name for name in own if "gate_layer" in name):
        halves = [tensors.pop(name), tensors.pop(name.replace("gate_layer", "proj"))]
        tensors[name.replace("gate_layer", "gate_up")] = torch.cat(halves)
    back = convert_qwen_image21_transformer_checkpoint_to_diffusers(dict(tensors))
    assert back.keys() == own.keys()
    assert all(t.is_meta or torch.equal(t, own[name]) for name, t in back.items())
    return tensors


def real_manifests() -> None:
    def comfy_names(encoder: Any) -> Tensors:
        own = encoder.state_dict()
        return {k.replace("language_model.", "").replace("model.visual", "visual"): t for k, t in own.items()}

    with torch.device("meta"):
        tower = {"hidden_size": 1280, "intermediate_size": 3420}
        files = {
            "qwen_image_bf16": diffusers.QwenImageTransformer2DModel().state_dict(),
            "qwen_2.5_vl_7b": comfy_names(text_encoder(False, sizes(3584, 18944, 28, 28, 4), tower)),
            "qwen_image_2.1_bf16": fused(diffusers.QwenImage21Transformer2DModel()),
            "qwen3vl_8b_bf16": text_encoder(True, sizes(4096, 12288, 36, 32, 8), {}).state_dict(),
        }
        vae = diffusers.AutoencoderKLQwenImage21().state_dict()
    flat = ("resample.", "attentions.")  # the other kernels have a depth of 1 in time
    files["qwen_image_2.1_vae_bf16"] = {
        wan.original_vae_name(k, True): t[:, :, None] if k.endswith("weight") and not any(x in k for x in flat) else t
        for k, t in vae.items()
    }
    for name, tensors in files.items():
        seeded.write_manifest(Path("assets"), f"{name}.safetensors", {k: t.bfloat16() for k, t in tensors.items()})


def pattern(width: int, height: int, alpha: bool = False) -> Image.Image:
    """As the tests draw it."""
    y, x = np.mgrid[:height, :width]
    channels = [x * 255 // width, y * 255 // height, (x // 12 + y // 12) % 2 * 200]
    if alpha:
        channels.append(np.clip(6 * x - 60, 0, 255))
    return Image.fromarray(np.stack(channels, -1).astype(np.uint8))


class Expected(Tensors):
    """A part of each case's latent and pixels."""

    def add(self, name: str, stages: Tensors, *mistakes: Tensors) -> Tensors:
        """The tests must be able to tell the result from those of likely bugs."""
        latent, *others = (result["latent.video"].flatten()[::7] for result in (stages, *mistakes))
        errors = [float((other - latent).norm() / latent.norm()) for other in others]
        assert min(errors) > 0.01, (name, errors)
        self.update({f"{name}/latent": latent.clone(), f"{name}/frames": stages["frames"].flatten()[::23].half()})
        return stages


def miniature_21(expected: Expected) -> None:
    shape: Options = {"num_layers": 3, "attention_head_dim": 32, "num_attention_heads": 2, "context_in_dim": 32}
    built = small_pipeline(True, diffusers.QwenImage21Transformer2DModel(axes_dims_rope=(4, 14, 14), **shape))
    pipe = seeded.reloaded(built, FOLDER, "2.1", processor=built.processor)
    run, add = Cases("qwen-2.1", pipe, width=96, height=64, **USUAL), expected.add
    text = add("2.1/text", run(), run(prompt="a dog"), run(cfg_scale=1))
    add("2.1/img2img", run(init_img=pattern(96, 64, alpha=True), strength=0.5), text)

    references = [pattern(150, 70, alpha=True), pattern(50, 90)]
    orders = references, references[::-1], [references[0].convert("RGB"), references[1]]
    edited = add("2.1/edit", *(run(ref_image=images, ref_resolution=96) for images in orders), text)

    turbo = diffusers.QwenImage21Pipeline(
        **pipe.components | {"scheduler": FlowMatchEulerDiscreteScheduler()}, sample_sigmas=TURBO_SIGMAS
    )
    add("2.1/turbo", run.variant("turbo", turbo)(cfg_scale=1), run(cfg_scale=1, steps=8))

    # diffusers reads no LoRA of the fused layer, so this one is merged here.
    weights = fused(pipe.transformer)
    for layer, size in seeded.matrices(weights, "transformer_blocks").items():
        down, up = seeded.lora({layer: size}, seed="diffusion_model.").values()
        weights[f"{layer}.weight"] = weights[f"{layer}.weight"] + 0.5 * up @ down
    pipe.transformer.load_state_dict(convert_qwen_image21_transformer_checkpoint_to_diffusers(weights))
    add("2.1/lora", run.variant("merged", pipe)(ref_image=references, ref_resolution=96), edited)


def miniature_20b(expected: Expected) -> dict[str, str]:
    shape: Options = {"num_layers": 2, "attention_head_dim": 32, "num_attention_heads": 2, "joint_attention_dim": 32}
    network = diffusers.QwenImageTransformer2DModel(axes_dims_rope=(4, 14, 14), zero_cond_t=True, **shape)
    built = small_pipeline(False, network)
    newest = seeded.reloaded(built, FOLDER, "edit-2511", processor=built.processor, tokenizer=built.tokenizer)
    older = diffusers.QwenImageTransformer2DModel.from_config(network.config, zero_cond_t=False).eval()
    older.load_state_dict(newest.transformer.state_dict())
    for_edits = newest.components | {"transformer": older}

    pipe = diffusers.QwenImagePipeline(**{name: part for name, part in for_edits.items() if name != "processor"})
    run, add = Cases("qwen", pipe, width=80, height=48, **USUAL), expected.add
    text = add("base/text", run(), run(prompt="a dog"), run(cfg_scale=3))
    img2img = add("base/img2img", run(init_img=pattern(80, 48), strength=0.5), text)
    add("base/inpaint", run(init_img=pattern(80, 48), strength=0.5, mask="models/zimage/testdata/mask.png"), img2img)

    both: Options = {"ref_image": [pattern(150, 70), pattern(50, 90)], "ref_resolution": 96}
    one = both | {"ref_image": pattern(150, 70)}
    run_2511 = run.variant("edit-2511", newest)
    run_2509 = run.variant("edit-2509", diffusers.QwenImageEditPlusPipeline(**for_edits))
    with mock.patch.object(QwenImageEdit, "restore_positions"):
        without_positions = run_2511(**both)
    add("edit-2511/edit", run_2511(**both), add("edit-2509/edit", run_2509(**both), text), without_positions)
    add("edit/edit", run.variant("edit", diffusers.QwenImageEditPipeline(**for_edits))(**one), run_2509(**one))

    pipe.scheduler = FlowMatchEulerDiscreteScheduler(
        use_dynamic_shifting=True, base_shift=math.log(3), max_shift=math.log(3)
    )
    run, layers = run.variant("shift-3", pipe), seeded.matrices(older.state_dict(), "transformer_blocks")
    lora = seeded.lora(layers, seeded.KOHYA) | {f"{layer}.alpha": torch.tensor(2.0) for layer in layers}
    add("base/lightning", run(cfg_scale=1, lora=tensor_file("qwen-lora", lora)), run(cfg_scale=1))
    return gguf_names(newest.text_encoder)


def gguf_names(encoder: Any) -> dict[str, str]:
    """llama.cpp's name for each layer outside the blocks or in the first. Its converter splits the tower's QKV."""
    layers = {name.rsplit(".", 1)[0] for name in encoder.state_dict()}
    layers = {name.replace("language_model.", "").replace("model.visual", "visual") for name in layers}
    layers |= {f"visual.blocks.0.attn.{letter}" for letter in "qkv"}
    maps = [gguf.get_tensor_name_map(kind, 1) for kind in (gguf.MODEL_ARCH.QWEN2VL, gguf.MODEL_ARCH.MMPROJ)]
    names = {name: maps[name.startswith("visual")].get_name(name) for name in sorted(layers)}
    return {name: own for name, own in names.items() if own} | {f"visual.merger.mlp.{i}": f"mm.{i}" for i in (0, 2)}


def write_blocks(is_21: bool, transformer: Any, folder: Path) -> str:
    """Gives the arguments of an edit at 1024x1024."""
    torch.manual_seed(1)
    pipe = small_pipeline(is_21, transformer)
    seeded.fill(pipe.vae)
    seeded.fill(pipe.text_encoder)
    pipe.save_pretrained(folder)
    pattern(1024, 1024).save(folder.parent / "reference.png")
    return f"--width=1024 --height=1024 --ref-image={folder.parent}/reference.png"


def blocks_21(folder: Path, tiny: bool) -> Blocks:
    shape: Options = {"num_layers": 3, "num_attention_heads": 2 if tiny else 32, "context_in_dim": 32}
    transformer = random_network(lambda: diffusers.QwenImage21Transformer2DModel(**shape))
    return Blocks(write_blocks(True, transformer, folder), formats=("int8",))


def blocks_20b(folder: Path, tiny: bool) -> Blocks:
    shape: Options = {"num_layers": 3, "num_attention_heads": 2 if tiny else 24, "joint_attention_dim": 32}
    transformer = random_network(lambda: diffusers.QwenImageTransformer2DModel(zero_cond_t=True, **shape))
    return Blocks(write_blocks(False, transformer, folder))


def peer_20b(networks: Networks) -> Pass:
    """`reel bench` has a prompt of 6 tokens."""
    heads, side = (2, 4) if networks.tiny else (24, 64)
    network = networks.random(lambda: diffusers.QwenImageTransformer2DModel(num_layers=1, num_attention_heads=heads))
    network.pos_embed = type(network.pos_embed)(10000, [16, 56, 56], scale_rope=True)  # its tables were not made
    network.transformer_blocks = networks.repeated(network.transformer_blocks, 60)
    latent, prompt = networks.noise((side * side, 64), (6, 3584))
    inputs = {"timestep": torch.full((1,), 0.5, device=networks.device), "img_shapes": [[(1, side, side)]]}
    return Pass(lambda: network(latent, prompt, **inputs), network.transformer_blocks[:1])


def peer_21(networks: Networks) -> Pass:
    """A step after the first, with a prompt of 9 tokens in the cache.

    The model's own forward reads values on the host, which a CUDA graph cannot record. So its layers are called here.
    """
    heads, side = (2, 4) if networks.tiny else (32, 64)
    network = networks.random(lambda: diffusers.QwenImage21Transformer2DModel(num_layers=1, num_attention_heads=heads))
    blocks, cache = networks.repeated(network.transformer_blocks, 32), QwenImage21KVCache(1).get_layer(0)
    latent, keys, values, angles = networks.noise((side * side, 64), *[(9, heads, 128)] * 2, (side * side, 64))
    cache.store(keys, values)
    rope = torch.polar(torch.ones_like(angles[0]).float(), angles[0].float())
    timestep = torch.full((1,), 0.5, device=networks.device)

    def run() -> torch.Tensor:
        x = network.img_in(latent)
        time = network.time_text_embed(timestep, x)
        modulation = network.modulation(time)
        for block in blocks:
            x = block(x, modulation, rope, layer_cache=cache, kv_cache_mode="cached")
        return network.proj_out(network.norm_out(x, time))

    return Pass(run, blocks[:1])


def main() -> None:
    real_manifests()
    expected = Expected()
    miniature_21(expected)
    names = miniature_20b(expected)
    size_of = pipeline_qwenimage_edit_plus.calculate_dimensions
    scaled = [(w, h, *size_of(1024**2, w / h)) for w, h in ((1024, 1024), (1920, 1080), (333, 777), (4032, 3024))]
    texts = {"prompt": PROMPT, "negative_prompt": NEGATIVE, "gguf": json.dumps(names), "sizes": json.dumps(scaled)}
    save_file(expected, FOLDER / "expected.safetensors", texts)


if __name__ == "__main__":
    with torch.no_grad():
        main()
