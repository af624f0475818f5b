"""Writes seeded miniatures of Stable Diffusion, and their expected values. Run from the repository's root."""

import re
from collections.abc import Callable
from typing import Any

import diffusers
import seeded
import torch
from cases import Cases, save_image, source_and_mask, tensor_file
from comparison import every
from diffusers.loaders import single_file_utils as convert
from image_vaes import kl
from PIL import ImageOps
from safetensors.torch import save_file
from sd_layouts import TESTDATA, Tensors, clip, folder, original_name, single_file, unet, xl_settings
from vocabularies import clip_tokenizer

PROMPT, NEGATIVE = "a lovely cat on a red sofa", "blurry, dark"
WIDTH, HEIGHT, STEPS, SEED = 72, 48, 4, 7  # a latent of 9 by 6, whose sides become odd
BETAS = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}


def part(tensors: Tensors, prefix: str) -> Tensors:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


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

        self.parts = {"unet": model.eval(), "vae": vae.eval()}
        for encoder, suffix in zip(encoders, ["", "_2"], strict=False):
            tokenizer = clip_tokenizer()
            if encoder.config.hidden_act == "gelu":
                tokenizer.pad_token = "!"
            self.parts |= {f"text_encoder{suffix}": encoder.eval(), f"tokenizer{suffix}": tokenizer}
        if in_folder:
            seeded.write_configs(TESTDATA / f"{name}.json", self.pipeline())
        usual = {"prompt": PROMPT, "negative_prompt": NEGATIVE, "width": WIDTH, "height": HEIGHT, "steps": STEPS}
        self.run = Cases(name, self.pipeline(), seed=SEED, cfg_scale=5 if self.xl else 7, **usual)

    def pipeline(self, sampler: str = "EulerDiscrete", **control: Any) -> Any:
        scheduler = getattr(diffusers, f"{sampler}Scheduler")(**self.scheduler)
        kind = getattr(diffusers, f"StableDiffusion{'XL' * self.xl}{'ControlNet' * len(control)}Pipeline")
        unchecked = {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}
        return kind(**self.parts, **control, scheduler=scheduler, **({} if self.xl else unchecked))

    def save(self, case: str, stages: Tensors, *mistakes: Tensors) -> Tensors:
        return save_image(TESTDATA / f"{self.name}-{case}.png", stages, *mistakes)

    def save_stages(self, case: str, stages: Tensors) -> None:
        save_file(stages, TESTDATA / f"{self.name}-{case}.safetensors")

    def text(self, case: str = "text", **flags: Any) -> Tensors:
        """Saves an image and the stages before it."""
        stages = self.save(case, self.run(**flags), self.run(prompt="a lovely dog in the snow", **flags))
        whole = {name: stages[name] for name in ("x0.video", "latent.video")}
        self.save_stages(case, every(stages, {"context.video": 7}) | whole)
        return stages

    def lora(self, owner: str, spell: Callable[[str, str], str]) -> Tensors:
        """For nearly every layer of a network. spell gives a layer's name. kohya's layers have an alpha."""
        layers = {}
        for name, layer in self.parts[owner].named_modules():
            if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d) and re.search("_block|layers", name):
                name = name if owner == "unet" else "text_model." + name.removeprefix("text_model.")
                layers[spell(owner, name)] = layer.weight.shape
        alphas = {f"{name}.alpha": torch.tensor(2.0) for name in layers if name.startswith("lora_")}
        return seeded.lora(layers, seeded.KOHYA if alphas else seeded.PEFT) | alphas

    def common_cases(self, spell: Callable[[str, str], str]) -> None:
        run, plain = self.run, self.text()
        self.save("ancestral", run(sampling_method="euler_a"), plain)

        source, mask = source_and_mask(TESTDATA, WIDTH, HEIGHT)
        mirrored = ImageOps.mirror(source)
        self.save("image", run(init_img=source, strength=0.5), run(init_img=mirrored, strength=0.5))
        self.save("inpaint", run(init_img=source, mask=mask), run(init_img=source))

        loras = {owner: self.lora(owner, spell) for owner in self.parts if "tokenizer" not in owner and owner != "vae"}
        results = []
        for left_out in ["nothing", *loras]:
            lora = {key: t * (owner != left_out) for owner, own in loras.items() for key, t in own.items()}
            results.append(run(lora=f"{tensor_file(f'{self.name}-lora-without-{left_out}', lora)}:0.3"))
        seeded.write_manifest(TESTDATA, f"{self.name}-lora", lora)
        self.save("lora", *results, plain)

    def rescaled(self) -> None:
        self.save_stages("rescale", {"x0.video": self.run(guidance_rescale=0.7)["x0.video"]})

    def long_prompt(self) -> None:
        """Three chunks with weights, against a negative prompt of one, a layer earlier than usual."""
        stages = self.run(prompt="a (lovely (cat:1.5)) [sofa] BREAK " + "red " * 76, clip_skip=3 if self.xl else 2)
        self.save_stages("long", every(self.save("long", stages, self.run()), {"context.video": 7}))


def kohya(prefixes: dict[str, str], rename: Callable[[str], str] = str) -> Callable[[str, str], str]:
    return lambda owner, name: f"lora_{prefixes[owner]}_{rename(name) if owner == 'unet' else name}".replace(".", "_")


def sd1_miniature() -> Miniature:
    model = unet([64, 64, 96], [1, 1, 0], cross_attention_dim=64)
    return Miniature("sd1", model, [clip(64, 3, "quick_gelu")], {}, in_folder=False)


def sdxl_miniature() -> Miniature:
    deep = {"attention_head_dim": [1, 1, 2], "transformer_layers_per_block": [1, 1, 2]}
    model = unet([64, 64, 128], [0, 1, 1], **deep, **xl_settings(192, 128, 16))
    return Miniature("sdxl", model, [clip(64, 3, "quick_gelu"), clip(128, 4, "gelu", pools=True)], {}, in_folder=False)


def main() -> None:
    velocity = {"prediction_type": "v_prediction"}
    sd1 = sd1_miniature()
    sd1.long_prompt()
    sd1.rescaled()
    sd1.common_cases(kohya({"unet": "unet", "text_encoder": "te"}))

    small = {"norm_num_groups": 8, "attention_head_dim": [2, 3]}
    model = unet([32, 48], [1, 1], cross_attention_dim=32, use_linear_projection=True, **small)
    sd2 = Miniature("sd2", model, [clip(32, 3, "gelu", heads=4)], velocity, in_folder=True)
    sd2.rescaled()
    sd2.text("karras", scheduler="karras")
    sd2.common_cases(lambda owner, name: f"{owner}.{name}")

    sdxl = sdxl_miniature()
    sdxl.long_prompt()
    encoding = sdxl.pipeline()
    encoding.register_to_config(force_zeros_for_empty_prompt=False)
    sdxl.save("no-negative", sdxl.run(negative_prompt=""), sdxl.run.variant("no-zeros", encoding)(negative_prompt=""))
    prefixes = {"unet": "unet", "text_encoder": "te1", "text_encoder_2": "te2"}
    sdxl.common_cases(kohya(prefixes, lambda name: original_name(sdxl.parts["unet"], f"{name}.").rstrip(".")))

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
    tiny.text()

    # SDXL's folder, slimmed as SSD-1B is, and distilled as an LCM.
    slim = {"mid_block_type": "UNetMidBlock2D", "transformer_layers_per_block": [[1], [2, 1]], "time_cond_proj_dim": 16}
    slim |= {"reverse_transformer_layers_per_block": [[1, 1, 3], [1]]}
    encoders = [clip(16, 2, "quick_gelu", heads=2), clip(32, 3, "gelu", pools=True, heads=2)]
    lcm = Miniature("lcm", unet([32, 48], [0, 1], **small, **slim, **xl_settings(48, 32, 8)), encoders, {}, True)
    lcm.run = lcm.run.variant("scheduler", lcm.pipeline("LCM"))
    lcm.text(cfg_scale=8)


if __name__ == "__main__":
    with torch.no_grad():
        main()
