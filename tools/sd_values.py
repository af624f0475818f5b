"""Runs diffusers' pipelines on seeded miniatures of Stable Diffusion, for the tests. Run from the repository's root."""

import json
import re
from collections.abc import Callable
from typing import Any

import diffusers
import expected_images
import seeded
import torch
from diffusers.loaders import single_file_utils as convert
from image_vaes import kl
from PIL import Image
from safetensors.torch import save_file
from sd_layouts import TESTDATA, Tensors, clip, folder, original_name, single_file, unet, xl_settings
from vocabularies import clip_tokenizer

PROMPT, NEGATIVE = "a lovely cat on a red sofa", "blurry, dark"
WIDTH, HEIGHT, STEPS, SEED = 72, 48, 4, 7  # a latent of 9 by 6, whose sides become odd
BETAS = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}


def part(tensors: Tensors, prefix: str) -> Tensors:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def embeds_trace(states: torch.Tensor) -> Tensors:
    return {"context.video@7": states.flatten()[::7].contiguous()}


def load_encoder(encoder: Any, tensors: Tensors) -> None:
    own = encoder.state_dict()
    encoder.load_state_dict({name: tensors.get(name, tensors.get(f"text_model.{name}")) for name in own})


def load_single_file(tensors: Tensors, model: Any, vae: Any, encoders: list[Any]) -> None:
    if model.config.layers_per_block == 2:
        model.load_state_dict(convert.convert_ldm_unet_checkpoint(dict(tensors), model.config))
    else:  # diffusers cannot read the gaps in its numbers
        stored = part(tensors, "model.diffusion_model.")
        model.load_state_dict({name: stored[original_name(model, name)] for name in model.state_dict()})
    vae.load_state_dict(convert.convert_ldm_vae_checkpoint(dict(tensors), vae.config))
    for encoder in encoders:
        if encoder.config.hidden_act == "gelu":
            prefix = "cond_stage_model.model." if len(encoders) == 1 else "conditioner.embedders.1.model."
            load_encoder(encoder, convert.convert_open_clip_checkpoint(encoder, tensors, prefix))
        else:
            load_encoder(encoder, convert.convert_ldm_clip_checkpoint(tensors))


class Miniature:
    """A model whose weights are seeded by the names that they have in its single file, or in its folder."""

    def __init__(self, name: str, model: Any, encoders: list[Any], scheduler: dict[str, Any], in_folder: bool) -> None:
        self.name = name
        self.xl = len(encoders) == 2
        self.scheduler = BETAS | scheduler
        scale = 0.13025 if self.xl else 0.18215
        widths, groups = ((8, 8, 16, 16), 4) if in_folder else ((32,) * 4, 32)
        vae = kl(widths, norm_num_groups=groups, scaling_factor=scale)
        listed = (folder if in_folder else single_file)(model, vae, *encoders)
        seeded.write_manifest(TESTDATA, name, listed)
        tensors = {key: seeded.tensor(key, t.shape) for key, t in listed.items()}
        if in_folder:
            model.load_state_dict(part(tensors, "unet."))
            vae.load_state_dict(part(tensors, "vae."))
            for encoder, prefix in zip(encoders, ["text_encoder.", "text_encoder_2."], strict=False):
                load_encoder(encoder, part(tensors, prefix))
        else:
            if not self.xl and encoders[0].config.hidden_act == "gelu":  # diffusers drops SD 2's last layer
                encoders = [clip(encoders[0].config.hidden_size, encoders[0].config.num_hidden_layers - 1, "gelu")]
            load_single_file(tensors, model, vae, encoders)
        vae.quant_conv.weight[4:], vae.quant_conv.bias[4:] = 0, -30  # so that a sample of the latent is its mean

        self.parts = {"unet": model.eval(), "vae": vae.eval()}
        for encoder, suffix in zip(encoders, ["", "_2"], strict=False):
            tokenizer = clip_tokenizer()
            if encoder.config.hidden_act == "gelu":
                tokenizer.pad_token = "!"
            self.parts |= {f"text_encoder{suffix}": encoder.eval(), f"tokenizer{suffix}": tokenizer}
        if in_folder:
            self.write_configs()

    def write_configs(self) -> None:
        pipe = self.pipeline()
        files = {"model_index.json": pipe.to_json_string()}
        files["scheduler/scheduler_config.json"] = pipe.scheduler.to_json_string()
        for name, module in self.parts.items():
            if "tokenizer" not in name:
                files[f"{name}/config.json"] = (module.config if "text" in name else module).to_json_string()
        configs = {name: json.loads(text) for name, text in files.items()}
        for config in configs.values():
            config.pop("_use_default_values", None)
        (TESTDATA / f"{self.name}.json").write_text(json.dumps(configs, sort_keys=True) + "\n")

    def pipeline(self, task: str = "", sampler: str = "EulerDiscrete", **settings: Any) -> Any:
        scheduler = getattr(diffusers, f"{sampler}Scheduler")(**self.scheduler | settings)
        kind = getattr(diffusers, f"StableDiffusion{'XL' * self.xl}{task}Pipeline")
        unchecked = {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}
        pipe = kind(**self.parts, scheduler=scheduler, **({} if self.xl else unchecked))
        pipe.set_progress_bar_config(disable=True)
        return pipe

    def run(self, pipe: Any, **changes: Any) -> Image.Image:
        options = {"prompt": PROMPT, "negative_prompt": NEGATIVE, "width": WIDTH, "height": HEIGHT}
        options |= {"num_inference_steps": STEPS, "guidance_scale": 5.0 if self.xl else 7.0}
        return pipe(**options | changes, generator=torch.Generator().manual_seed(SEED)).images[0]

    def save(self, case: str, image: Image.Image, *mistakes: Image.Image) -> Image.Image:
        return expected_images.save(TESTDATA / f"{self.name}-{case}.png", image, *mistakes)

    def text(self, pipe: Any, case: str = "text", **changes: Any) -> Image.Image:
        """Saves an image and the stages before it."""
        stages: Tensors = {}
        step = pipe.scheduler.step

        def watch(*args: Any, **kwargs: Any) -> Any:
            latent, clean = step(*args, **kwargs)
            stages.setdefault("x0.video", clean[0].flatten(1).T.contiguous())
            stages["latent.video"] = latent
            return latent, clean

        def see(_: Any, __: Any, kwargs: dict[str, Any]) -> None:
            stages.update(embeds_trace(kwargs["encoder_hidden_states"][-1]))

        other = self.run(pipe, **changes | {"prompt": "a lovely dog in the snow"})
        pipe.scheduler.step = watch
        pipe.prepare_extra_step_kwargs = lambda generator, _: {"generator": generator}
        with pipe.unet.register_forward_pre_hook(see, with_kwargs=True):
            image = self.run(pipe, **changes)
        save_file(stages, TESTDATA / f"{self.name}-{case}.safetensors")
        return self.save(case, image, other)

    def lora(self, spell: Callable[[str, str], list[str]]) -> Tensors:
        """A LoRA of rank 4 for nearly every layer. spell gives the names of a layer's down, up and perhaps alpha."""
        tensors = {}
        for owner, module in self.parts.items():
            for name, layer in module.named_modules() if owner == "unet" or "encoder" in owner else []:
                if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d) and re.search("_block|layers", name):
                    out, *rest = layer.weight.shape
                    if owner != "unet":
                        name = "text_model." + name.removeprefix("text_model.")
                    shapes = [[4, *rest], [out, 4] + [1] * (len(rest) - 1), []]
                    for key, shape in zip(spell(owner, name), shapes, strict=False):
                        tensors[key] = seeded.tensor(key, shape) if shape else torch.tensor(2.0)
        seeded.write_manifest(TESTDATA, f"{self.name}-lora", tensors)
        return tensors

    def common_cases(self, spell: Callable[[str, str], list[str]]) -> None:
        plain = self.text(self.pipeline())
        self.save("ancestral", self.run(self.pipeline(sampler="EulerAncestralDiscrete")), plain)

        source, mask = expected_images.source_and_mask(TESTDATA, WIDTH, HEIGHT)
        mirrored = source.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        img2img = self.pipeline("Img2Img")
        img2img_result = self.run(img2img, image=source, strength=0.5)
        self.save("image", img2img_result, self.run(img2img, image=mirrored, strength=0.5))
        inpainted = self.run(self.pipeline("Inpaint"), image=source, mask_image=mask, strength=0.75)
        self.save("inpaint", inpainted, self.run(img2img, image=source, strength=0.75))

        pipe = self.pipeline()
        pipe.load_lora_weights(self.lora(spell), adapter_name="test")
        owners = [name for name in self.parts if name == "unet" or "encoder" in name]
        partial = []
        for left_out in owners:
            pipe.set_adapters("test", [{owner: 0.3 * (owner != left_out) for owner in owners}])
            partial.append(self.run(pipe))
        pipe.set_adapters("test", 0.3)
        self.save("lora", self.run(pipe), plain, *partial)
        pipe.unload_lora_weights()

    def weighted(self, chunks: list[list[tuple[str, float]]], skip: int) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The states of a prompt that is already cut into chunks of phrases with weights, and its pooled output."""
        states, pooled = [], None
        for chunk in chunks:
            ids = [self.parts["tokenizer"].encode(text, add_special_tokens=False) for text, _ in chunk]
            weights = [1.0] + [weight for own, (_, weight) in zip(ids, chunk, strict=True) for _ in own]
            text = " ".join(text for text, _ in chunk)
            pipe = self.pipeline()
            plain = {"num_images_per_prompt": 1, "do_classifier_free_guidance": False}
            vars(pipe.text_encoder)["text_model"] = pipe.text_encoder  # which transformers 5 dropped
            encoded = pipe.encode_prompt(prompt=text, device="cpu", clip_skip=skip, **plain)
            del vars(pipe.text_encoder)["text_model"]
            states.append(encoded[0] * torch.tensor(weights + [1.0] * (77 - len(weights)))[:, None])
            pooled = encoded[2] if self.xl and pooled is None else pooled
        return torch.cat(states, 1), pooled

    def rescaled(self) -> None:
        """Saves the first estimate of x0 with guidance rescale."""
        pipe = self.pipeline()
        estimates = []
        step = pipe.scheduler.step

        def watch(*args: Any, **kwargs: Any) -> Any:
            latent, clean = step(*args, **kwargs)
            estimates.append(clean[0].flatten(1).T.contiguous())
            return latent, clean

        pipe.scheduler.step = watch
        pipe.prepare_extra_step_kwargs = lambda generator, _: {"generator": generator}
        self.run(pipe, guidance_rescale=0.7)
        save_file({"x0.video": estimates[0]}, TESTDATA / f"{self.name}-rescale.safetensors")

    def long_prompt(self) -> None:
        """Three chunks with weights, against a negative prompt of one, a layer earlier than usual."""
        first = [("a", 1.0), ("lovely", 1.1), ("cat", 1.5 * 1.1), ("sofa", 1 / 1.1)]
        chunks = [first, [("red " * 75, 1.0)], [("red", 1.0)]]
        states, pooled = self.weighted(chunks, 1)
        negative, negative_pooled = self.weighted([[(NEGATIVE, 1)]], 1)
        # Attention gives the same result if every key is there three times, and diffusers needs equal lengths.
        inputs = {"prompt": None, "negative_prompt": None}
        inputs |= {"prompt_embeds": states, "negative_prompt_embeds": negative.repeat(1, 3, 1)}
        if self.xl:
            inputs |= {"pooled_prompt_embeds": pooled, "negative_pooled_prompt_embeds": negative_pooled}
        pipe = self.pipeline()
        save_file(embeds_trace(states), TESTDATA / f"{self.name}-long.safetensors")
        self.save("long", self.run(pipe, **inputs), self.run(pipe))


def kohya(prefixes: dict[str, str], rename: Callable[[str], str] = str) -> Callable[[str, str], list[str]]:
    def spell(owner: str, name: str) -> list[str]:
        stem = f"lora_{prefixes[owner]}_" + (rename(name) if owner == "unet" else name).replace(".", "_")
        return [f"{stem}.{end}" for end in ["lora_down.weight", "lora_up.weight", "alpha"]]

    return spell


def main() -> None:
    quick = clip(64, 3, "quick_gelu")
    velocity = {"prediction_type": "v_prediction"}
    model = unet([64, 64, 96], [1, 1, 0], cross_attention_dim=64)
    sd1 = Miniature("sd1", model, [quick], {}, in_folder=False)
    sd1.long_prompt()
    sd1.rescaled()
    sd1.common_cases(kohya({"unet": "unet", "text_encoder": "te"}))

    small = {"norm_num_groups": 8, "attention_head_dim": [2, 3]}
    model = unet([32, 48], [1, 1], cross_attention_dim=32, use_linear_projection=True, **small)
    sd2 = Miniature("sd2", model, [clip(32, 3, "gelu", heads=4)], velocity, in_folder=True)
    sd2.rescaled()
    sd2.text(sd2.pipeline(use_karras_sigmas=True), "karras")
    sd2.common_cases(lambda owner, name: [f"{owner}.{name}.lora_{side}.weight" for side in "AB"])

    deep = {"attention_head_dim": [1, 1, 2], "transformer_layers_per_block": [1, 1, 2]}
    model = unet([64, 64, 128], [0, 1, 1], **deep, **xl_settings(192, 128, 16))
    sdxl = Miniature("sdxl", model, [clip(64, 3, "quick_gelu"), clip(128, 4, "gelu", pools=True)], {}, in_folder=False)
    sdxl.long_prompt()
    pipe = sdxl.pipeline()
    sdxl.save("no-negative", sdxl.run(pipe, negative_prompt=None), sdxl.run(pipe, negative_prompt=""))
    prefixes = {"unet": "unet", "text_encoder": "te1", "text_encoder_2": "te2"}
    sdxl.common_cases(kohya(prefixes, lambda name: original_name(model, f"{name}.").rstrip(".")))

    # SD 2's single file, slimmed as tiny-sd is, with v-prediction and zero terminal SNR.
    slim: dict[str, Any] = {"layers_per_block": 1, "mid_block_type": None}
    slim |= {"use_linear_projection": True, "attention_head_dim": [1, 2]}
    tiny = Miniature(
        "tiny",
        unet([64, 128], [1, 1], cross_attention_dim=64, **slim),
        [clip(64, 4, "gelu")],
        velocity | {"rescale_betas_zero_snr": True},
        in_folder=False,
    )
    tiny.text(tiny.pipeline())

    # SDXL's folder, slimmed as SSD-1B is, and distilled as an LCM.
    slim = {"mid_block_type": "UNetMidBlock2D", "transformer_layers_per_block": [[1], [2, 1]], "time_cond_proj_dim": 16}
    slim |= {"reverse_transformer_layers_per_block": [[1, 1, 3], [1]]}
    encoders = [clip(16, 2, "quick_gelu", heads=2), clip(32, 3, "gelu", pools=True, heads=2)]
    lcm = Miniature("lcm", unet([32, 48], [0, 1], **small, **slim, **xl_settings(48, 32, 8)), encoders, {}, True)
    lcm.text(lcm.pipeline(sampler="LCM"), guidance_scale=8.0)


if __name__ == "__main__":
    diffusers.logging.set_verbosity_error()
    with torch.no_grad():
        main()
