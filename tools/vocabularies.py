"""Writes the merge lists in assets/vocabularies, and the ids that transformers gives with the full tokenizers.

Run from the repository's root, with the two sources that the lists' README names:

    python tools/vocabularies.py open_clip/bpe_simple_vocab_16e6.txt.gz tokenizer-qwen3/models
"""

import bz2
import json
import random
import sys
from pathlib import Path

from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoTokenizer, CLIPTokenizer, Qwen2Tokenizer

LISTS = Path("assets/vocabularies")
CLIP_MERGES = 49152 - 256 - 2
PROMPTS = [
    "",
    "a photo of an Astronaut riding a horse on Mars, 4K, f/1.8!",
    "I'm sure they'LL say it's the dog's, isn't it? We'd 've ''s o'clock '",
    "2024 was 3.14159 times ½ of Ⅻ, x²+1=١٢٣",
    "  two  spaces,   three\tand\t\ta tab \n\n line\r\nend  ",
    "no\u00a0break\u3000wide\u2003 \u2028 \x85\x0b\x1c\u200b zero",
    "一只戴着红色围巾的猫，坐在雪地里。雨の朝、カフェの窓 고양이",
    "Привет, МИР! ΟΔΥΣΣΕΥΣ İstanbul STRAẞE مرحبا بالعالم नमस्ते दुनिया สวัสดี",
    "cafe\u0301 café \u212b \u1112\u1161\u11ab ﬁne",
    "🙂🙂 👨‍👩‍👧 🇫🇷 ❤️x 1️⃣",
    "(masterpiece:1.2), [[blurry]]... --- ***\n!!!\n\n&amp; #tag @me snake_case",
    "a<|endoftext|>b <|startoftext|> <|im_start|>user\n<think> </think><|im_end",
    "a" * 67 + " " * 40 + "supercalifragilisticexpialidocious",
]


def merges_of(name: str) -> list[tuple[str, str]]:
    lines = bz2.decompress((LISTS / f"{name}.txt.bz2").read_bytes()).decode().split("\n")
    return [(left, right) for left, right in (line.split(" ") for line in lines)]


def numbered(tokens: list[str]) -> dict[str, int]:
    return {token: i for i, token in enumerate(tokens)}


def clip_tokenizer() -> CLIPTokenizer:
    """CLIP's tokenizer, whose ids are defined by its merges."""
    letters, merges = sorted(ByteLevel.alphabet()), merges_of("clip")
    tokens = [*letters, *(f"{x}</w>" for x in letters), *map("".join, merges), "<|startoftext|>", "<|endoftext|>"]
    return CLIPTokenizer(vocab=numbered(tokens), merges=merges, model_max_length=77)


def qwen_tokenizer() -> Qwen2Tokenizer:
    """Qwen3's tokenizer, as far as a user's turn in a chat needs it."""
    merges = merges_of("qwen")
    tokens = [*sorted(ByteLevel.alphabet()), *map("".join, merges), "<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokenizer = Qwen2Tokenizer(vocab=numbered(tokens), merges=merges, extra_special_tokens=tokens[-2:])
    tokenizer.chat_template = "<|im_start|>user\n{{ messages[0].content }}<|im_end|>\n<|im_start|>assistant\n{{ '' }}"
    return tokenizer


def main(clip_file: Path, qwen_folder: Path) -> None:
    qwen_merges = json.loads((qwen_folder / "tokenizer.json").read_text())["model"]["merges"]
    for name, lines in {
        "clip": bz2.decompress(clip_file.read_bytes()).decode().split("\n")[1 : 1 + CLIP_MERGES],
        "qwen": [" ".join(pair) for pair in qwen_merges],
    }.items():
        (LISTS / f"{name}.txt.bz2").write_bytes(bz2.compress("\n".join(lines).encode()))

    clip, qwen = clip_tokenizer(), AutoTokenizer.from_pretrained(qwen_folder)
    rng = random.Random(1)
    text = "".join(PROMPTS[:-1])
    jumbled = ["".join(text[at : at + 3] for at in rng.sample(range(len(text)), 12)) for _ in range(40)]
    cases = []
    for prompt in PROMPTS + jumbled:
        ids = {name: t.encode(prompt, add_special_tokens=False) for name, t in {"clip": clip, "qwen": qwen}.items()}
        cases.append(json.dumps({"prompt": prompt, **ids}, ensure_ascii=False, separators=(",", ":")))
    Path("models/encoders/tokenizer/testdata/bpe.json").write_text("[\n" + ",\n".join(cases) + "\n]\n")

    chat = [{"role": "user", "content": PROMPTS[1]}]
    options = {"add_generation_prompt": True, "enable_thinking": True, "return_dict": False}
    assert qwen_tokenizer().apply_chat_template(chat, **options) == qwen.apply_chat_template(chat, **options)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
