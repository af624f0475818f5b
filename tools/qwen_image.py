"""Writes the manifests of Qwen-Image and Qwen-Image 2.1, and their miniatures with what diffusers makes with them.

Run it from the repository's root. It also has both families' parts of compare.py, compare_blocks.py and time_peers.py.
"""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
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
from comparison import Blocks, Family, Options, Tensors, random_network, watch
from diffusers import FlowMatchEulerDiscreteScheduler
from diffusers.loaders.single_file_utils import convert_qwen_image21_transformer_checkpoint_to_diffusers
from diffusers.models.transformers.transformer_qwenimage21 import QwenImage21KVCache
from diffusers.pipelines.qwenimage import pipeline_qwenimage_edit, pipeline_qwenimage_edit_plus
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
SYSTEM_TURN = "<|im_start|>system\n{{ messages[0].content[0].text }}<|im_end|>\n{{ '' }}"
RESOLUTION = 96  # of the miniatures' references


def processor_of(is_21: bool, tokenizer: Any) -> Any:
    """transformers' processor without the one for videos, which needs torchvision."""

    def save(self: Any, folder: str) -> None:
        self.tokenizer.save_pretrained(folder)

    base = transformers.Qwen3VLProcessor if is_21 else transformers.Qwen2VLProcessor
    own = {"check_argument_for_proper_class": lambda *_: None, "save_pretrained": save, "__module__": "transformers"}
    images: Options = {"size": {"shortest_edge": 2**10, "longest_edge": 2**24}}
    if is_21:
        images |= {"patch_size": 16, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    kind = type(base.__name__, (base,), own)
    return kind(transformers.Qwen2VLImageProcessorPil(**images), tokenizer, None, chat_template=SYSTEM_TURN)


def restore_positions(text_encoder: Any) -> None:
    """The edit pipelines do not say which tokens are images, and Qwen2.5-VL then gives all the positions of text."""

    def mark_images(_: Any, __: Any, inputs: Options) -> None:
        inputs["mm_token_type_ids"] = (inputs["input_ids"] == text_encoder.config.image_token_id).int()

    text_encoder.register_forward_pre_hook(mark_images, with_kwargs=True)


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


def latent_of(pipe: Any, tokens: torch.Tensor, width: int, height: int) -> torch.Tensor:
    """[channels, rows, columns]"""
    return pipe._unpack_latents(tokens, height, width, pipe.vae_scale_factor)[0, :, 0]


class Expected:
    """Keeps a part of each case's latent and pixels."""

    def __init__(self) -> None:
        self.tensors: Tensors = {}

    def run(self, pipe: Any, **changes: Any) -> tuple[torch.Tensor, torch.Tensor]:
        width, height = (96, 64) if isinstance(pipe, diffusers.QwenImage21Pipeline) else (80, 48)
        options = {"prompt": PROMPT, "negative_prompt": NEGATIVE, "true_cfg_scale": 4, "num_inference_steps": 4}
        options |= {"width": width, "height": height, "output_type": "pt"}
        pipe.set_progress_bar_config(disable=True)
        with mock.patch.object(pipe, "_unpack_latents", wraps=pipe._unpack_latents) as unpack:
            frames = pipe(**options | changes, generator=torch.Generator().manual_seed(7)).images
        return latent_of(pipe, unpack.call_args.args[0], width, height).flatten()[::7], frames.flatten()[::23]

    def add(self, name: str, result: tuple[torch.Tensor, ...], *mistakes: tuple[torch.Tensor, ...]) -> None:
        """The tests must be able to tell the result from those of likely bugs."""
        errors = [float((other[0] - result[0]).norm() / result[0].norm()) for other in mistakes]
        print(name, "mistakes give", " ".join(f"{error:.3f}" for error in errors))
        assert all(error > 0.01 for error in errors)
        self.tensors |= {f"{name}/latent": result[0].contiguous(), f"{name}/frames": result[1].half()}


def lora_of(layers: Tensors, sides: tuple[str, str]) -> Tensors:
    """Rank 4, for each matrix in a block. The tests make the same factors."""
    lora = {}
    for name, weight in layers.items():
        if weight.ndim == 2 and "transformer_blocks" in name:
            for side, shape in zip(sides, [(4, weight.shape[1]), (weight.shape[0], 4)], strict=True):
                key = name.replace("weight", f"{side}.weight")
                lora[key] = seeded.tensor(key, shape)
    return lora


def miniature_21(expected: Expected) -> None:
    shape: Options = {"num_layers": 3, "attention_head_dim": 32, "num_attention_heads": 2, "context_in_dim": 32}
    built = small_pipeline(True, diffusers.QwenImage21Transformer2DModel(axes_dims_rope=(4, 14, 14), **shape))
    pipe = seeded.reloaded(built, FOLDER, "2.1", processor=built.processor)
    run, add = expected.run, expected.add
    text = run(pipe)
    add("2.1/text", text, run(pipe, prompt="a dog"), run(pipe, true_cfg_scale=1))

    references = [pattern(150, 70, alpha=True), pattern(50, 90)]
    edit: Options = {"image": references, "output_resolution": RESOLUTION}
    edited = run(pipe, **edit)
    opaque = [references[0].convert("RGB"), references[1]]
    add("2.1/edit", edited, text, *(run(pipe, **edit | {"image": other}) for other in (references[::-1], opaque)))

    # diffusers has no img2img for this model. Other pipelines draw once for the VAE, and then the noise.
    source = pipe.image_processor.preprocess(pattern(96, 64, alpha=True))[:, :, None]
    clean, generator = pipe._encode_vae_image(source, None), torch.Generator().manual_seed(7)
    noise = [torch.randn(clean.shape, generator=generator) for _ in range(2)][1]
    sigma = pipe.scheduler.sigmas[2]
    latents = ((1 - sigma) * clean + sigma * noise).flatten(2).mT
    add("2.1/img2img", run(pipe, latents=latents, sigmas=[0.5, 0.25]), text)

    turbo = diffusers.QwenImage21Pipeline(
        **pipe.components | {"scheduler": FlowMatchEulerDiscreteScheduler()}, sample_sigmas=TURBO_SIGMAS
    )
    add("2.1/turbo", run(turbo, true_cfg_scale=1), run(pipe, true_cfg_scale=1, num_inference_steps=8))

    # diffusers reads no LoRA of the fused layer, so this one is merged here.
    weights = fused(pipe.transformer)
    lora = lora_of({f"diffusion_model.{k}": t for k, t in weights.items()}, ("lora_A", "lora_B"))
    for key in (key for key in lora if "lora_A" in key):
        name = key.removeprefix("diffusion_model.").replace("lora_A.", "")
        weights[name] = weights[name] + 0.5 * lora[key.replace("lora_A", "lora_B")] @ lora[key]
    pipe.transformer.load_state_dict(convert_qwen_image21_transformer_checkpoint_to_diffusers(weights))
    add("2.1/lora", run(pipe, **edit), edited)


@contextmanager
def reference_resolution(side: int) -> Iterator[None]:
    """The edit pipelines have 1024 as a constant."""
    usual = pipeline_qwenimage_edit.calculate_dimensions
    with (
        mock.patch.object(pipeline_qwenimage_edit_plus, "VAE_IMAGE_SIZE", side**2),
        mock.patch.object(pipeline_qwenimage_edit, "calculate_dimensions", lambda _, ratio: usual(side**2, ratio)),
    ):
        yield


def miniature_20b(expected: Expected) -> dict[str, str]:
    shape: Options = {"num_layers": 2, "attention_head_dim": 32, "num_attention_heads": 2, "joint_attention_dim": 32}
    network = diffusers.QwenImageTransformer2DModel(axes_dims_rope=(4, 14, 14), zero_cond_t=True, **shape)
    built = small_pipeline(False, network)
    newest = seeded.reloaded(built, FOLDER, "edit-2511", processor=built.processor, tokenizer=built.tokenizer)
    newest.vae.quant_conv.weight[16:], newest.vae.quant_conv.bias[16:] = 0, -30  # so that a latent's sample is its mean
    older = diffusers.QwenImageTransformer2DModel.from_config(network.config, zero_cond_t=False).eval()
    older.load_state_dict(newest.transformer.state_dict())
    for_edits = newest.components | {"transformer": older}
    parts = {name: part for name, part in for_edits.items() if name != "processor"}
    run, add = expected.run, expected.add

    pipe = diffusers.QwenImagePipeline(**parts)
    text = run(pipe)
    add("base/text", text, run(pipe, prompt="a dog"), run(pipe, true_cfg_scale=3))
    source: Options = {"image": pattern(80, 48), "strength": 0.5}
    img2img = run(diffusers.QwenImageImg2ImgPipeline(**parts), **source)
    add("base/img2img", img2img, text)
    mask = Image.open("models/zimage/testdata/mask.png")
    add("base/inpaint", run(diffusers.QwenImageInpaintPipeline(**parts), mask_image=mask, **source), img2img)

    references = [pattern(150, 70), pattern(50, 90)]
    with reference_resolution(RESOLUTION):
        without_positions = run(newest, image=references)
        restore_positions(newest.text_encoder)
        edit_2509 = run(diffusers.QwenImageEditPlusPipeline(**for_edits), image=references)
        add("edit-2509/edit", edit_2509, text)
        add("edit-2511/edit", run(newest, image=references), edit_2509, without_positions)
        first = run(diffusers.QwenImageEditPipeline(**for_edits), image=references[0])
        add("edit/edit", first, run(diffusers.QwenImageEditPlusPipeline(**for_edits), image=references[:1]))

    pipe.scheduler = FlowMatchEulerDiscreteScheduler(
        use_dynamic_shifting=True, base_shift=math.log(3), max_shift=math.log(3)
    )
    plain = run(pipe, true_cfg_scale=1)
    lora = lora_of(older.state_dict(), ("lora_down", "lora_up"))
    lora |= {key.replace("lora_up.weight", "alpha"): torch.tensor(2.0) for key in lora if "lora_up" in key}
    pipe.load_lora_weights(lora)
    add("base/lightning", run(pipe, true_cfg_scale=1), plain)
    return gguf_names(newest.text_encoder)


def gguf_names(encoder: Any) -> dict[str, str]:
    """llama.cpp's name for each layer outside the blocks or in the first. Its converter splits the tower's QKV."""
    layers = {name.rsplit(".", 1)[0] for name in encoder.state_dict()}
    layers = {name.replace("language_model.", "").replace("model.visual", "visual") for name in layers}
    layers |= {f"visual.blocks.0.attn.{letter}" for letter in "qkv"}
    maps = [gguf.get_tensor_name_map(kind, 1) for kind in (gguf.MODEL_ARCH.QWEN2VL, gguf.MODEL_ARCH.MMPROJ)]
    names = {name: maps[name.startswith("visual")].get_name(name) for name in sorted(layers)}
    return {name: own for name, own in names.items() if own} | {f"visual.merger.mlp.{i}": f"mm.{i}" for i in (0, 2)}


class Comparison(Family):
    """Either family. An image is a reference."""

    defaults = {"width": 512, "height": 512, "frames": 1, "cfg_scale": 1.0}
    takes_image = True

    def is_21(self) -> bool:
        return "21" in self.config("model_index.json")["_class_name"]

    def resolution(self) -> int:
        return round(math.sqrt(self.args.width * self.args.height))

    def flags(self) -> Options:
        reference = {"init-img": None, "ref-image": self.args.image, "ref-resolution": self.resolution()}
        sigmas = self.config("model_index.json").get("sample_sigmas")
        return self.guidance_flags() | (reference if self.args.image else {}) | ({"steps": None} if sigmas else {})

    def load(self, **components: Any) -> Any:
        if "processor" not in self.config("model_index.json"):
            return super().load()
        tokenizer = transformers.Qwen2Tokenizer.from_pretrained(self.args.folder / "processor")
        pipe = super().load(processor=processor_of(self.is_21(), tokenizer))
        restore_positions(pipe.text_encoder)
        return pipe

    def run(self, pipe: Any) -> None:
        a = self.args
        own = {"true_cfg_scale": a.cfg_scale, "negative_prompt": a.negative_prompt}
        own |= {"output_resolution": self.resolution()} if self.is_21() else {}
        with reference_resolution(self.resolution()), watch(pipe.scheduler) as samplings:
            self.stages["frames"] = pipe(**self.options(**own)).images
        (image,) = samplings
        x0, latent = (latent_of(pipe, tokens, a.width, a.height) for tokens in (image.flow_x0(), image.last[0]))
        self.stages |= {"sigmas": image.sigmas, "x0.video": x0.flatten(1).T, "latent.video": latent}


class TextComparison(Comparison):
    takes_image = False


class EditComparison(Comparison):
    needs_image = True


def write_blocks(is_21: bool, transformer: Any, folder: Path) -> str:
    """Gives the arguments of an edit at 1024x1024."""
    torch.manual_seed(1)
    pipe = small_pipeline(is_21, transformer)
    seeded.fill(pipe.vae)
    seeded.fill(pipe.text_encoder)
    pipe.save_pretrained(folder)
    pattern(1024, 1024).save(folder.parent / "reference.png")
    return f"--width=1024 --height=1024 --image={folder.parent}/reference.png"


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
    save_file(expected.tensors, FOLDER / "expected.safetensors", texts)


if __name__ == "__main__":
    diffusers.logging.set_verbosity_error()
    transformers.logging.set_verbosity_error()
    with torch.no_grad():
        main()
