"""The demo's prompts, their rewordings, and the vocabulary that spells them."""

import itertools
import random
import string

COLORS = ("red", "green", "blue", "yellow")
SHAPES = ("ball", "square")
DIRECTIONS = ("moving left", "moving right", "rising", "falling")
TONES = ("low", "high")
ATTRIBUTES = (COLORS, SHAPES, DIRECTIONS, TONES)

# One index per attribute. An index one past the last choice means that the prompt leaves it open.
Labels = tuple[int, ...]

SYNONYMS = {
    "ball": ("circle", "disc"),
    "square": ("box", "block"),
    "moving left": ("going left", "moving to the left", "moves left", "sliding left"),
    "moving right": ("going right", "moving to the right", "moves right", "sliding right"),
    "rising": ("moving up", "going up", "rises"),
    "falling": ("moving down", "going down", "falls"),
    "low": ("deep", "low pitched"),
    "high": ("high pitched",),
}
TONE_CLAUSES = (" with a {} tone", " with a {} sound", ", {} tone", " and a {} beep", ", with a {} tone")
OPENINGS = ("the ", "one ", "", "a video of a ", "a picture of a ", "a bright ")
SETTINGS = (" on a dark background", " on a black ground", " slowly")

BOS = 2
NORMAL, CONTROL, BYTE = 1, 3, 6
SPACE = "\u2581"


def canonical() -> list[tuple[str, Labels]]:
    """Returns the 64 prompts of the demo's grammar."""
    prompts = []
    for labels in itertools.product(*(range(len(choices)) for choices in ATTRIBUTES)):
        color, shape, direction, tone = (choices[i] for choices, i in zip(ATTRIBUTES, labels, strict=True))
        prompts.append((f"a {color} {shape} {direction} with a {tone} tone", labels))
    return prompts


def reworded(rng: random.Random) -> tuple[str, Labels]:
    """Returns a random prompt with synonyms, missing clauses, capitals or a meaningless word."""
    labels = tuple(len(choices) if rng.random() < 0.15 else rng.randrange(len(choices)) for choices in ATTRIBUTES)
    words = [(*choices, "")[i] for choices, i in zip(ATTRIBUTES, labels, strict=True)]
    color, shape, direction, tone = (
        rng.choice(SYNONYMS[word]) if word in SYNONYMS and rng.random() < 0.3 else word for word in words
    )
    nonsense = "".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 7)))
    parts = [part for part in (color, shape or rng.choice(("shape", nonsense)), direction) if part]
    if rng.random() < 0.15:
        parts.insert(rng.randint(0, len(parts)), nonsense)
    text = (rng.choice(OPENINGS) if rng.random() < 0.3 else "a ") + " ".join(parts)
    if rng.random() < 0.15:
        text += rng.choice(SETTINGS)
    if tone:
        text += rng.choice(TONE_CLAUSES if rng.random() < 0.4 else TONE_CLAUSES[:1]).format(tone)
    if rng.random() < 0.4:
        text = text.capitalize()
    return text + ("." if rng.random() < 0.4 else ""), labels


def corpus(size: int) -> list[tuple[str, Labels]]:
    """Returns training prompts, a third of them in the demo's own grammar."""
    rng = random.Random(size)
    exact = canonical() * (size // 192)
    return exact + [reworded(rng) for _ in range(size - len(exact))]


def vocabulary() -> list[tuple[str, float, int]]:
    """Returns each piece with its score and GGUF token type.

    Every merged piece is a prefix of a word that starts with a space or a capital, so merging grows each word from
    its left end and always reaches the whole word.
    """
    phrases = itertools.chain(*ATTRIBUTES, *SYNONYMS.values(), TONE_CLAUSES, OPENINGS, SETTINGS, ["shape"])
    words = sorted({word for phrase in phrases for word in phrase.split() if word.isalpha()})
    whole = [SPACE + word for word in words] + [word.capitalize() for word in (*COLORS, *SHAPES, "the", "one")]
    merged = sorted({word[:n] for word in whole for n in range(2, len(word) + 1)}, key=lambda p: (len(p), p))
    characters = list(SPACE + string.ascii_letters + ".,")
    return (
        [(piece, -1000.0, CONTROL) for piece in ("<pad>", "<eos>", "<bos>", "<unk>")]
        + [(f"<0x{byte:02X}>", 0.0, BYTE) for byte in range(256)]
        + [(piece, -float(rank), NORMAL) for rank, piece in enumerate(merged + characters)]
    )


class Tokenizer:
    """SentencePiece BPE with byte fallback. Typed control pieces get no special treatment."""

    def __init__(self, pieces: list[tuple[str, float, int]]) -> None:
        self.ids = {piece: i for i, (piece, _, _) in enumerate(pieces)}
        self.scores = {piece: score for piece, score, kind in pieces if kind == NORMAL}

    def __call__(self, text: str) -> list[int]:
        parts = list(text.strip().replace(" ", SPACE))
        while pairs := [
            (-self.scores[a + b], i) for i, (a, b) in enumerate(itertools.pairwise(parts)) if a + b in self.scores
        ]:
            _, i = min(pairs)
            parts[i : i + 2] = [parts[i] + parts[i + 1]]
        ids = [BOS]
        for part in parts:
            ids += [self.ids[part]] if part in self.scores else [self.ids[f"<0x{b:02X}>"] for b in part.encode()]
        return ids
