"""Writes the expected values of the text encoders' tests with trained weights, which it downloads (1.3 GB), and a
small unigram vocabulary with the ids that SentencePiece gives.

Run from the repository's root.
"""

import io
import json
from pathlib import Path

import sentencepiece
import torch
import transformers

REPO = "google/flan-t5-base"
STRIDE = 211  # of the states that are kept
PROMPTS = [
    "A red fox runs through deep snow at dawn, while the camera tracks it from the side. " * 8,
    "A red fox runs through deep snow.",
    "  Caf\u00e9 na\u00efve, cafe\u0301: 3.14159 \uff21\uff22 \ufb01sh\u2026\tx\u00b2\nend",
    "\u96ea\u4e2d\u7684 fox \U0001f98a\U0001f98a<extra_id_0> antidisestablishmentarianism",
    "",
]


def t5() -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(REPO)
    encoder = transformers.T5EncoderModel.from_pretrained(REPO, dtype=torch.float32)
    cases = [{"Prompt": prompt, "IDs": tokenizer(prompt).input_ids} for prompt in PROMPTS]
    for case in cases[:2]:
        result = encoder(torch.tensor([case["IDs"]]), output_hidden_states=True)
        assert max(state.abs().max() for state in result.hidden_states) > 65504, "no state passes F16's range"
        case["States"] = [float(f"{v:.7g}") for v in result.last_hidden_state.flatten()[::STRIDE]]
    path = Path("models/encoders/t5/testdata/trained.json")
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(cases, separators=(",", ":")) + "\n")


def decoder_only() -> None:
    repo = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    model = transformers.AutoModel.from_pretrained(repo, dtype=torch.float32)
    cases = [{"IDs": tokenizer(prompt).input_ids} for prompt in PROMPTS[:2]]
    for case in cases:
        result = model(torch.tensor([case["IDs"]]), output_hidden_states=True)
        assert max(state.abs().max() for state in result.hidden_states) > 1e4, "no state is an outlier"
        case["States"] = [float(f"{v:.7g}") for v in result.last_hidden_state.flatten()[::STRIDE]]
    Path("models/encoders/qwenvl/testdata/trained.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n")


def small_vocabulary() -> None:
    """It falls back on bytes and normalizes nothing."""
    model, folder = io.BytesIO(), Path("models/encoders/tokenizer/testdata")
    options = {"vocab_size": 300, "byte_fallback": True, "normalization_rule_name": "identity", "minloglevel": 2}
    text = [PROMPTS[0], "the snow foxes track the deer", "a red camera runs"]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text), model_writer=model, hard_vocab_limit=False, **options
    )
    (folder / "unigram.model").write_bytes(model.getvalue())
    reader = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    prompts = ["the foxes run  through the deep", "\u96ea\u4e2d q \U0001f98a cameras", ""]
    (folder / "unigram.json").write_text(json.dumps({p: reader.encode(p, add_eos=True) for p in prompts}) + "\n")


if __name__ == "__main__":
    with torch.no_grad():
        t5()
        decoder_only()
    small_vocabulary()
