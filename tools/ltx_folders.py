"""Writes LTX-2.5's manifests, and miniatures of LTX-2.3 and 2.5 as diffusers saves them, with their expected values.

Run it from the repository's root.
"""

import gzip
import json
import math
from pathlib import Path
from typing import Any

import compare
import diffusers
import ltx_decoder
import seeded
import torch
import transformers
import wan
from cases import Cases, save_image, tensor_file, video_file
from comparison import Family, every
from diffusers.pipelines.ltx2.duration_head import LTX2DurationHead
from diffusers.pipelines.ltx2.pipeline_ltx2_dfr_temporal_refine import _audio_window_for_tile
from diffusers.pipelines.ltx2.utils import STAGE_2_DISTILLED_SIGMA_VALUES, TEMPORAL_ANCESTRAL_ETA
from diffusers.pipelines.ltx2.vocoder import LTX2VocoderWithBWE
from safetensors.torch import save_file

Config = dict[str, Any]
Listing = dict[str, tuple[str, tuple[int, ...]]]  # each tensor's type and shape

FOLDER, ASSETS = Path("models/ltx/testdata"), Path("assets")
PROMPT, NEGATIVE, SEED = "the red fox runs through snow", "rain", 7
NETWORKS = "vae", "audio_vae", "text_encoder", "tokenizer", "connectors", "transformer", "vocoder"
USUAL: Config = {"prompt": PROMPT, "negative_prompt": NEGATIVE, "seed": SEED, "width": 64, "height": 64, "frames": 9}
STRIDES = {"context.video": 37, "context.audio": 37, "frames": 101, "waveform": 13}


def read_manifest(name: str) -> Listing:
    text = gzip.decompress(Path(f"assets/manifests/{name}.tsv.gz").read_bytes()).decode()
    rows = (line.split("\t") for line in text.splitlines())
    return {name: (kind, tuple(int(n) for n in shape.split(",") if n)) for name, kind, shape in rows}


def offsets(listing: Listing) -> dict[str, int]:
    """Where safetensors puts each tensor, the F32 ones first and then by name. The key "" has the end."""
    starts, at = {}, 0
    for name, (kind, shape) in sorted(listing.items(), key=lambda item: (item[1][0] != "F32", item[0])):
        starts[name] = at
        at += math.prod(shape) * {"F32": 4, "BF16": 2}[kind]
    return starts | {"": at}


def as_version_25(listing: Listing, prefix: str) -> Listing:
    kept = {
        name: entry
        for name, entry in listing.items()
        if name.startswith(prefix) and not (name.startswith(f"{prefix}transformer_blocks") and is_video_bias(name))
    }
    return kept | {f"{prefix}keyframes_abs_pos_embedding": ("BF16", (1, 4096))}


def is_video_bias(name: str) -> bool:
    return ".ff." in name and name.endswith("bias")


def gemma4_config(**sizes: Any) -> Any:
    return transformers.Gemma4UnifiedTextConfig(attention_k_eq_v=True, num_global_key_value_heads=1, **sizes)


def real_manifests() -> None:
    """The counts and offsets are those in the dumps of the real files' headers; see assets/manifests/README.md."""
    prefix = "model.diffusion_model."
    transformer = as_version_25(read_manifest("ltx-2.3-22b-dev.safetensors"), prefix)
    starts = offsets(transformer)
    assert (len(transformer), starts[""]) == (4349, 42017512960), (len(transformer), starts[""])
    assert starts[f"{prefix}adaln_single.emb.timestep_embedder.linear_1.bias"] == 18923520
    assert starts[f"{prefix}audio_embeddings_connector.learnable_registers"] == 441634816
    assert starts[f"{prefix}video_embeddings_connector.transformer_1d_blocks.7.ff.net.0.proj.bias"] == 41749036544
    seeded.write_listing(ASSETS, "ltx-2.5-22b-distilled-transformer-bf16.safetensors", transformer)
    quantized = as_version_25(read_manifest("LTX-2.3-22B-distilled-1.1-Q4_K_M.gguf"), "")
    seeded.write_listing(ASSETS, "ltx-2.5-22b-distilled-transformer-Q4_K_M.gguf", quantized)

    sizes = {"hidden_size": 3840, "intermediate_size": 15360, "num_hidden_layers": 48}
    with torch.device("meta"):
        text = transformers.Gemma4UnifiedTextModel(
            gemma4_config(num_attention_heads=16, num_key_value_heads=8, **sizes)
        )
    shapes = {f"model.{name}": tuple(t.shape) for name, t in text.state_dict().items()}
    shapes["audio_projector.embedding_projection.weight"] = 3840, 640
    shapes["multi_modal_projector.embedding_projection.weight"] = 3840, 3840
    shapes["vision_model.pos_embedding"] = 1120, 2, 3840
    layers = {"patch_dense": (3840, 6912), "patch_ln1": (6912,), "patch_ln2": (3840,), "pos_norm": (3840,)}
    layers = {f"vision_model.{name}": shape for name, shape in layers.items()}
    for stream, width in ("video", 4096), ("audio", 2048):
        layers[f"text_embedding_projection.{stream}_aggregate_embed"] = width, 3840 * 49
    for name, shape in layers.items():
        shapes[f"{name}.weight"], shapes[f"{name}.bias"] = shape, shape[:1]
    encoder = {name: ("BF16", shape) for name, shape in shapes.items()}
    starts = offsets(encoder)
    assert (len(encoder), starts[""]) == (686 - 5, 26231582816)  # five more tensors are texts, such as the tokenizer
    assert starts["model.layers.11.self_attn.o_proj.weight"] == 3720933384
    assert starts["model.norm.weight"] == 23819608160
    seeded.write_listing(ASSETS, "gemma4-12b-with-proj-ltx-2.5-bf16.safetensors", encoder)

    vae = read_manifest("ltx-2.3-22b-dev_video_vae.safetensors")
    vae = {name: entry for name, entry in vae.items() if name.startswith("encoder.")}
    vae |= {name: ("BF16", shape) for name, shape in ltx_decoder.real_shapes().items()}
    header = 1472223346 - offsets(vae)[""]  # from the published size
    assert 100 * len(vae) < header < 100 * len(vae) + 50_000, (header, len(vae))  # it has the license too
    seeded.write_listing(ASSETS, "ltx-2.5-video-vae-bf16.safetensors", vae)


def text_encoder(version: str) -> Any:
    sizes: Config = {"vocab_size": 400, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 7}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "sliding_window": 1024}
    if version == "2.5":
        vision: Config = {"mm_embed_dim": 16, "output_proj_dims": 16, "mm_posemb_size": 2, "patch_size": 2}
        text = gemma4_config(global_head_dim=16, **sizes)
        config = transformers.Gemma4UnifiedConfig(text_config=text, vision_config=vision, audio_config={})
        return transformers.Gemma4UnifiedForConditionalGeneration(config)
    sizes |= {"query_pre_attn_scalar": 8, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
    vision = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    vision |= {"image_size": 4, "patch_size": 2}
    gemma3 = transformers.Gemma3Config(text_config=sizes, vision_config=vision, mm_tokens_per_image=4)
    return transformers.Gemma3ForConditionalGeneration(gemma3)


def tokenizer() -> Any:
    """LTX-2.5's own adds no BOS, and Lightricks' pipeline prepends one. Here the tokenizer does."""
    vocabulary = json.loads(Path("models/encoders/tokenizer/testdata/tokenizer.json").read_text())["model"]["vocab"]
    splits = ((piece[:i], piece[i:]) for piece in vocabulary for i in range(1, len(piece)))
    merges = [(left, right) for left, right in splits if left in vocabulary and right in vocabulary]
    return transformers.GemmaTokenizer(vocabulary, merges, add_bos_token=True)


def miniature(version: str) -> Any:
    """Its RoPE has other settings than the real model's, which only the configs tell. So has LTX-2.5's padding."""
    shared: Config = {"rope_type": "split", "rope_theta": 5000.0, "audio_gated_attn": True}
    widths: Config = {"num_attention_heads": 2, "attention_head_dim": 16, "cross_attention_dim": 32}
    widths |= {"audio_num_attention_heads": 2, "audio_attention_head_dim": 8, "audio_cross_attention_dim": 16}
    transformer = diffusers.LTX2VideoTransformer3DModel(
        num_layers=2,
        gated_attn=True,
        cross_attn_mod=True,
        audio_cross_attn_mod=True,
        use_prompt_embeddings=False,
        perturbed_attn=True,
        base_width=1024,
        ff_bias=version == "2.3",
        use_keyframes_abs_pos_embedding=version == "2.5",
        **shared | widths,
    )
    widths = {}
    for stream, size in ("video", 16), ("audio", 8):
        widths |= {f"{stream}_connector_num_attention_heads": 2, f"{stream}_connector_attention_head_dim": size}
        widths |= {f"{stream}_connector_num_layers": 1, f"{stream}_hidden_dim": 2 * size}
    connectors = diffusers.LTX2TextConnectors(
        caption_channels=16,
        text_proj_in_factor=8,
        video_gated_attn=True,
        per_modality_projections=True,
        proj_bias=True,
        connector_rope_base_seq_len=2048,
        **shared | widths,
    )
    vae = diffusers.AutoencoderKLLTX2Video(
        block_out_channels=(32, 32, 32, 32),
        layers_per_block=(1,) * 5,
        decoder_block_out_channels=(16, 32, 32, 64),
        decoder_layers_per_block=(1,) * 5,
        decoder_spatio_temporal_scaling=(True,) * 4,
        decoder_inject_noise=(False,) * 5,
        upsample_type=("spatiotemporal", "spatiotemporal", "temporal", "spatial"),
        upsample_residual=(False,) * 4,
        upsample_factor=(2, 2, 1, 2),
        decoder_causal=False,
        spatial_compression_ratio=32,
        temporal_compression_ratio=8,
        decoder_spatial_padding_mode="reflect" if version == "2.5" else "zeros",
    )
    vocoder = LTX2VocoderWithBWE(
        hidden_channels=16,
        upsample_factors=[16, 10],
        upsample_kernel_sizes=[16, 10],
        resnet_kernel_sizes=[3],
        resnet_dilations=[[2]],
        final_act_fn="clamp",  # as the official pipeline has it
        bwe_hidden_channels=8,
        bwe_upsample_factors=[20, 12],
        bwe_upsample_kernel_sizes=[20, 12],
        bwe_resnet_kernel_sizes=[3],
        bwe_resnet_dilations=[[3]],
    )
    is_dev = version == "2.3"
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(
        use_dynamic_shifting=is_dev,
        shift_terminal=0.1 if is_dev else None,
        base_shift=0.95,
        max_shift=1.5,
        base_image_seq_len=1024,
        max_image_seq_len=2048,
    )
    audio_vae = diffusers.AutoencoderKLLTX2Audio(ch_mult=(1, 1, 1), num_res_blocks=1)
    head = None if is_dev else LTX2DurationHead(32, 16, pooler_hidden_dim=32, mlp_hidden_dim=24)
    networks = vae, audio_vae, text_encoder(version), tokenizer(), connectors, transformer, vocoder
    return diffusers.LTX2Pipeline(scheduler, *networks, duration_head=head)


def save(name: str, stages: dict[str, torch.Tensor], *mistakes: dict[str, torch.Tensor]) -> None:
    save_image(FOLDER / f"{name}.png", stages, *mistakes, limit=40)
    save_file(every(stages, STRIDES) | {"latent.video": stages["latent.video"]}, FOLDER / f"{name}.safetensors")


def durations(head: Any, embeds: tuple[torch.Tensor, ...]) -> None:
    """Each case adds a shift to the last bias, which multiplies the duration."""
    cases, bias = [], head.mlp_out.bias.clone()
    for shift, fps in (0.0, 24), (0.0, 30), (1.5, 24), (2.9, 200), (4.0, 25):
        head.mlp_out.bias.copy_(bias + shift)
        frames = head.predict_num_frames(*embeds, frame_rate=fps, temporal_compression_ratio=8)
        cases.append({"shift": shift, "fps": fps, "frames": frames})
    (FOLDER / "2.5-durations.json").write_text(json.dumps(cases) + "\n")


def temporal_upscaling(pipe: Any, first: Family, embeds: tuple[torch.Tensor, ...]) -> None:
    """Takes a finished case from 24 fps to 48 with the steps of a temporal round. No pipeline omits its keyframes."""
    upscaler = diffusers.LTX2LatentUpsamplerModel(
        mid_channels=32, num_blocks_per_stage=1, spatial_upsample=False, temporal_upsample=True
    )
    tensors = {name: seeded.tensor(name, old.shape) for name, old in upscaler.state_dict().items()}
    upscaler.load_state_dict(tensors)
    seeded.write_manifest(FOLDER, "temporal_upscaler", tensors)
    networks = {name: c for name, c in pipe.components.items() if name in NETWORKS}
    scheduler = diffusers.LTXEulerAncestralRFScheduler(eta=TEMPORAL_ANCESTRAL_ETA)
    refiner = diffusers.LTX2DFRTemporalRefinePipeline(scheduler, temporal_latent_upsampler=upscaler, **networks)
    refiner._interrupt = False

    generator, video = first.generator, first.stages["latent.video"].reshape(1, 128, 2, 2, 2)
    video = refiner.upsample_latents(video, upscaler)
    sigma = STAGE_2_DISTILLED_SIGMA_VALUES[0]
    video = refiner._pack_latents(sigma * torch.randn(video.shape, generator=generator) + (1 - sigma) * video)
    audio = first.stages["latent.audio"].transpose(0, 1).flatten(1)[None]
    generator.manual_seed(SEED + 10000)

    # In the official network each stream's own sigma modulates the attention between them. diffusers takes the other's.
    network, own = pipe.transformer, {}
    hooks = [
        network.register_forward_pre_hook(lambda _, __, kwargs: own.update(kwargs), with_kwargs=True),
        network.av_cross_attn_video_scale_shift.register_forward_pre_hook(lambda *_: (own["sigma"],)),
        network.av_cross_attn_audio_scale_shift.register_forward_pre_hook(lambda *_: (own["audio_sigma"],)),
    ]

    def draw_for_audio(*_: Any) -> Config:  # as reel's sampler does, though the audio is held
        torch.randn(audio.shape, generator=generator)
        return {}

    video, _ = refiner.denoise(
        latents=video,
        conditioning_mask=torch.zeros(1, 12, 1),
        clean_latents=video,
        video_coords=pipe.transformer.rope.prepare_video_coords(1, 3, 2, 2, "cpu", fps=60),
        keyframes_mask=(torch.arange(12) < 4).float()[None, :, None],
        prompt_embeds=embeds[0],
        audio_prompt_embeds=embeds[1],
        prompt_attention_mask=None,
        sigmas=STAGE_2_DISTILLED_SIGMA_VALUES,
        frame_rate=60,
        audio_latents=_audio_window_for_tile(audio, 0, 17, 48, 9 / 24, 60, 25),
        freeze_audio=True,
        generator=generator,
        callback_on_step_end=draw_for_audio,
    )
    for hook in hooks:
        hook.remove()
    audio = audio[0].unflatten(1, (8, 16)).transpose(0, 1)
    trace = {"latent.video": video[0].T.contiguous(), "latent.audio": audio.contiguous()}
    save_file(trace, FOLDER / "2.5-temporal.safetensors")


def miniatures() -> None:
    save("2.3", Cases("ltx-2.3", seeded.reloaded(miniature("2.3"), FOLDER, "2.3"), **USUAL)(steps=3))

    pipe = seeded.reloaded(miniature("2.5"), FOLDER, "2.5")
    run = Cases("ltx-2.5", pipe, **USUAL)
    first = run.family()
    stages = compare.run_diffusers(first)

    latent = stages["latent.video"].reshape(128, 2, 2, 2)
    pixels = ltx_decoder.decode(ltx_decoder.in_subfolder(FOLDER), latent, torch.Generator().manual_seed(SEED))
    decoded = save_image(FOLDER / "2.5-diffusion.png", {"frames": pixels})
    save_file(every(decoded, {"frames": 101}), FOLDER / "2.5-diffusion.safetensors")

    embeds = pipe.connectors(*pipe.encode_prompt(PROMPT, do_classifier_free_guidance=False)[:2])[:2]
    durations(pipe.duration_head, embeds)
    temporal_upscaling(pipe, first, embeds)
    for eta in 1.0, 0.5:
        parts = pipe.components | {"scheduler": diffusers.LTXEulerAncestralRFScheduler(eta=eta)}
        latent = run.variant(f"eta-{eta}", diffusers.LTX2Pipeline(**parts))()["latent.video"]
        save_file({"latent.video": latent}, FOLDER / f"2.5-eta-{eta}.safetensors")

    # pipeline/edit_test.go makes the same IC-LoRA and control video.
    layer, shapes = "transformer_blocks.0.attn1.to_v", {"A": (4, 32), "B": (32, 4)}
    factors = {f"diffusion_model.{layer}.lora_{k}.weight": seeded.tensor(f"{layer}.{k}", s) for k, s in shapes.items()}
    lora = tensor_file("ltx-control", factors, {"reference_downscale_factor": "2"})
    followed = run(lora=lora, control_video=video_file("ltx-control", [wan.pattern(i, 32, 32) for i in range(9)]))
    save_file(every(followed, {"frames": 101, "waveform": 13}), FOLDER / "2.5-control.safetensors")

    pipe.transformer.keyframes_abs_pos_embedding.zero_()  # the test must see the first frame's mark
    save("2.5", stages, run.variant("unmarked", pipe)())


if __name__ == "__main__":
    real_manifests()
    with torch.no_grad():
        miniatures()
