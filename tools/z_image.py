"""Writes Z-Image's manifests, and the miniature with its expected values. Run from the repository's root."""

import json
from pathlib import Path
from typing import Any

import gguf
import image_vaes
import seeded
import torch
from cases import Cases, save_image, source_and_mask, tensor_file
from comparison import Tensors
from diffusers import FlowMatchEulerDiscreteScheduler, ZImagePipeline, ZImageTransformer2DModel
from diffusers.loaders.single_file_utils import convert_z_image_transformer_checkpoint_to_diffusers
from safetensors.torch import save_file
from transformers import Qwen3Config, Qwen3Model
from vocabularies import qwen_tokenizer

FOLDER = Path("models/zimage/testdata")
PROMPT, NEGATIVE = "A lovely cat, 一只猫, isn't it?", "blurry " * 30
IN_BLOCKS = ("layers.", "noise_refiner.", "context_refiner.")
WIDTH, HEIGHT, STEPS, SEED = 80, 48, 4, 7


def qwen(width: int, layers: int, heads: int, groups: int, size: int, hidden: int) -> Qwen3Model:
    shape: dict[str, Any] = {"num_attention_heads": heads, "num_key_value_heads": groups, "head_dim": size}
    shape |= {"hidden_size": width, "num_hidden_layers": layers, "intermediate_size": hidden}
    return Qwen3Model(Qwen3Config(rope_parameters={"rope_type": "default", "rope_theta": 1e6}, **shape))


def original_sources(transformer: ZImageTransformer2DModel) -> dict[str, list[str]]:
    """The diffusers tensors whose rows make each original one, checked by having diffusers convert them back."""
    own = transformer.state_dict()
    sources: dict[str, list[str]] = {}
    for name in own:
        original = name.removeprefix("all_").replace(".2-1", "").replace("to_out.0", "out")
        for letter in "qkv":
            original = original.replace(f"to_{letter}", "qkv").replace(f"norm_{letter}", f"{letter}_norm")
        sources.setdefault(original, []).append(name)
    back = convert_z_image_transformer_checkpoint_to_diffusers(gathered(own, sources))
    assert back.keys() == own.keys()
    assert all(t.is_meta or torch.equal(t, own[name]) for name, t in back.items())
    return sources


def gguf_sources(encoder: Qwen3Model) -> dict[str, list[str]]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, len(encoder.layers))
    return {str(names.get_name(f"model.{name}", [".weight"])): [name] for name in encoder.state_dict()}


def gathered(tensors: Tensors, sources: dict[str, list[str]]) -> Tensors:
    return {name: torch.cat([tensors[part] for part in parts]) for name, parts in sources.items()}


def real_manifests() -> None:
    with torch.device("meta"):
        transformer, encoder = ZImageTransformer2DModel().bfloat16(), qwen(2560, 36, 32, 8, 128, 9728).bfloat16()
        vae = image_vaes.kl((128, 256, 512, 512), layers_per_block=2, **image_vaes.FLUX).bfloat16()
    original = gathered(transformer.state_dict(), original_sources(transformer))
    seeded.TYPES |= {torch.int8: "Q4_K", torch.uint8: "Q6_K"}  # PyTorch has no such types, so two others stand for them
    quantized = {k: t.char() if t.ndim == 2 and k.startswith(IN_BLOCKS) else t.squeeze() for k, t in original.items()}
    as_gguf = gathered(encoder.state_dict(), gguf_sources(encoder))
    as_gguf = {name: t.byte() if t.ndim == 2 else t.float() for name, t in as_gguf.items()}
    seeded.write_manifest(Path("assets"), "z_image_turbo-Q4_K.gguf", quantized)
    seeded.write_manifest(Path("assets"), "Qwen3-4B-Q6_K.gguf", as_gguf)
    seeded.write_manifest(FOLDER, "z_image_turbo_bf16.safetensors", original)
    seeded.write_manifest(FOLDER, "qwen_3_4b.safetensors", encoder.state_dict(prefix="model."))
    folder = transformer.state_dict(prefix="transformer.") | encoder.state_dict(prefix="text_encoder.model.")
    seeded.write_manifest(FOLDER, "Z-Image-Turbo", folder | vae.state_dict(prefix="vae."))


def miniature() -> ZImagePipeline:
    """It has the real model's settings in all that a single file cannot tell."""
    transformer = ZImageTransformer2DModel(
        dim=96, n_layers=2, n_heads=3, n_kv_heads=3, cap_feat_dim=32, axes_dims=[8, 12, 12]
    )
    encoder = qwen(32, 3, 4, 2, 16, 64)
    vae = image_vaes.kl((32, 32, 32, 64), layers_per_block=1, **image_vaes.FLUX)
    parts = {"transformer": transformer, "text_encoder": encoder, "vae": vae}
    tensors = {name: t for part, module in parts.items() for name, t in seeded.fill(module, f"{part}.").items()}
    seeded.write_manifest(FOLDER, "miniature", tensors)
    layouts = {"transformer.": original_sources(transformer), "text_encoder.": gguf_sources(encoder)}
    (FOLDER / "single_files.json").write_text(json.dumps(layouts, separators=(",", ":")) + "\n")
    pipe = ZImagePipeline(scheduler=FlowMatchEulerDiscreteScheduler(shift=3), tokenizer=qwen_tokenizer(), **parts)
    seeded.write_configs(FOLDER / "configs.json", pipe)
    return pipe


def one_step(pipe: ZImagePipeline) -> None:
    """Two prompts of different padded lengths, with an image that needs padding and one that does not."""
    prompts = pipe.encode_prompt([PROMPT, NEGATIVE], do_classifier_free_guidance=False)[0]
    expected = {"state": prompts[0].contiguous()}
    sigma = 0.7
    for rows, columns in (6, 10), (16, 8):
        latent = seeded.tensor("latent", [rows * columns * 16]).reshape(1, rows, columns, 16).permute(3, 0, 1, 2) * 8
        velocities = pipe.transformer([latent] * 2, torch.tensor([1 - sigma] * 2), prompts).sample
        clean = [(latent + sigma * velocity).permute(1, 2, 3, 0) for velocity in velocities]
        expected[f"{rows}x{columns}"] = torch.cat(clean).contiguous()
    save_file(expected, FOLDER / "step.safetensors", {"prompt": PROMPT, "negative_prompt": NEGATIVE})


def with_lora(run: Cases, name: str, lora: Tensors) -> None:
    """Leaving out any kind of layer must show."""
    seeded.write_manifest(FOLDER, name, lora)
    results = []
    for left_out in ["nothing", "attention", "feed_forward", "context_refiner", "noise_refiner"]:
        path = tensor_file(f"z-{name}-without-{left_out}", {key: t for key, t in lora.items() if left_out not in key})
        results.append(run(lora=f"{path}:0.5"))
    save_image(FOLDER / f"{name}.png", *results)


def all_images(pipe: ZImagePipeline) -> None:
    run = Cases("z-image", pipe, prompt=PROMPT, width=WIDTH, height=HEIGHT, steps=STEPS, seed=SEED)
    plain = save_image(FOLDER / "text.png", run(), run(prompt="The old harbour in fog at dawn"))
    save_file({name: t for name, t in plain.items() if name != "frames"}, FOLDER / "text.safetensors")

    source, mask = source_and_mask(FOLDER, WIDTH, HEIGHT)
    img2img = save_image(FOLDER / "image.png", *(run(init_img=x, strength=0.5) for x in (source, source.rotate(180))))
    save_image(FOLDER / "inpaint.png", run(init_img=source, mask=mask, strength=0.5), img2img)

    # ai-toolkit keeps diffusers' names. kohya's trainers have the original ones, and so one update for q, k and v.
    split, blocks = pipe.transformer.state_dict(), f"^({'|'.join(IN_BLOCKS)})"
    fused = gathered(split, original_sources(pipe.transformer))
    with_lora(run, "split-lora", seeded.lora(seeded.matrices(split, blocks, "diffusion_model.")))
    with_lora(run, "fused-lora", seeded.lora(seeded.matrices(fused, blocks, "lora_unet_", "_"), seeded.KOHYA))

    pipe.scheduler = FlowMatchEulerDiscreteScheduler(shift=6)
    run = run.variant("base", pipe)
    guided = [run(cfg_scale=scale, negative_prompt=text) for scale, text in [(5, NEGATIVE), (5, ""), (6, NEGATIVE)]]
    save_image(FOLDER / "base.png", *guided, plain)


if __name__ == "__main__":
    with torch.no_grad():
        real_manifests()
        pipeline = miniature()
        one_step(pipeline)
        all_images(pipeline)
