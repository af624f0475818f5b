"""Writes MiniMax-H3's manifests, and the miniature with its expected values.

Run it from the repository's root. It also has the family's parts of compare_blocks.py and time_peers.py.
"""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import seeded
import torch
from cases import Cases, audio_file, tensor_file, video_file
from comparison import Blocks, Tensors, random_network, thinned
from diffusers import (
    AutoencoderKLMiniMaxH3,
    AutoencoderKLMiniMaxH3Audio,
    MiniMaxH3ModularPipeline,
    MiniMaxH3Scheduler,
    MiniMaxH3Transformer3DModel,
)
from diffusers.loaders.single_file_utils import convert_minimax_h3_transformer_checkpoint_to_diffusers
from peer_networks import Networks, Pass
from PIL import Image
from safetensors.torch import save_file
from transformers import Qwen2VLImageProcessorPil, Qwen3VLConfig, Qwen3VLForConditionalGeneration
from vocabularies import qwen_tokenizer

FOLDER = Path("models/h3/testdata")
PROMPT = "A fox says <d>[English] Hello!</d> 一只猫"
# Qwen3-VL's tokens after <|im_end|>, and then the maker's seven.
EXTRA_TOKENS = """<|object_ref_start|> <|object_ref_end|> <|box_start|> <|box_end|> <|quad_start|> <|quad_end|>
<|vision_start|> <|vision_end|> <|vision_pad|> <|image_pad|> <|video_pad|> <tool_call> </tool_call> <|fim_prefix|>
<|fim_middle|> <|fim_suffix|> <|fim_pad|> <|repo_name|> <|file_sep|> <tool_response> </tool_response> <think> </think>
<d> </d> <|cutoff|> <|lyrics_start|> <|lyrics_end|> <|caption_start|> <|caption_end|>"""
ORIGINAL_NAMES = {
    r"^proj_in": "video_patch_proj",
    r"^audio_proj_in": "audio_patch_proj",
    r"^proj_out": "final_layer.video_out",
    r"^audio_proj_out": "final_layer.audio_out",
    r"^norm_out.norm": "final_layer.norm",
    r"^norm_out.linear": "final_layer.adaln_proj.linear",
    r"^context_embedder": "condition_proj",
    r"linear_1": "proj_in",
    r"linear_2": "proj_out",
    r"(transformer|refiner)_blocks": "blocks",
    r"to_[qkv]\b": "qkv_proj",
    r"norm_([qk])\b": r"\1_norm",
    r"to_out.0": "out_proj",
    r"ff.net.0.proj": "mlp.fc1",
    r"ff.net.2": "mlp.fc2",
}
# Without these, nearly every audio sample clips, and the text encoder's 50 layers magnify BF16's rounding tenfold.
DAMPING = {"conv_post.weight_g": 2**-8, "o_proj.weight": 2**-5, "down_proj.weight": 2**-5}
# These bring the miniature to the real model's range: 1e5 after the text's projection and in the input of fc2, and
# millions in the residual stream.
GAINS: dict[str, float] = {
    "context_embedder.weight": 2**16,
    "to_out.0.weight": 2**21,
    "net.0.proj.weight": 2**8,
    "net.2.weight": 2**6,
}


def scale(module: torch.nn.Module, gains: dict[str, float]) -> None:
    for name, weight in module.named_parameters():
        weight *= next((gain for ending, gain in gains.items() if name.endswith(ending)), 1)


def original_sources(transformer: MiniMaxH3Transformer3DModel) -> dict[str, list[str]]:
    """The diffusers tensors whose rows make each original one. The halves of fc1 also change places."""
    sources: dict[str, list[str]] = {}
    for name in transformer.state_dict():
        original = name
        for pattern, replacement in ORIGINAL_NAMES.items():
            original = re.sub(pattern, replacement, original)
        sources.setdefault(original, []).append(name)
    return sources


def original(transformer: MiniMaxH3Transformer3DModel) -> Tensors:
    """The weights as single files have them, checked by having diffusers convert them back."""
    own = transformer.state_dict()
    tensors = {name: torch.cat([own[part] for part in parts]) for name, parts in original_sources(transformer).items()}
    tensors |= {name: t.roll(len(t) // 2, 0) for name, t in tensors.items() if "fc1" in name}
    back = convert_minimax_h3_transformer_checkpoint_to_diffusers(dict(tensors), transformer.config)
    assert back.keys() == own.keys()
    assert all(t.is_meta or torch.equal(t, own[name]) for name, t in back.items())
    return tensors | {"rope.inv_freq": transformer.rope.inv_freq.float()}


def qwen(text: dict[str, Any], vision: dict[str, Any], sections: list[int]) -> Qwen3VLForConditionalGeneration:
    rope = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": sections, "mrope_interleaved": True}
    vision |= {"out_hidden_size": text["hidden_size"]}
    return Qwen3VLForConditionalGeneration(
        Qwen3VLConfig(text_config=text | {"rope_parameters": rope}, vision_config=vision)
    )


def type_in_gguf(name: str) -> torch.dtype:
    """As in the public dump of a pruned Q8_0 file; int8 stands for Q8_0."""
    for pattern, dtype in {
        "adaln_proj": torch.float16,
        r"(qkv_proj|out_proj|fc\d|patch_proj).weight": torch.int8,
        "norm|condition_proj": torch.bfloat16,
    }.items():
        if re.search(pattern, name):
            return dtype
    return torch.float32


def real_manifests() -> None:
    text = {"hidden_size": 5120, "num_hidden_layers": 50, "num_attention_heads": 64, "num_key_value_heads": 8}
    with torch.device("meta"):
        whole, pruned = MiniMaxH3Transformer3DModel().bfloat16(), MiniMaxH3Transformer3DModel(time_embed_dim=8)
        encoder = qwen(text | {"intermediate_size": 25600}, {}, [24, 20, 20]).bfloat16()
        vae = AutoencoderKLMiniMaxH3().half()
        table = {"adaln_t_table": torch.empty(1025, 8)}
    seeded.TYPES[torch.int8] = "Q8_0"
    tensors = {name: t for name, t in original(pruned).items() if "time_embedder" not in name} | table
    tensors = {name: t.to(type_in_gguf(name)) for name, t in tensors.items()}
    assert len(tensors) == 532
    seeded.write_manifest(Path("assets"), "minimax_h3_fl2va_pruned-Q8_0.gguf", tensors)
    seeded.write_manifest(Path("assets"), "minimax_h3_text_encoder", encoder.state_dict())
    seeded.write_manifest(Path("assets"), "minimax_h3_vae", vae.state_dict())
    seeded.write_manifest(FOLDER, "minimax_h3_fl2va_bf16.safetensors", original(whole))
    seeded.write_manifest(FOLDER, "transformer", whole.state_dict())


def small_networks() -> dict[str, Any]:
    """The heads have the real size, and the time embedding that of a pruned file."""
    depths = {"num_layers": 2, "num_refiner_layers": 2, "time_embed_hidden_dim": 32, "time_embed_dim": 8}
    transformer = MiniMaxH3Transformer3DModel(2, 128, 128, ffn_dim=256, text_dim=32, **depths)
    text = {"hidden_size": 32, "num_hidden_layers": 51, "num_attention_heads": 2, "num_key_value_heads": 1}
    vision = {"depth": 2, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "deepstack_visual_indexes": [0]}
    return {
        "transformer": transformer,
        "text_encoder": qwen(text | {"head_dim": 16, "intermediate_size": 32}, vision, [4, 2, 2]),
        "vae": AutoencoderKLMiniMaxH3(
            block_out_channels=(8,) * 6,
            layers_per_block=1,
            norm_num_groups=2,
            decoder_num_layers=1,
            decoder_num_attention_heads=1,
        ),
        "audio_vae": AutoencoderKLMiniMaxH3Audio(
            encoder_dim=2,
            latent_dim=64,
            num_attention_heads=2,
            decoder_dim=32,
            decoder_rates=(10, 10, 8),
            decoder_kernel_sizes=(20, 20, 16),
            resblock_kernel_sizes=(3,),
            resblock_dilation_sizes=((1, 3, 5),),
            latents_mean=[0.125] * 32,
            latents_std=[0.5] * 32,
        ),
    }


def pipeline_of(parts: dict[str, Any]) -> tuple[MiniMaxH3ModularPipeline, Qwen2VLImageProcessorPil]:
    tokenizer = qwen_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": EXTRA_TOKENS.split()})
    assert tokenizer.convert_tokens_to_ids(["<|image_pad|>", "<d>"]) == [151655, 151669]
    images = {"patch_size": 16, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    image_processor = Qwen2VLImageProcessorPil(size={"shortest_edge": 2**16, "longest_edge": 2**24}, **images)
    schedulers = {"scheduler": MiniMaxH3Scheduler(shift=12), "audio_scheduler": MiniMaxH3Scheduler(shift=3)}
    pipe = MiniMaxH3ModularPipeline()
    pipe.update_components(tokenizer=tokenizer, **parts, **schedulers)
    pipe.update_components(reference_image_short_edge=256, canvas_short_edge=256)
    return pipe, image_processor


def cases_of(name: str, parts: dict[str, Any]) -> Cases:
    pipe, images = pipeline_of(parts)
    run = Cases(name, pipe, prompt=PROMPT, width=96, height=64, frames=22, steps=3, seed=7)
    images.save_pretrained(run.folder / "processor")
    return run


def miniature() -> tuple[Cases, dict[str, Any]]:
    """Its folder, and its networks."""
    parts = small_networks()
    transformer = parts["transformer"]
    tensors = {name: t for part, module in parts.items() for name, t in seeded.fill(module, f"{part}.").items()}
    for module in parts.values():
        scale(module, DAMPING)
    del tensors["text_encoder.lm_head.weight"]
    seeded.write_manifest(FOLDER, "miniature", tensors)
    layouts = {"transformer.": original_sources(transformer)}
    (FOLDER / "single_files.json").write_text(json.dumps(layouts, separators=(",", ":")) + "\n")

    run = cases_of("h3", parts)
    files = [*run.folder.glob("*index.json"), *run.folder.glob("*/scheduler_config.json")]
    files += [run.folder / part / "config.json" for part in parts]
    configs = {str(f.relative_to(run.folder)): json.loads(f.read_text().replace(str(run.folder), ".")) for f in files}
    seeded.write_json(FOLDER / "configs.json", configs)
    transformer.save_pretrained(run.folder / "transformer_ref")
    return run, parts


def time_table(transformer: MiniMaxH3Transformer3DModel) -> Tensors:
    """What a pruned file has in place of the time embedder."""
    times = torch.linspace(0, 1, 1025, device=transformer.device)
    return {"adaln_t_table": torch.nn.functional.silu(transformer.time_embedder(transformer.time_proj(times)))}


def pruned_file(transformer: MiniMaxH3Transformer3DModel) -> Tensors:
    tensors = {name: t for name, t in original(transformer).items() if "time_embedder" not in name}
    return tensors | time_table(transformer)


def write_blocks(folder: Path, **own: Any) -> None:
    """The miniature, with some networks replaced."""
    parts = small_networks()
    for part, module in parts.items():
        seeded.fill(module, f"{part}.")
        scale(module, DAMPING | {"conv_post.weight_g": 0.25, "weight_g": 0.6})  # or the waveform magnifies errors
    pipe, images = pipeline_of(parts | own)
    pipe.save_pretrained(str(folder))
    images.save_pretrained(folder / "processor")


def blocks(folder: Path, tiny: bool) -> Blocks:
    heads, width, hidden = (2, 256, 256) if tiny else (56, 5376, 14336)
    sizes = {"num_layers": 2, "num_refiner_layers": 1, "time_embed_hidden_dim": 32, "time_embed_dim": 8}
    network = random_network(
        lambda: MiniMaxH3Transformer3DModel(heads, 128, width, ffn_dim=hidden, text_dim=32, **sizes)
    )
    write_blocks(folder, transformer=network)
    return Blocks("--width 864 --height 480 --frames 124", ("int8",), single_file=pruned_file)


def blocks_vae(folder: Path, tiny: bool) -> Blocks:
    """Two blocks of the video decoder, after a narrow transformer."""
    sizes = {"block_out_channels": (32,) * 6, "decoder_num_attention_heads": 2 if tiny else 32}
    write_blocks(folder, vae=random_network(lambda: AutoencoderKLMiniMaxH3(decoder_num_layers=2, **sizes)))
    return Blocks("--width 864 --height 480 --frames 39", ())


def peer(networks: Networks) -> Pass:
    """A pruned MiniMax-H3 at 864x480 with 124 frames, after a prompt of one token."""
    heads, width, hidden, video = (2, 256, 256, 32) if networks.tiny else (56, 5376, 14336, 37 * 15 * 27)
    network = networks.random(
        lambda: MiniMaxH3Transformer3DModel(
            heads, 128, width, num_layers=1, num_refiner_layers=0, ffn_dim=hidden, time_embed_dim=8
        )
    )  # reel runs the refiner once, with the text encoder
    network.rope.inv_freq.fill_(0.1)
    network.transformer_blocks = networks.repeated(network.transformer_blocks, 50)
    counts = {"text": 1, "audio": 414, "video": video}
    inputs = networks.noise((video, 96), (counts["audio"], 32), (counts["text"], 5120))
    rows = torch.arange(sum(counts.values()), device=networks.device)
    layout = dict(zip([f"{name}_indices" for name in counts], rows.split(list(counts.values())), strict=True))
    tags = torch.tensor([1, 2, 0]).repeat_interleave(torch.tensor(list(counts.values()))).to(networks.device)
    layout |= {"token_tags": tags, "timestep_indices": tags // 2, "position_ids": rows[:, None].expand(-1, 3)}
    timesteps = torch.tensor([0.2, 0.5], device=networks.device)
    return Pass(lambda: network(*inputs, timesteps, **layout), network.transformer_blocks[:1])


def stripes(width: int, height: int, step: int) -> Image.Image:
    y, x, channel = np.indices((height, width, 3))
    return Image.fromarray(((x * step + y * 3 + channel * 80) % 256).astype(np.uint8))


def save(name: str, stages: Tensors, values: int, decoded: bool = False) -> None:
    kept = {stage: stages[stage] for stage in ["latent.video", "latent.audio", *["frames", "waveform"] * decoded]}
    save_file(thinned(kept, values), FOLDER / f"{name}.safetensors")


def with_lora(run: Cases, name: str, weights: Tensors, prefix: str, adapter: str, alpha: str | None = None) -> None:
    """A LoRA for the blocks' attention and feed-forward."""
    lora = seeded.lora(seeded.matrices(weights, r"blocks\.(?!.*adaln)", prefix), [f"{s}{adapter}" for s in seeded.PEFT])
    seeded.write_manifest(FOLDER, name, lora)
    save(name, run(lora=tensor_file(f"h3-{name}", lora, {"alpha": alpha} if alpha else None)), 200)


def all_videos(run: Cases, parts: dict[str, Any]) -> None:
    save("text", run(frames=39), 1000, decoded=True)
    first, last = stripes(320, 224, 1), stripes(320, 224, 5)
    save("both-frames", run(init_img=first, end_img=last, width=320, height=224), 300)
    save("last-frame", run(end_img=last, width=320, height=224), 300)
    images = [stripes(288, 256, 2), stripes(256, 320, 2)]
    save("references", run(ref_image=images), 300)
    frames, sound = [stripes(288, 256, i) for i in range(30)], seeded.tensor("sound", [2 * 60000]).reshape(-1, 2).T
    videos = [video_file("h3-long", frames, audio=audio_file("h3-short", sound[:, :20100]))]
    videos.append(video_file("h3-silent", frames[:22]))
    audio = audio_file("h3-long", sound)
    save("all-references", run(ref_image=images[0], ref_video=videos, ref_audio=audio, frames=39), 300)

    network = parts["transformer"]
    with_lora(run, "diffusers-lora", network.state_dict(), "", ".default", alpha="2")
    with_lora(run, "comfy-lora", original(network), "diffusion_model.", "")
    with_lora(run, "diffsynth-lora", original(network), "", ".default")

    save_file(time_table(network), FOLDER / "table.safetensors")
    scale(network, GAINS)
    peaks: list[float] = []

    def see_residual(module: Any, _: Any, x: torch.Tensor) -> None:
        if isinstance(module, type(network.transformer_blocks[0])):
            peaks.append(float(x.abs().max()))

    with torch.nn.modules.module.register_module_forward_hook(see_residual):
        save("large", cases_of("h3-large", parts)(), 1000)
    assert max(peaks) > 4e6, peaks


if __name__ == "__main__":
    with torch.no_grad():
        real_manifests()
        all_videos(*miniature())
