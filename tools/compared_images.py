"""How compare.py runs the image models, with what each of diffusers' pipelines needs to do the same job as reel."""

import inspect
import itertools
import math
import re
from functools import wraps
from pathlib import Path
from typing import Any
from unittest import mock

import diffusers
import numpy as np
import torch
import transformers
from comparison import Family, Options, Sampling, Tensors, as_tokens, latent_statistics
from diffusers.loaders import lora_conversion_utils, lora_pipeline
from diffusers.models.autoencoders.vae import DiagonalGaussianDistribution
from diffusers.pipelines.flux.pipeline_flux_kontext import PREFERRED_KONTEXT_RESOLUTIONS
from diffusers.pipelines.qwenimage import pipeline_qwenimage_edit, pipeline_qwenimage_edit_plus
from PIL import Image
from safetensors.torch import load_file

SYSTEM_TURN = "<|im_start|>system\n{{ messages[0].content[0].text }}<|im_end|>\n{{ '' }}"


def mean_after_draw(distribution: Any, generator: torch.Generator) -> torch.Tensor:
    """reel encodes an init image to the mean. It draws the sample's noise all the same, to keep a seed's sequence."""
    torch.randn(distribution.mean.shape, generator=generator)
    return distribution.mean


class ImageFamily(Family):
    takes = "init-img strength mask"
    has_img2img = True  # in diffusers

    def pipeline(self) -> str:
        if self.args.mask and not self.args.init_img:
            raise ValueError("--mask needs --init-img")
        if self.args.init_img and self.args.ref_image:
            raise ValueError("give --init-img or --ref-image, not both")
        if self.args.init_img:
            self.strength()
        task = "Inpaint" if self.args.mask else "Img2Img" if self.args.init_img and self.has_img2img else ""
        return super().pipeline().replace("Pipeline", f"{task}Pipeline")

    def prepare(self, pipe: Any) -> Options:
        a = self.args
        self.patch(DiagonalGaussianDistribution, "sample", mean_after_draw)
        if a.init_img:
            return {"strength": self.strength(), "mask_image": a.mask and Image.open(a.mask)}
        references = [Image.open(path) for path in a.ref_image or []]
        return {"image": references[0] if len(references) == 1 else references or None}

    def img2img(self, pipe: Any, clean: torch.Tensor, pack: Any) -> Options:
        """For a model that diffusers has no such pipeline for. The others draw once for the VAE, and then the noise."""
        noise = [torch.randn(clean.shape, generator=self.generator) for _ in range(2)][1].to(clean)
        latents, set_timesteps, steps = pack(noise).clone(), pipe.scheduler.set_timesteps, self.args.steps

        @wraps(set_timesteps)
        def mix(*args: Any, **kwargs: Any) -> None:  # only then are the shifted sigmas known
            set_timesteps(*args, **kwargs)
            latents.copy_(pack((1 - pipe.scheduler.sigmas[0]) * clean + pipe.scheduler.sigmas[0] * noise))

        self.patch(pipe.scheduler, "set_timesteps", mix)
        sigmas = self.index.get("sample_sigmas") or np.linspace(1, 1 / steps, steps).tolist()
        skipped = int(len(sigmas) - len(sigmas) * self.strength())
        return {"latents": latents, "sigmas": sigmas[skipped:], "image": None, "strength": None}

    def unpacked(self, pipe: Any, latent: torch.Tensor) -> torch.Tensor:
        """As [1, channels, ...]."""
        return latent

    def stages_of(self, pipe: Any, result: Any, *samplings: Sampling) -> Tensors:
        x0, latent = (self.unpacked(pipe, t) for t in (self.x0(*samplings), self.latent))
        stages = {"sigmas": samplings[0].sigmas, "x0.video": as_tokens(x0), "latent.video": latent}
        return {name: t for name, t in stages.items() if len(t)} | {"frames": result.images}  # an LCM has no sigmas

    def x0(self, sampling: Sampling) -> torch.Tensor:
        return sampling.flow_x0()


def weighted_chunks(pipe: Any, prompt: str) -> list[list[tuple[int, float]]]:
    """The ids and weights of a prompt in AUTOMATIC1111's syntax, in chunks of up to 75."""
    pieces = re.split(r"(\\[][()\\]|:\s*-?[\d.]+\s*\)|[][()]|\bBREAK\b)", prompt)
    weights = np.ones(len(pieces))
    opened: dict[str, list[int]] = {"(": [], "[": []}
    for i, piece in enumerate([*pieces, *")]" * len(pieces)]):  # a bracket left open runs to the end
        if piece in opened:
            opened[piece].append(i)
        elif piece == "]" and opened["["]:
            weights[opened["["].pop() : i] /= 1.1
        elif piece.endswith(")") and piece != "\\)" and opened["("]:
            weights[opened["("].pop() : i] *= float(piece[1:-1] or 1.1)
        else:
            continue
        pieces[i : i + 1] = [""]
    parts: list[list[tuple[int, float]]] = [[]]
    texts = (pair for pair in zip(pieces, weights, strict=False) if pair[0])
    for (is_break, weight), run in itertools.groupby(texts, lambda pair: (pair[0] == "BREAK", pair[1])):
        text = pipe.maybe_convert_prompt(re.sub(r"\\([][()\\])", r"\1", "".join(t for t, _ in run)), pipe.tokenizer)
        if is_break:
            parts.append([])
        else:
            parts[-1] += [(token, float(weight)) for token in pipe.tokenizer.encode(text, add_special_tokens=False)]
    return [part[at : at + 75] for part in parts for at in range(0, max(len(part), 1), 75)]


class StableDiffusion(ImageFamily):
    """Both programs sample with Euler or its ancestral form, unless the folder is an LCM's."""

    defaults = Family.defaults | {"cfg_scale": 7.0, "sampling_method": "euler", "scheduler": "discrete"}
    takes = ImageFamily.takes + " sampling-method scheduler guidance-rescale clip-skip embedding"

    def is_xl(self) -> bool:
        return "text_encoder_2" in self.index

    def is_lcm(self) -> bool:
        return self.config("scheduler/scheduler_config.json")["_class_name"] == "LCMScheduler"

    def embeds_guidance(self) -> bool:
        return self.config("unet/config.json").get("time_cond_proj_dim") is not None

    def flags(self) -> Options:
        flags = {"guidance": self.args.cfg_scale, "cfg-scale": 1} if self.embeds_guidance() else super().flags()
        return flags | ({"sampling-method": "lcm", "scheduler": "lcm"} if self.is_lcm() else {})

    def load(self, **components: Any) -> Any:
        pipe = super().load(**{"add_watermarker": False} if self.is_xl() else {"safety_checker": None})
        if not self.is_lcm():
            kind = "EulerAncestral" if self.args.sampling_method == "euler_a" else "Euler"
            own = {"timestep_spacing": "linspace", "use_karras_sigmas": self.args.scheduler == "karras"}
            pipe.scheduler = getattr(diffusers, f"{kind}DiscreteScheduler").from_config(pipe.scheduler.config, **own)
        for path in self.args.embedding or []:
            for key, vectors in load_file(path).items():
                suffix = "_2" if key == "clip_g" else ""
                parts = {name: getattr(pipe, name + suffix) for name in ("text_encoder", "tokenizer")}
                pipe.load_textual_inversion(vectors, token=key if key.startswith("<") else path.stem, **parts)
        return pipe

    def encode(self, pipe: Any, chunk: list[tuple[int, float]]) -> tuple[torch.Tensor, torch.Tensor | None]:
        """A chunk's weighted states, and SDXL's pooled output. diffusers takes only text, so hooks put the ids in."""
        a, hooks = self.args, []
        for suffix in ["", "_2"][: 1 + self.is_xl()]:
            own = getattr(pipe, f"tokenizer{suffix}")
            ids = [own.bos_token_id, *(token for token, _ in chunk), own.eos_token_id, *[own.pad_token_id] * 75]
            inputs = torch.tensor([ids[:77]], device=a.device)
            hooks.append(getattr(pipe, f"text_encoder{suffix}").register_forward_pre_hook(lambda *_, ids=inputs: ids))
        usual = 2 if self.is_xl() or pipe.text_encoder.config.hidden_act == "gelu" else 1
        skip = max((a.clip_skip or usual) - usual, -self.is_xl()) or None
        plain = {"num_images_per_prompt": 1, "do_classifier_free_guidance": False}
        vars(pipe.text_encoder)["text_model"] = pipe.text_encoder  # which transformers 5 dropped
        encoded = pipe.encode_prompt(prompt="", device=a.device, clip_skip=skip, **plain)
        for hook in hooks:
            hook.remove()
        weights = torch.tensor([1, *(weight for _, weight in chunk), *[1] * 76][:77]).to(encoded[0])
        return encoded[0] * weights[:, None], encoded[2] if self.is_xl() else None

    def prompts(self, pipe: Any) -> Options:
        """Weights, chunks and a negative prompt's CLIP skip are not in diffusers, so those go in as embeddings."""
        a = self.args
        texts = {"": a.prompt} | ({} if self.embeds_guidance() else {"negative_": a.negative_prompt.strip()})
        chunks = {side: weighted_chunks(pipe, text) for side, text in texts.items()}
        length = math.lcm(*map(len, chunks.values()))
        if length == 1 and not a.clip_skip and not re.search(r"[][()\\]", "".join(texts.values())):
            return {"negative_prompt": texts.get("negative_") or None}
        options: Options = {"prompt": None, "negative_prompt": None}
        for side in (side for side, text in texts.items() if text or not side or not self.is_xl()):  # or it has zeros
            states, pooled = zip(*(self.encode(pipe, chunk) for chunk in chunks[side]), strict=True)
            # diffusers needs equal lengths, and attention gives the same result if every key is repeated.
            options[f"{side}prompt_embeds"] = torch.cat(states * (length // len(states)), 1)
            options[f"{side}pooled_prompt_embeds"] = pooled[0]
            self.stages.setdefault("context.video", torch.cat(states, 1)[0])
        return options

    def prepare(self, pipe: Any) -> Options:
        self.record("context.video", pipe.unet, lambda inputs, _: inputs["encoder_hidden_states"][-1])
        guidance = {"guidance_scale": self.args.cfg_scale, "guidance_rescale": self.args.guidance_rescale}
        return super().prepare(pipe) | self.prompts(pipe) | guidance

    def x0(self, sampling: Sampling) -> torch.Tensor:
        return sampling.first[1]


class ControlNet(StableDiffusion):
    defaults = StableDiffusion.defaults | {"control_strength": 1.0}
    takes, needs = StableDiffusion.takes + " control-image control-strength", "control-image"

    def prepare(self, pipe: Any) -> Options:
        control = {"control_image" if self.args.init_img else "image": Image.open(self.args.control_image)}
        return super().prepare(pipe) | control | {"controlnet_conditioning_scale": self.args.control_strength}


class ZImage(ImageFamily):
    def prepare(self, pipe: Any) -> Options:
        (states,), _ = pipe.encode_prompt(self.args.prompt, do_classifier_free_guidance=False)
        length = len(states) + -len(states) % 32  # a longer negative prompt pads the batch further
        self.record("context.video", pipe.transformer.context_refiner[-1], lambda _, embeds: embeds[0, :length])
        return super().prepare(pipe) | {"guidance_scale": self.args.cfg_scale - 1}  # diffusers counts it from 0


class Klein(ImageFamily):
    """diffusers guides only the base model, and against an empty prompt. It inpaints with the image as a reference."""

    takes = ImageFamily.takes + " ref-image"

    def flags(self) -> Options:
        scale = 1 if self.index.get("is_distilled") else self.args.cfg_scale
        return {"cfg-scale": scale, "ref-image": self.args.ref_image or self.args.init_img}

    def prepare(self, pipe: Any) -> Options:
        self.record("context.video", pipe.transformer.context_embedder, lambda _, embeds: embeds[0])
        return super().prepare(pipe) | {"guidance_scale": self.args.cfg_scale, "negative_prompt": None}

    def unpacked(self, pipe: Any, latent: torch.Tensor) -> torch.Tensor:
        return latent.mT


def at_width(module: Any, function: str, width: int) -> Any:
    """One of diffusers' converters for another width than FLUX.1's, which they have written into them."""
    scope, source = dict(vars(module)), inspect.getsource(getattr(module, function))
    exec(source.replace("3072", str(width)).replace("12288", str(4 * width)), scope)
    return scope[function]


class Flux(ImageFamily):
    defaults = Family.defaults | {"guidance": 3.5}
    takes = ImageFamily.takes + " guidance"

    def is_schnell(self) -> bool:
        return not self.config("transformer/config.json").get("guidance_embeds")

    def flags(self) -> Options:
        return super().flags() | ({"guidance": None} if self.is_schnell() else {})

    def load_lora(self, pipe: Any, path: Path, **options: Any) -> None:
        name = "_convert_kohya_flux_lora_to_diffusers"
        with mock.patch.object(lora_pipeline, name, at_width(lora_conversion_utils, name, pipe.transformer.inner_dim)):
            super().load_lora(pipe, path, **options)

    def prepare(self, pipe: Any) -> Options:
        self.record("context.video", pipe.transformer.context_embedder, lambda _, embeds: embeds[0])
        guidance = {"true_cfg_scale": self.args.cfg_scale, "guidance_scale": self.args.guidance}
        return super().prepare(pipe) | guidance | {"max_sequence_length": 256 if self.is_schnell() else 512}

    def unpacked(self, pipe: Any, latent: torch.Tensor) -> torch.Tensor:
        return pipe._unpack_latents(latent, self.args.height, self.args.width, pipe.vae_scale_factor)


class Kontext(Flux):
    defaults = Flux.defaults | {"ref_resolution": 1024}
    takes = "guidance ref-image ref-resolution"

    def prepare(self, pipe: Any) -> Options:
        a = self.args
        options: Options = super().prepare(pipe) | {"max_area": a.width * a.height, "_auto_resize": False}
        if image := options["image"]:  # diffusers has the sizes only for a resolution of 1024
            size = min(PREFERRED_KONTEXT_RESOLUTIONS, key=lambda s: abs(s[0] / s[1] - image.width / image.height))
            scaled = [max(side * a.ref_resolution // 1024 // 16, 1) * 16 for side in size]
            options["image"] = image.resize(scaled, Image.Resampling.LANCZOS)
        return options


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


class QwenImage(ImageFamily):
    def flags(self) -> Options:
        own = {"ref-resolution": self.resolution()} if self.args.ref_image else {}
        return super().flags() | own | ({"steps": None} if self.index.get("sample_sigmas") else {})

    def resolution(self) -> int:
        return self.args.ref_resolution or round(math.sqrt(self.args.width * self.args.height))

    def load(self, **components: Any) -> Any:
        if "processor" in self.index:
            tokenizer = transformers.Qwen2Tokenizer.from_pretrained(self.args.folder / "processor")
            components["processor"] = processor_of(isinstance(self, QwenImage21), tokenizer)
        return super().load(**components)

    def prepare(self, pipe: Any) -> Options:
        return super().prepare(pipe) | {"true_cfg_scale": self.args.cfg_scale}

    def unpacked(self, pipe: Any, latent: torch.Tensor) -> torch.Tensor:
        return pipe._unpack_latents(latent, self.args.height, self.args.width, pipe.vae_scale_factor)


class QwenImageEdit(QwenImage):
    takes, needs = "ref-image ref-resolution", "ref-image"

    def restore_positions(self, encoder: Any) -> None:
        """The pipelines do not say which tokens are images, and Qwen2.5-VL then gives all the positions of text."""
        image = encoder.config.image_token_id
        self.before(encoder, lambda inputs: inputs.update(mm_token_type_ids=(inputs["input_ids"] == image).int()))

    def prepare(self, pipe: Any) -> Options:
        self.restore_positions(pipe.text_encoder)
        area, usual = self.resolution() ** 2, pipeline_qwenimage_edit.calculate_dimensions
        self.patch(pipeline_qwenimage_edit_plus, "VAE_IMAGE_SIZE", area)  # both have a resolution of 1024 written in
        self.patch(pipeline_qwenimage_edit, "calculate_dimensions", lambda _, ratio: usual(area, ratio))
        return super().prepare(pipe)


class QwenImage21(QwenImage):
    defaults = Family.defaults | {"image_mode": "RGBA"}
    takes, has_img2img = "init-img strength ref-image ref-resolution", False

    def prepare(self, pipe: Any) -> Options:
        options = super().prepare(pipe) | {"output_resolution": self.resolution()}
        if self.args.init_img:
            pixels = pipe.image_processor.preprocess(Image.open(self.args.init_img))[:, :, None]
            clean = pipe._encode_vae_image(pixels.to(pipe.device, pipe.dtype), None)
            options |= self.img2img(pipe, clean, lambda latent: latent.flatten(2).mT)
        return options


class Krea(ImageFamily):
    takes, has_img2img = "init-img strength", False

    def flags(self) -> Options:
        return super().flags() | {"preset": "turbo" if self.index["is_distilled"] else "raw"}

    def prepare(self, pipe: Any) -> Options:
        options = super().prepare(pipe) | {"guidance_scale": self.args.cfg_scale - 1}  # diffusers counts it from 0
        if self.args.init_img:
            pixels = pipe.image_processor.preprocess(Image.open(self.args.init_img))[:, :, None]
            mean, std = latent_statistics(pipe.vae)
            clean = (pipe.vae.encode(pixels.to(mean)).latent_dist.mean - mean) / std
            options |= self.img2img(pipe, clean, lambda latent: pipe._pack_latents(latent, 1, 16, *clean.shape[3:]))
        return options

    def unpacked(self, pipe: Any, latent: torch.Tensor) -> torch.Tensor:
        return pipe._unpack_latents(latent, self.args.height, self.args.width)
