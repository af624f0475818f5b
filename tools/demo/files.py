"""Writes and reads the five model files, under LTX-2.3's tensor names."""

import json
import re
from collections.abc import Callable
from pathlib import Path

import gguf
import torch
from networks import Config, Model
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

TRANSFORMER = "demo-distilled.gguf"
GEMMA = "gemma.gguf"
PROJECTIONS = "projections.safetensors"
VIDEO_VAE = "video_vae.safetensors"
AUDIO_VAE = "audio_vae.safetensors"

Rules = list[tuple[str, str | Callable[[re.Match[str]], str]]]

ATTENTION: Rules = [(r"\.norm_([qk])\.", r".\1_norm.")]
STATISTICS: Rules = [(r"latents_(mean|std)", r"per_channel_statistics.\1-of-means")]

# The start of a name in `Model`, the file that holds such tensors, and the substitutions that give the stored name.
LAYOUT: list[tuple[str, str, Rules]] = [
    (
        "transformer.",
        TRANSFORMER,
        [
            *ATTENTION,
            (r"proj_in", "patchify_proj"),
            (r"^(audio_)?time_embed", r"\1adaln_single"),
            (r"prompt_adaln", "prompt_adaln_single"),
            (r"av_cross_attn_(video|audio)_scale_shift", r"av_ca_\1_scale_shift_adaln_single"),
            (r"av_cross_attn_(?:video|audio)_(a2v|v2a)_gate", r"av_ca_\1_gate_adaln_single"),
            (r"(video|audio)_a2v_cross_attn_scale_shift_table", r"scale_shift_table_a2v_ca_\1"),
        ],
    ),
    (
        r"connectors.(?=\w+_connector)",
        TRANSFORMER,
        [*ATTENTION, ("_connector", "_embeddings_connector"), ("transformer_blocks", "transformer_1d_blocks")],
    ),
    ("connectors.", PROJECTIONS, [(r"(\w+)_text_proj_in", r"text_embedding_projection.\1_aggregate_embed")]),
    (
        "gemma.",
        GEMMA,
        [
            ("embed_tokens", "token_embd"),
            (r"^norm", "output_norm"),
            (r"^layers", "blk"),
            (r"self_attn\.o_proj", "attn_output"),
            (r"self_attn\.([qkv])_proj", r"attn_\1"),
            (r"self_attn\.([qk])_norm", r"attn_\1_norm"),
            (r"mlp\.(\w+)_proj", r"ffn_\1"),
            ("input_layernorm", "attn_norm"),
            ("post_attention_layernorm", "post_attention_norm"),
            ("pre_feedforward_layernorm", "ffn_norm"),
            ("post_feedforward_layernorm", "post_ffw_norm"),
        ],
    ),
    (
        "video_vae.",
        VIDEO_VAE,
        [
            *STATISTICS,
            (r"down_blocks\.(\d)\.resnets", lambda m: f"down_blocks.{2 * int(m[1])}.res_blocks"),
            (r"down_blocks\.(\d)\.downsamplers\.0", lambda m: f"down_blocks.{2 * int(m[1]) + 1}"),
            (r"encoder\.mid_block\.resnets", "encoder.down_blocks.8.res_blocks"),
            (r"up_blocks\.(\d)\.resnets", lambda m: f"up_blocks.{2 * int(m[1]) + 2}.res_blocks"),
            (r"up_blocks\.(\d)\.upsamplers\.0", lambda m: f"up_blocks.{2 * int(m[1]) + 1}"),
            (r"decoder\.mid_block\.resnets", "decoder.up_blocks.0.res_blocks"),
        ],
    ),
    ("(?=audio_vae.)", AUDIO_VAE, STATISTICS),
    (
        "(?=vocoder.)",
        AUDIO_VAE,
        [
            ("conv_in", "conv_pre"),
            ("conv_out", "conv_post"),
            ("act_out", "act_post"),
            ("upsamplers", "ups"),
            ("resnets", "resblocks"),
            (r"downsample\.filter", "downsample.lowpass.filter"),
        ],
    ),
]


def locate(name: str) -> tuple[str, str]:
    """Returns the file and the stored name of one of `Model`'s tensors."""
    for prefix, file, rules in LAYOUT:
        if match := re.match(prefix, name):
            name = name[match.end() :]
            for pattern, replacement in rules:
                name = re.sub(pattern, replacement, name)
            return file, name
    raise KeyError(name)


def norm_offset(file: str, name: str) -> int:
    """A GGUF stores Gemma's norm weights with the 1 already added."""
    return int(file == GEMMA and name.endswith("norm.weight"))


def write_gguf(writer: gguf.GGUFWriter, tensors: dict[str, Tensor]) -> None:
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    for name, tensor in tensors.items():
        kind = gguf.GGMLQuantizationType.F32
        if tensor.ndim == 2 and name.endswith(".weight"):
            at_the_edge = re.search("patchify_proj|proj_out", name)
            kind = gguf.GGMLQuantizationType.F16 if at_the_edge else gguf.GGMLQuantizationType.Q8_0
        writer.add_tensor(name, gguf.quantize(tensor.numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gemma_writer(path: Path, model: Model) -> gguf.GGUFWriter:
    keys = model.config["gemma3"]
    writer = gguf.GGUFWriter(path, "gemma3")
    writer.add_type("model")
    writer.add_name("reel demo text encoder")
    for key, value in keys.items():
        writer.add_uint32(f"gemma3.{key}", value)
    writer.add_context_length(131072)
    writer.add_value_length(keys["attention.key_length"])
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_sliding_window(1024)
    writer.add_rope_freq_base(1e6)
    writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
    writer.add_rope_scaling_factor(8.0)
    writer.add_tokenizer_model("llama")
    writer.add_tokenizer_pre("default")
    tokens, scores, kinds = zip(*model.pieces, strict=True)
    writer.add_token_list(tokens)
    writer.add_token_scores(scores)
    writer.add_token_types(kinds)
    writer.add_pad_token_id(0)
    writer.add_eos_token_id(1)
    writer.add_bos_token_id(2)
    writer.add_unk_token_id(3)
    writer.add_add_bos_token(True)
    writer.add_add_eos_token(False)
    writer.add_add_space_prefix(False)
    return writer


def write(model: Model, folder: Path) -> None:
    """Writes the GGUFs with Q8_0 matrices and the safetensors in F16."""
    contents: dict[str, dict[str, Tensor]] = {}
    for key, tensor in model.state_dict().items():
        file, name = locate(key)
        contents.setdefault(file, {})[name] = tensor.cpu().contiguous() + norm_offset(file, name)

    def config(*sections: str) -> str:
        return json.dumps({section: model.config[section] for section in sections})

    folder.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(folder / TRANSFORMER, "ltxv")
    writer.add_string("config", config("transformer"))
    write_gguf(writer, contents[TRANSFORMER])
    write_gguf(gemma_writer(folder / GEMMA, model), contents[GEMMA])
    for file, metadata in {
        PROJECTIONS: {"license": "MIT"},
        VIDEO_VAE: {"license": "MIT", "config": config("vae")},
        AUDIO_VAE: {"license": "MIT", "config": config("audio_vae", "vocoder")},
    }.items():
        save_file({name: tensor.half() for name, tensor in contents[file].items()}, folder / file, metadata)


def read(folder: Path) -> Model:
    """Builds an f32 model from the files alone."""
    readers = {file: gguf.GGUFReader(folder / file) for file in (TRANSFORMER, GEMMA)}
    keys = {key: field.contents() for key, field in readers[GEMMA].fields.items()}
    config: Config = json.loads(readers[TRANSFORMER].fields["config"].contents())
    config["gemma3"] = {key.removeprefix("gemma3."): value for key, value in keys.items() if key.startswith("gemma3.")}
    for file in (VIDEO_VAE, AUDIO_VAE):
        config |= json.loads(safe_open(folder / file, "pt").metadata()["config"])
    pieces = zip(*(keys[f"tokenizer.ggml.{key}"] for key in ("tokens", "scores", "token_type")), strict=True)
    model = Model(config, list(pieces))

    contents = {file: load_file(folder / file) for file in (PROJECTIONS, VIDEO_VAE, AUDIO_VAE)}
    for file, reader in readers.items():
        contents[file] = {t.name: torch.tensor(gguf.dequantize(t.data, t.tensor_type)) for t in reader.tensors}
    state = {}
    for key in model.state_dict():
        file, name = locate(key)
        state[key] = contents[file].pop(name).float() - norm_offset(file, name)
    unused = [name for tensors in contents.values() for name in tensors]
    if unused:
        raise ValueError(f"{folder} holds tensors that the model has no place for: {unused}")
    model.load_state_dict(state)
    return model.eval().requires_grad_(False)
