"""Writes the files and expected values of the Go tests, with implementations that owe nothing to reel.

Run from the repository's root. The values for the whole pipeline come from demo/reference.py.
"""

import io
import json
import random
from pathlib import Path

import gguf
import numpy as np
import sentencepiece
import torch
from safetensors.torch import save_file
from transformers import Gemma3Config, Gemma3ForConditionalGeneration

QUANTIZED = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"]
QUANTIZED += ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "MXFP4", "NVFP4", "TQ1_0", "TQ2_0"]
WORDS = "a the red fox runs through snow while camera follows it rain window café 雨 の 朝 aaaa Slow zoom, light."
WHOLE = ["<b>", "</b>", "\n", "\n\n", "\t", "▁▁", "▁▁▁", "<start_of_turn>"]
PROMPTS = [
    "",
    "the red fox runs through the snow",
    "Slow zoom, a café window: 雨の朝 🙂",
    "aaaaaaa aaa",
    "a  fox   runs     through\n\n\nrain\tand <b>snow</b><start_of_turn>",
    "<0x41> < b> unknown QXZ",
]


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def stored_types(folder: Path) -> None:
    """Random blocks of every type, each beside the values that gguf-py or PyTorch reads from it."""
    rng = np.random.default_rng(1)
    writer = gguf.GGUFWriter(folder / "types.gguf", "test")
    writer.add_custom_alignment(64)
    writer.add_string("text", "naïve")
    writer.add_int16("negative", -7)
    writer.add_uint64("large", 1 << 40)
    writer.add_bool("flag", True)
    writer.add_array("words", ["a", "bc"])
    writer.add_array("numbers", [0.5, -2.0])
    writer.add_array("nested", [[1, 2], [3]])
    for name in [*QUANTIZED, "F16", "BF16"]:
        kind = gguf.GGMLQuantizationType[name]
        block, size = gguf.GGML_QUANT_SIZES[kind]
        blocks: list[np.ndarray] = []
        while len(blocks) < 1024 // block:
            candidate = rng.integers(0, 256, size, np.uint8)
            if name == "NVFP4":
                candidate[:4] &= 127  # its scales have no sign
            with np.errstate(all="ignore"):
                if np.isfinite(gguf.quants.dequantize(candidate, kind)).all():
                    blocks.append(candidate)
        data = np.concatenate(blocks).reshape(2, -1)
        writer.add_tensor(name, data, raw_dtype=kind)
        writer.add_tensor(f"{name}.values", gguf.quants.dequantize(data, kind))
    finish(writer)

    torch.manual_seed(1)
    fp8 = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn).reshape(2, 2, 64)
    ties = torch.tensor([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11, 65519, 65520, 2**-25, 3 * 2**-25])
    wide = torch.cat([ties, torch.randn(1000) * 2 ** (torch.rand(1000) * 50 - 30)])
    tensors = {"F8_E4M3": fp8, "F8_E4M3.values": fp8.float(), "scalar": torch.tensor(2.5), "wide": wide}
    for name, dtype in {"F8_E5M2": torch.float8_e5m2, "F8_E8M0": torch.float8_e8m0fnu}.items():
        tensors |= {name: fp8.view(dtype).clone(), f"{name}.values": fp8.view(dtype).float()}
    tensors |= {"wide.F16": wide.half(), "wide.BF16": wide.bfloat16()}
    save_file(tensors, folder / "types.safetensors", {"text": "naïve"})


def vocabulary(folder: Path) -> None:
    """A small vocabulary trained with Gemma's options, in each of three formats, and SentencePiece's ids."""
    rng = random.Random(1)
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(" ".join(rng.choices(WORDS.split(), k=8)) for _ in range(500)),
        model_writer=model,
        model_type="bpe",
        vocab_size=380,
        byte_fallback=True,
        character_coverage=1.0,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        user_defined_symbols=WHOLE,
        pad_id=0,
        eos_id=1,
        bos_id=2,
        unk_id=3,
        eos_piece="<eos>",
        bos_piece="<bos>",
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    sp = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = [sp.id_to_piece(i) for i in range(sp.vocab_size())]
    kinds = [
        2 if sp.is_unknown(i) else 3 if sp.is_control(i) else 6 if sp.is_byte(i) else 4 if piece in WHOLE else 1
        for i, piece in enumerate(pieces)
    ]
    writer = gguf.GGUFWriter(folder / "vocabulary.gguf", "gemma3")
    writer.add_token_list([piece.replace("▁", " ") if piece in WHOLE else piece for piece in pieces])
    writer.add_token_scores([sp.get_score(i) for i in range(len(pieces))])
    writer.add_token_types(kinds)
    finish(writer)
    added = [{"id": i, "content": piece} for i, piece in enumerate(pieces) if kinds[i] in (2, 3, 4)]
    file = {"added_tokens": added, "model": {"type": "BPE", "vocab": {piece: i for i, piece in enumerate(pieces)}}}
    (folder / "tokenizer.json").write_text(json.dumps(file, ensure_ascii=False))
    cases = [{"prompt": prompt, "ids": [2, *sp.encode(prompt)]} for prompt in PROMPTS]
    (folder / "cases.json").write_text(json.dumps(cases, ensure_ascii=False))


def gemma_folder(folder: Path) -> None:
    """A random Gemma 3 with a vision tower, in shards, as transformers saves it, and its hidden states."""
    torch.manual_seed(1)
    text = {
        "vocab_size": 32,
        "hidden_size": 16,
        "intermediate_size": 24,
        "num_hidden_layers": 7,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "query_pre_attn_scalar": 8,
        "sliding_window": 1024,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    }
    vision = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    vision |= {"image_size": 4, "patch_size": 2}
    model = Gemma3ForConditionalGeneration(Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(0, 0.3)
        ids = torch.randint(0, 32, (1, 21))
        states = model.model.language_model(ids, output_hidden_states=True).hidden_states
    model.save_pretrained(folder / "folder", max_shard_size="50KB")
    (folder / "folder" / "generation_config.json").unlink()
    save_file({"ids": ids[0].int(), "states": torch.cat(states)}, folder / "states.safetensors")
    gemma_in_fp8(model, ids, folder)


@torch.no_grad()
def gemma_in_fp8(model: Gemma3ForConditionalGeneration, ids: torch.Tensor, folder: Path) -> None:
    """The same model as one file in ComfyUI's layout, with every weight in FP8, and its states after that rounding."""

    def text(content: bytes) -> torch.Tensor:
        return torch.tensor(list(content), dtype=torch.uint8)

    tensors = {"vision_model.post_layernorm.weight": torch.ones(4)}
    for name, weight in model.model.language_model.named_parameters(prefix="model"):
        scale = weight.abs().max() / 448 if weight.dim() == 2 else torch.tensor(1.0)
        tensors[name] = (weight / scale).to(torch.float8_e4m3fn)
        weight.copy_(tensors[name].float() * scale)
        if weight.dim() == 2:
            tensors[name + "_scale"] = scale
            tensors[name.removesuffix("weight") + "comfy_quant"] = text(b'{"format": "float8_e4m3fn"}')
    save_file(tensors, folder / "fp8_scaled.safetensors")
    states = model.model.language_model(ids, output_hidden_states=True).hidden_states
    save_file({"ids": ids[0].int(), "states": torch.cat(states)}, folder / "fp8_states.safetensors")


if __name__ == "__main__":
    for package, write in {
        "weights": stored_types,
        "models/encoders/tokenizer": vocabulary,
        "models/encoders/gemma": gemma_folder,
    }.items():
        testdata = Path(package) / "testdata"
        testdata.mkdir(exist_ok=True)
        write(testdata)
