"""Writes the expected values of ControlNets, an inpainting UNet and textual inversions on the miniatures of
sd_values.py, and lists the tensors of the published ControlNets. Run from the repository's root.

It also has ControlNet's parts of compare_blocks.py and time_peers.py.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffusers
import seeded
import torch
from cases import tensor_file
from comparison import Blocks, Options, random_network
from diffusers import ControlNetModel
from diffusers.loaders.single_file_utils import convert_controlnet_checkpoint
from diffusers.models.attention import BasicTransformerBlock
from image_vaes import kl
from peer_networks import Networks, Pass
from PIL import Image
from sd_layouts import TESTDATA, Tensors, clip, original_name, prefixed, unet, xl_settings
from sd_values import BETAS, sd1_miniature, sdxl_miniature
from vocabularies import clip_tokenizer


def controlnet(widths: list[int], attends: list[int], **config: Any) -> ControlNetModel:
    """attends has a 1 for each level with transformers."""
    kinds = ["CrossAttn" * a + "DownBlock2D" for a in attends]
    return ControlNetModel(block_out_channels=widths, down_block_types=kinds, **config)


def original_controlnet(model: ControlNetModel) -> Tensors:
    """The weights under their original names, checked by having diffusers convert them back."""

    def original(name: str) -> str:
        name = re.sub(r"controlnet_down_blocks\.(\d+)", r"zero_convs.\1.0", name)
        name = re.sub(
            r"controlnet_cond_embedding\.blocks\.(\d)", lambda m: f"input_hint_block.{2 * int(m[1]) + 2}", name
        )
        name = name.replace("controlnet_cond_embedding.conv_in", "input_hint_block.0")
        name = name.replace("controlnet_cond_embedding.conv_out", "input_hint_block.14")
        return original_name(model, name.replace("controlnet_mid_block", "middle_block_out.0"))

    own = model.state_dict()
    tensors = prefixed("control_model.", {original(name): t for name, t in own.items()})
    back = convert_controlnet_checkpoint(dict(tensors), model.config)
    assert back.keys() == own.keys() and all(t is own[name] for name, t in back.items())
    return tensors


def published() -> None:
    sd1 = controlnet([320, 640, 1280, 1280], [1, 1, 1, 0], cross_attention_dim=768)
    sdxl = xl_networks(False, [1, 2, 10], 2048, 1280)[1]()
    for where, name, tensors in [
        (TESTDATA, "control_v11p_sd15_canny_fp16.safetensors", original_controlnet(sd1)),
        (Path("assets"), "controlnet-canny-sdxl-1.0", sdxl.state_dict()),
    ]:
        seeded.write_manifest(where, name, {key: t.half() for key, t in tensors.items()})


def amplify_hint(model: ControlNetModel) -> None:
    """Doubles the kernels that the control image goes through. Eight layers with SiLU would leave little of it."""
    for name, weight in model.controlnet_cond_embedding.named_parameters():
        if name.endswith("weight"):
            weight.mul_(2)


def sd1_cases(source: Image.Image, mask: Image.Image, hint: Image.Image) -> None:
    sd1 = sd1_miniature()
    control = controlnet([64, 64, 96], [1, 1, 0], cross_attention_dim=64, conditioning_embedding_out_channels=[8] * 4)
    listed = original_controlnet(control)
    seeded.write_manifest(TESTDATA, "sd1-controlnet", listed)
    tensors = {name: seeded.tensor(name, t.shape) for name, t in listed.items()}
    control.load_state_dict(convert_controlnet_checkpoint(tensors, control.config))
    amplify_hint(control)
    run = sd1.run.variant("controlnet", sd1.pipeline(controlnet=control))
    mistakes = run(control_image=hint), run(control_image=source, control_strength=0.5)
    sd1.save("control", run(control_image=hint, control_strength=0.5), *mistakes)

    prompt, toy = "a lovely <toy> on a red sofa", tensor_file("toy", {"<toy>": seeded.tensor("<toy>", [3, 64])})
    sd1.save("inversion", sd1.run(prompt=prompt, embedding=toy), sd1.run(prompt=prompt))

    model = sd1.parts["unet"]
    model.conv_in = torch.nn.Conv2d(9, 64, 3, padding=1)
    seeded.fill(model.conv_in, "model.diffusion_model.input_blocks.0.0.")
    model.register_to_config(in_channels=9)
    run, job = sd1.run.variant("inpainting", sd1.pipeline()), {"mask": mask, "sampling_method": "euler_a"}
    sd1.save("inpainting-model", run(init_img=source, strength=1, **job), run(init_img=hint, strength=1, **job))
    run = sd1.run.variant("inpainting-controlnet", sd1.pipeline(controlnet=control))
    job |= {"init_img": source, "control_image": hint}
    sd1.save("inpainting-control", run(**job), run(control_strength=0, **job))


def sdxl_cases(source: Image.Image, hint: Image.Image) -> None:
    sdxl, xl = sdxl_miniature(), xl_settings(192, 128, 16)

    # Its second level has transformers without blocks, as SDXL's smaller ControlNets do, and its heads are its own.
    own = {"transformer_layers_per_block": [0, 0, 1], "attention_head_dim": [1, 1, 4]}
    control = controlnet([64, 64, 128], [0, 1, 1], conditioning_embedding_out_channels=[8] * 4, **own, **xl)
    seeded.write_manifest(TESTDATA, "sdxl-controlnet", seeded.fill(control, "controlnet."))
    amplify_hint(control)
    run = sdxl.run.variant("controlnet", sdxl.pipeline(controlnet=control))
    config = json.loads((run.folder / "controlnet/config.json").read_text())
    seeded.write_json(TESTDATA / "sdxl-controlnet.json", {"controlnet/config.json": config})
    sdxl.save("control", run(init_img=source, control_image=hint), run(init_img=source, control_image=source))

    prompts = {"prompt": "a mystyle cat", "negative_prompt": "blurry, mystyle"}
    vectors = {key: seeded.tensor(key, [2, width]) for key, width in [("clip_l", 64), ("clip_g", 128)]}
    sdxl.save("inversion", sdxl.run(embedding=tensor_file("mystyle", vectors), **prompts), sdxl.run(**prompts))


def xl_networks(tiny: bool, depths: list[int], prompt: int, pooled: int) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """What builds SDXL's UNet, and its ControlNet."""
    widths, heads = ([32, 64, 64], [1, 1, 1]) if tiny else ([320, 640, 1280], [5, 10, 20])
    config = xl_settings(prompt, pooled, 256) | {"attention_head_dim": heads, "transformer_layers_per_block": depths}
    return lambda: unet(widths, [0, 1, 1], **config), lambda: controlnet(widths, [0, 1, 1], **config)


def small_parts(vae: Any) -> Options:
    """The rest of an SDXL pipeline, for a UNet whose prompt has 192 values and its pooled one 128."""
    parts = {"vae": vae, "text_encoder": clip(64, 3, "quick_gelu"), "text_encoder_2": clip(128, 4, "gelu", pools=True)}
    for part in parts.values():
        seeded.fill(part)
    tokenizers = {"tokenizer": clip_tokenizer(), "tokenizer_2": clip_tokenizer()}
    tokenizers["tokenizer_2"].pad_token = "!"
    return parts | tokenizers | {"scheduler": diffusers.EulerDiscreteScheduler(**BETAS), "add_watermarker": False}


def blocks(folder: Path, tiny: bool) -> Blocks:
    """Both networks have all their levels, with one block in each transformer."""
    model, control = (random_network(build) for build in xl_networks(tiny, [1, 1, 1], 192, 128))
    amplify_hint(control)
    parts = small_parts(kl((32,) * 4, scaling_factor=0.13025))
    diffusers.StableDiffusionXLControlNetPipeline(unet=model, controlnet=control, **parts).save_pretrained(folder)
    return Blocks(f"--width=1024 --height=1024 --control-image={TESTDATA}/source.png", formats=())


def peer(networks: Networks) -> Pass:
    depths, side = ([1, 1, 1], 16) if networks.tiny else ([1, 2, 10], 128)
    model, control = (networks.random(build) for build in xl_networks(networks.tiny, depths, 2048, 1280))
    control.controlnet_cond_embedding = torch.nn.Identity()  # reel runs it once, before sampling
    hint_shape = (model.config.block_out_channels[0], side, side)
    latent, hint, prompt, pooled, time_ids = networks.noise((4, side, side), hint_shape, (77, 2048), (1280,), (6,))
    inputs = latent, torch.tensor(500.0, device=networks.device), prompt
    added = {"added_cond_kwargs": {"text_embeds": pooled, "time_ids": time_ids}}

    def run() -> object:
        skips, middle = control(*inputs, hint, return_dict=False, **added)
        return model(*inputs, down_block_additional_residuals=skips, mid_block_additional_residual=middle, **added)

    return Pass(run, [m for m in (*model.modules(), *control.modules()) if isinstance(m, BasicTransformerBlock)])


def main() -> None:
    with torch.device("meta"):
        published()
    source, mask = Image.open(TESTDATA / "source.png"), Image.open(TESTDATA / "mask.png")
    sd1_cases(source, mask, mask.convert("RGB"))
    sdxl_cases(source, mask.convert("RGB"))


if __name__ == "__main__":
    with torch.no_grad():
        main()
