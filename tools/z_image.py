"""Writes Z-Image's manifests, and the miniature with its expected values. Run from the repository's root."""

import json
from pathlib import Path
from typing import Any

import expected_images
import gguf
import image_vaes
import seeded
import torch
from diffusers import (
    FlowMatchEulerDiscreteScheduler,
    ZImageImg2ImgPipeline,
    ZImageInpaintPipeline,
    ZImagePipeline,
    ZImageTransformer2DModel,
)
from diffusers.loaders.single_file_utils import convert_z_image_transformer_checkpoint_to_diffusers
from PIL import Image
from safetensors.torch import save_file
from transformers import Qwen3Config, Qwen3Model
from vocabularies import qwen_tokenizer

Tensors = dict[str, torch.Tensor]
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


def prefixed(prefix: str, module: torch.nn.Module) -> Tensors:
    return {prefix + name: t for name, t in module.state_dict().items()}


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
    seeded.write_manifest(FOLDER, "qwen_3_4b.safetensors", prefixed("model.", encoder))
    folder = prefixed("transformer.", transformer) | prefixed("text_encoder.model.", encoder) | prefixed("vae.", vae)
    seeded.write_manifest(FOLDER, "Z-Image-Turbo", folder)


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
    vae.encoder.conv_out.weight[16:], vae.encoder.conv_out.bias[16:] = 0, -30  # so that a latent's sample is its mean
    layouts = {"transformer.": original_sources(transformer), "text_encoder.": gguf_sources(encoder)}
    (FOLDER / "single_files.json").write_text(json.dumps(layouts, separators=(",", ":")) + "\n")
    pipe = ZImagePipeline(scheduler=FlowMatchEulerDiscreteScheduler(shift=3), tokenizer=qwen_tokenizer(), **parts)
    texts = {"model_index.json": pipe, "scheduler/scheduler_config.json": pipe.scheduler}
    texts |= {
        "transformer/config.json": transformer,
        "text_encoder/config.json": encoder.config,
        "vae/config.json": vae,
    }
    configs = {name: json.loads(owner.to_json_string()) for name, owner in texts.items()}
    for config in configs.values():
        config.pop("_use_default_values", None)  # whose order changes from run to run
    (FOLDER / "configs.json").write_text(json.dumps(configs, sort_keys=True) + "\n")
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


def run(pipe: ZImagePipeline, kind: Any = ZImagePipeline, **changes: Any) -> Image.Image:
    pipe = kind(**pipe.components)
    pipe.set_progress_bar_config(disable=True)
    options = {"prompt": PROMPT, "width": WIDTH, "height": HEIGHT, "num_inference_steps": STEPS, "guidance_scale": 0}
    return pipe(**options | changes, generator=torch.Generator().manual_seed(SEED)).images[0]


def from_text(pipe: ZImagePipeline) -> Image.Image:
    """Saves an image, and the stages before it under the names that a trace has."""
    stages: Tensors = {}

    def see_prompt_embeds(_: Any, __: Any, embeds: torch.Tensor) -> None:
        stages["context.video"] = embeds[0]

    def see_step(_: Any, inputs: Any, velocities: Any) -> None:  # the first step's sigma is 1
        stages.setdefault("x0.video", (inputs[0][0] + velocities[0][0]).flatten(1).T)

    def see_latent(_: Any, __: int, ___: Any, tensors: Tensors) -> Tensors:
        stages["latent.video"] = tensors["latents"]
        return tensors

    refiner = pipe.transformer.context_refiner[-1]
    with refiner.register_forward_hook(see_prompt_embeds), pipe.transformer.register_forward_hook(see_step):
        image = run(pipe, callback_on_step_end=see_latent)
    stages["sigmas"] = pipe.scheduler.sigmas
    save_file({name: t.contiguous() for name, t in stages.items()}, FOLDER / "text.safetensors")
    return expected_images.save(FOLDER / "text.png", image, run(pipe, prompt="The old harbour in fog at dawn"))


def with_lora(pipe: ZImagePipeline, name: str, layers: dict[str, torch.Tensor], sides: list[str]) -> None:
    """A LoRA of rank 4 for these weights. Leaving out any kind of layer must show."""
    lora = {}
    for layer, weight in layers.items():
        for side, shape in zip(sides, [(4, weight.shape[1]), (weight.shape[0], 4)], strict=True):
            lora[f"{layer}.{side}.weight"] = seeded.tensor(f"{layer}.{side}.weight", shape)
    seeded.write_manifest(FOLDER, name, lora)
    results = []
    for left_out in ["nothing", "attention", "feed_forward", "context_refiner", "noise_refiner"]:
        pipe.load_lora_weights({key: t for key, t in lora.items() if left_out not in key}, adapter_name="test")
        pipe.set_adapters("test", 0.5)
        results.append(run(pipe))
        pipe.unload_lora_weights()
    expected_images.save(FOLDER / f"{name}.png", *results)


def all_images(pipe: ZImagePipeline) -> None:
    plain = from_text(pipe)

    source, mask = expected_images.source_and_mask(FOLDER, WIDTH, HEIGHT)
    img2img_result = [run(pipe, ZImageImg2ImgPipeline, image=x, strength=0.5) for x in (source, source.rotate(180))]
    expected_images.save(FOLDER / "image.png", *img2img_result)
    inpainted = run(pipe, ZImageInpaintPipeline, image=source, mask_image=mask, strength=0.5)
    expected_images.save(FOLDER / "inpaint.png", inpainted, img2img_result[0])

    # ai-toolkit keeps diffusers' names. kohya's trainers have the original ones, and so one update for q, k and v.
    split = pipe.transformer.state_dict()
    fused = gathered(split, original_sources(pipe.transformer))
    for name, tensors, prefix, dot, sides in [
        ("split-lora", split, "diffusion_model.", ".", ["lora_A", "lora_B"]),
        ("fused-lora", fused, "lora_unet_", "_", ["lora_down", "lora_up"]),
    ]:
        matrices = {key: t for key, t in tensors.items() if t.ndim == 2 and key.startswith(IN_BLOCKS)}
        with_lora(
            pipe, name, {prefix + k.removesuffix(".weight").replace(".", dot): t for k, t in matrices.items()}, sides
        )

    # The base model's settings. diffusers counts this family's guidance from 0, where reel counts from 1.
    pipe.scheduler = FlowMatchEulerDiscreteScheduler(shift=6)
    guided = [run(pipe, guidance_scale=4, negative_prompt=negative) for negative in (NEGATIVE, "")]
    expected_images.save(FOLDER / "base.png", *guided, run(pipe, guidance_scale=5, negative_prompt=NEGATIVE), plain)


if __name__ == "__main__":
    with torch.no_grad():
        real_manifests()
        pipeline = miniature()
        one_step(pipeline)
        all_images(pipeline)
