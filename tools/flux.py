"""Writes the manifests of FLUX.1 and FLUX.2 klein, T5's vocabulary, and the miniatures with their expected values.

Run from the repository's root. It downloads the tokenizer of google/flan-t5-base.
"""

import bz2
import json
from itertools import product
from pathlib import Path
from typing import Any

import diffusers
import image_vaes
import numpy as np
import seeded
import torch
import transformers
from cases import Cases, checkered, pixels_of, tensor_file, white_box
from compared_images import at_width
from comparison import Options, Tensors
from diffusers.loaders import single_file_utils
from safetensors.torch import save_file
from seeded import KOHYA, PEFT, matrices
from tokenizers import AddedToken
from vocabularies import clip_tokenizer, qwen_tokenizer

FOLDER, ASSETS, T5_REPO = Path("models/mmdit/testdata"), Path("assets"), "google/flan-t5-base"
PROMPT, NEGATIVE = "A lovely (cat), 一只猫, isn't it?", "blurry " * 90  # the second is longer than CLIP reads
WIDTH, HEIGHT, STEPS, SEED, STRENGTH = 48, 32, 4, 7, 0.25
SOURCE, MASK = checkered(WIDTH, HEIGHT), white_box(WIDTH, HEIGHT, (16, 0, WIDTH, HEIGHT))
STRIDE = 5  # of the final latent's values that are kept; it divides no side, so they come from every row and column
KLEIN_4B: Options = {"guidance_embeds": False, "num_attention_heads": 24, "joint_attention_dim": 7680}
SMALL: Options = {"num_layers": 2, "num_single_layers": 2, "num_attention_heads": 2, "attention_head_dim": 32}
SMALL_FLUX = SMALL | {"joint_attention_dim": 16, "pooled_projection_dim": 24, "axes_dims_rope": (4, 14, 14)}
SMALL_KLEIN = SMALL | {"guidance_embeds": False, "joint_attention_dim": 48, "axes_dims_rope": (8, 8, 8, 8)}


def original_shapes(model: Any) -> dict[str, tuple[int, ...]]:
    """The transformer's tensors under Black Forest Labs' names, with the norms' "scale" spelled "weight"."""
    c, is_klein = model.config, isinstance(model, diffusers.Flux2Transformer2DModel)
    width = c.num_attention_heads * c.attention_head_dim
    hidden, up = (3 * width, 6 * width) if is_klein else (4 * width, 4 * width)
    layers: dict[str, tuple[int, ...]] = {"img_in": (width, c.in_channels), "txt_in": (width, c.joint_attention_dim)}
    layers |= {"final_layer.adaLN_modulation.1": (2 * width, width), "final_layer.linear": (c.in_channels, width)}
    embedders = {"time_in": 256} | ({"guidance_in": 256} if c.guidance_embeds else {})
    for name, size in (embedders | ({} if is_klein else {"vector_in": c.pooled_projection_dim})).items():
        layers |= {f"{name}.in_layer": (width, size), f"{name}.out_layer": (width, width)}
    norms = {"norm.query_norm": (c.attention_head_dim,), "norm.key_norm": (c.attention_head_dim,)}
    double = {"attn.qkv": (3 * width, width), "attn.proj": (width, width), "mlp.0": (up, width)}
    double |= {"mlp.2": (width, hidden)}
    single = {"linear1": (3 * width + up, width), "linear2": (width, width + hidden)}
    if is_klein:
        layers |= {f"double_stream_modulation_{stream}.lin": (6 * width, width) for stream in ("img", "txt")}
        layers["single_stream_modulation.lin"] = (3 * width, width)
    else:
        double["mod.lin"], single["modulation.lin"] = (6 * width, width), (3 * width, width)
    for i in range(c.num_layers):
        for stream in "img", "txt":
            layers |= {f"double_blocks.{i}.{stream}_{name}": shape for name, shape in double.items()}
            layers |= {f"double_blocks.{i}.{stream}_attn.{name}": shape for name, shape in norms.items()}
    for i in range(c.num_single_layers):
        layers |= {f"single_blocks.{i}.{name}": shape for name, shape in (single | norms).items()}
    biases = {f"{name}.bias": shape[:1] for name, shape in layers.items() if len(shape) == 2 and not is_klein}
    return {f"{name}.weight": shape for name, shape in layers.items()} | biases


def with_scales(tensors: Tensors) -> Tensors:
    return {name.replace("_norm.weight", "_norm.scale"): t for name, t in tensors.items()}


def converted(model: Any, original: Tensors) -> Tensors:
    family = "flux" if isinstance(model, diffusers.FluxTransformer2DModel) else "flux2"
    convert = at_width(single_file_utils, f"convert_{family}_transformer_checkpoint_to_diffusers", model.inner_dim)
    return convert(with_scales(original))


def load_original(model: Any, tensors: Tensors) -> None:
    model.load_state_dict(converted(model, tensors), assign=True)


def clip(width: int, layers: int) -> Any:
    shape: dict[str, Any] = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": layers}
    return transformers.CLIPTextModel(transformers.CLIPTextConfig(num_attention_heads=max(1, width // 64), **shape))


def t5(width: int, layers: int, heads: int, size: int, hidden: int) -> Any:
    shape: dict[str, Any] = {"d_model": width, "num_layers": layers, "num_heads": heads, "d_kv": size, "d_ff": hidden}
    return transformers.T5EncoderModel(transformers.T5Config(feed_forward_proj="gated-gelu", **shape))


def real_manifests() -> None:
    with torch.device("meta"):
        for name, model in {
            "flux1-dev": diffusers.FluxTransformer2DModel(guidance_embeds=True),
            "flux-2-klein-4b": diffusers.Flux2Transformer2DModel(num_layers=5, num_single_layers=20, **KLEIN_4B),
        }.items():
            original = {key: torch.empty(shape).bfloat16() for key, shape in original_shapes(model).items()}
            load_original(model, original)
            seeded.write_manifest(ASSETS, f"{name}.safetensors", with_scales(original))
        vae = {name: t for name, t in diffusers.AutoencoderKLFlux2().state_dict().items() if t.is_floating_point()}
        seeded.write_manifest(ASSETS, "flux2-vae.safetensors", vae)
        seeded.write_manifest(ASSETS, "clip_l.safetensors", clip(768, 12).half().state_dict(prefix="text_model."))
        seeded.write_manifest(ASSETS, "t5xxl_fp16.safetensors", t5(4096, 24, 64, 64, 10240).half().state_dict())


def t5_vocabulary(tokenizer: Any) -> None:
    pieces, scores = zip(*json.loads(tokenizer.backend_tokenizer.to_str())["model"]["vocab"][:32000], strict=True)
    differences = np.diff(np.array(scores, np.float32).view(np.uint32), prepend=np.uint32(0))
    (ASSETS / "vocabularies/t5.txt.bz2").write_bytes(
        bz2.compress("\n".join([*pieces, *map(str, differences)]).encode())
    )


class Miniature:
    """One manifest has a folder's tensors, another transformer's under "original.", and LoRAs under their names."""

    def __init__(self, name: str, pipe: Any) -> None:
        self.name, self.pipe = name, pipe
        self.tensors: Tensors = {}
        self.expected: Tensors = {}
        self.latents: Tensors = {}
        for part, module in pipe.components.items():
            if isinstance(module, torch.nn.Module):
                self.seed(part, module)
        seeded.write_configs(FOLDER / f"{name}.json", pipe)
        self.cases = Cases(name, pipe, prompt=PROMPT, width=WIDTH, height=HEIGHT, steps=STEPS, seed=SEED)

    def seed(self, part: str, module: torch.nn.Module) -> None:
        """Tied weights get the values of the first name. A variance is made positive, in the Go test too."""
        own, seen = {}, set()
        for name, t in module.state_dict(keep_vars=True).items():
            if t.is_floating_point() and id(t) not in seen:
                own[name] = seeded.tensor(f"{part}.{name}", t.shape) + name.endswith("running_var")
                t.data = own[name]
                seen.add(id(t))
        module.eval()
        self.tensors |= {f"{part}.{name}": t for name, t in own.items()}

    def use_original(self, transformer: Any) -> None:
        own = {name: seeded.tensor(f"original.{name}", shape) for name, shape in original_shapes(transformer).items()}
        self.tensors |= {f"original.{name}": t for name, t in own.items()}
        load_original(transformer, own)
        self.pipe.transformer = transformer.eval()
        self.cases = self.cases.variant("original", self.pipe)

    def run(self, case: str, pipe: Any = None, keep_image: bool = False, **flags: Any) -> None:
        """With a pipeline, it runs on a folder of its own."""
        stages = (self.cases.variant(case, pipe) if pipe else self.cases)(**flags)
        self.latents[case] = stages["latent.video"]
        self.expected[f"{case}.latent"] = stages["latent.video"].flatten()[::STRIDE].clone()
        if keep_image:
            self.expected[f"{case}.image"] = pixels_of(stages)

    def lora(self, case: str, layers: seeded.Shapes, sides: tuple[str, str] = PEFT) -> Tensors:
        lora = seeded.lora(layers, sides, seed=f"{case}.")
        self.tensors |= {f"{case}.{name}": t for name, t in lora.items()}
        return lora

    def run_with_lora(self, case: str, layers: seeded.Shapes, sides: tuple[str, str], **flags: Any) -> None:
        alphas = {f"{layer}.alpha": torch.tensor(4.0) for layer in layers if layer.startswith("lora_")}
        path = tensor_file(f"{self.name}-{case}", self.lora(case, layers, sides) | alphas)
        self.run(case, lora=f"{path}:{STRENGTH}", **flags)

    def low_rank(self, layer: str, rows: int, columns: int) -> torch.Tensor:
        down, up = self.lora("bfl", {layer: (rows, columns)}).values()
        return up @ down

    def kronecker(self, layer: str, rows: int, columns: int) -> torch.Tensor:
        shapes = {f"lokr.{layer}.lokr_w1": (4, 4), f"lokr.{layer}.lokr_w2": (rows // 4, columns // 4)}
        self.tensors |= {name: seeded.tensor(name, shape) for name, shape in shapes.items()}
        return torch.kron(*(self.tensors[name] for name in shapes))

    def run_merged(self, case: str, difference: Any) -> None:
        """An adapter of every matrix in the original names. diffusers' loaders know only some, so it is merged."""
        model = self.pipe.transformer
        differences = {name: torch.zeros(shape) for name, shape in original_shapes(model).items()}
        for layer, shape in matrices(differences).items():
            differences[f"{layer}.weight"] = STRENGTH * difference(f"diffusion_model.{layer}", *shape)
        before = model.state_dict()
        model.load_state_dict({k: before[k] + t for k, t in converted(model, differences).items()}, assign=True)
        self.run(case, self.pipe)
        model.load_state_dict(before, assign=True)

    def save(self) -> None:
        seeded.write_manifest(FOLDER, self.name, self.tensors)
        save_file(self.expected, FOLDER / f"{self.name}.safetensors", {"prompt": PROMPT, "negative_prompt": NEGATIVE})
        for case, latent in self.latents.items():
            others = [t for other, t in self.latents.items() if other != case and t.shape == latent.shape]
            nearest = min((float((latent - t).norm() / latent.norm()) for t in others), default=1)
            assert nearest > 0.002, f"{case} is {nearest} from another case, and the test's tolerance is 2e-4"


def flux_pipeline(transformer: Any) -> Any:
    """With the miniature's other networks. T5's tokenizer has no normalization, which ASCII does not need."""
    lines = bz2.decompress((ASSETS / "vocabularies/t5.txt.bz2").read_bytes()).decode().split("\n")
    scores = np.array(lines[32000:], np.uint32).cumsum(dtype=np.uint32).view(np.float32)
    return diffusers.FluxPipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=3, use_dynamic_shifting=True),
        vae=image_vaes.kl((32, 32, 32, 32), layers_per_block=1, **image_vaes.FLUX),
        text_encoder=clip(24, 2),
        tokenizer=clip_tokenizer(),
        text_encoder_2=t5(16, 2, 2, 8, 32),
        tokenizer_2=transformers.T5Tokenizer(vocab=list(zip(lines, scores.tolist(), strict=False)), extra_ids=0),
        transformer=transformer,
    )


def klein_pipeline(transformer: Any) -> Any:
    tokenizer = qwen_tokenizer()
    unused = [f"<|unused_{i}|>" for i in range(151667 - len(tokenizer))]
    tokenizer.add_tokens([AddedToken(token) for token in [*unused, "<think>", "</think>"]])
    tokenizer.chat_template += "<think>\n\n</think>\n\n{{ '' }}"
    width = transformer.config.joint_attention_dim // 3
    qwen: Options = {"hidden_size": width, "intermediate_size": width, "num_hidden_layers": 28, "head_dim": width // 2}
    qwen |= {"num_attention_heads": 2, "num_key_value_heads": 1}
    qwen["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e6}
    return diffusers.Flux2KleinPipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=3, use_dynamic_shifting=True),
        vae=diffusers.AutoencoderKLFlux2(block_out_channels=(32, 32, 32, 32), layers_per_block=1),
        text_encoder=transformers.Qwen3Model(transformers.Qwen3Config(**qwen)),
        tokenizer=tokenizer,
        transformer=transformer,
        is_distilled=True,
    )


def flux1(t5_tokenizer: Any) -> None:
    """Each LoRA is in another naming than the transformer that it runs with."""
    pipe = flux_pipeline(diffusers.FluxTransformer2DModel(guidance_embeds=True, **SMALL_FLUX))
    pipe.tokenizer_2 = t5_tokenizer
    m = Miniature("flux", pipe)
    m.run("dev", keep_image=True)
    m.run("cfg", cfg_scale=2, negative_prompt=NEGATIVE, guidance=2)
    m.run("img2img", init_img=SOURCE, strength=0.5)
    m.run("inpaint", init_img=SOURCE, strength=0.5, mask=MASK)
    kontext = diffusers.FluxKontextPipeline(**pipe.components)
    m.run("kontext", kontext, keep_image=True, ref_image=checkered(90, 60), ref_resolution=64, guidance=2.5)

    of_clip = matrices(pipe.text_encoder.state_dict(), "layers", "lora_te1_text_model_", "_")
    m.run_with_lora("kohya", matrices(original_shapes(pipe.transformer), "_blocks", "lora_unet_", "_") | of_clip, KOHYA)
    xlabs: dict[str, tuple[int, ...]] = {
        f"double_blocks.{block}.processor.{layer}_lora{stream}": (rows, 64)
        for block, stream, (layer, rows) in product((0, 1), (1, 2), {"qkv": 192, "proj": 64}.items())
    }
    m.run_with_lora("xlabs", xlabs, ("down", "up"))
    for layer, shape in matrices(pipe.text_encoder_2.state_dict(), r"\.(q|k|v|o|wi_.|wo)\.").items():
        difference = m.low_rank(f"text_encoders.t5xxl.transformer.{layer}", *shape)  # diffusers has no LoRAs for T5
        pipe.text_encoder_2.get_submodule(layer).weight += STRENGTH * difference
    m.run_merged("bfl", m.low_rank)
    m.seed("text_encoder_2", pipe.text_encoder_2)

    pipe.scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    m.use_original(diffusers.FluxTransformer2DModel(**SMALL_FLUX))
    m.run("schnell")
    m.run_with_lora("peft", matrices(pipe.transformer.state_dict(), "", "transformer."), PEFT)
    m.save()


def klein() -> None:
    pipe = klein_pipeline(diffusers.Flux2Transformer2DModel(**SMALL_KLEIN))
    m = Miniature("flux2", pipe)
    m.run("distilled", keep_image=True)
    m.run("references", keep_image=True, ref_image=[checkered(85, 70), checkered(64, 96).rotate(180)])
    m.run("inpaint", init_img=SOURCE, mask=MASK, strength=0.5)
    m.run_with_lora("kohya", matrices(original_shapes(pipe.transformer), "_blocks", "lora_unet_", "_"), KOHYA)
    m.run_merged("bfl", m.low_rank)
    m.run_merged("lokr", m.kronecker)

    pipe.register_to_config(is_distilled=False)
    m.use_original(diffusers.Flux2Transformer2DModel(**SMALL_KLEIN))
    m.run("base", cfg_scale=4)
    m.run_with_lora("peft", matrices(pipe.transformer.state_dict(), "", "transformer."), PEFT, cfg_scale=4)
    m.save()


if __name__ == "__main__":
    with torch.no_grad():
        FOLDER.mkdir(exist_ok=True)
        real_manifests()
        flan = transformers.AutoTokenizer.from_pretrained(T5_REPO)
        t5_vocabulary(flan)
        flux1(flan)
        klein()
