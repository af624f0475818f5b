"""Measures how often the exported model generates the video and audio that the prompt asks for."""

import argparse
import random
from collections import defaultdict
from pathlib import Path

import files
import prompts
import synthetic
import torch
from PIL import Image
from sampler import Size, generate, tokenize
from scores import outline, score_audio, score_video
from torch import Tensor


def stills(labels: Tensor, size: Size) -> Tensor:
    scenes = synthetic.Scenes.in_view(labels, size.width, size.frames, torch.full((len(labels), 1), 4.0))
    return scenes.paint(scenes.distance(torch.zeros(1), size.width, 1))[:, :, 0]


def complete_rewordings(count: int, seed: int) -> list[tuple[str, prompts.Labels]]:
    rng = random.Random(seed)
    found: list[tuple[str, prompts.Labels]] = []
    while len(found) < count:
        text, labels = prompts.reworded(rng)
        if all(i < len(choices) for i, choices in zip(labels, prompts.ATTRIBUTES, strict=True)):
            found.append((text, labels))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--seeds", type=int, default=1, help="videos for each of the 64 prompts")
    parser.add_argument("--frames", type=int, default=25)
    parser.add_argument("--image", action="store_true", help="image-to-video, from a drawn first frame")
    parser.add_argument("--reworded", action="store_true", help="use other wordings of the prompts")
    parser.add_argument("--bf16", action="store_true", help="round matmul inputs to bf16, except in the vocoder")
    parser.add_argument("--sheet", type=Path, help="write five frames of 16 videos to this image")
    args = parser.parse_args()

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = files.read(args.model).to(device)
    size = Size(frames=args.frames)
    cases = complete_rewordings(64 * args.seeds, 1) if args.reworded else prompts.canonical() * args.seeds
    batch = 32 if device == "cuda" else 2
    results: dict[str, list[float]] = defaultdict(list)
    strips = []
    for offset in range(0, len(cases), batch):
        texts, labels = zip(*cases[offset : offset + batch], strict=True)
        first_frames = stills(torch.tensor(labels), size).to(device) if args.image else None
        with torch.autocast(device, torch.bfloat16, enabled=args.bf16):
            trace = generate(model, tokenize(model, list(texts)), size, size.noise(batch, offset), image=first_frames)
        for i, frames in enumerate(trace["frames"].cpu()):
            scores = score_video(frames, labels[i])
            if args.frames > 1:
                scores |= score_audio(trace["waveform"][i].cpu(), labels[i][3])
            if first_frames is not None:
                moved = outline(frames)[1][0] - outline(first_frames[i, :, None].cpu())[1][0]
                scores["offset from the image, px"] = float(moved.norm())
            for name, value in scores.items():
                results[name].append(value)
            wrong = [name for name, value in scores.items() if "," not in name and not value]
            if wrong:
                print(f"video {offset + i}, {texts[i]}: wrong {', '.join(wrong)}")
            if offset + i < 64:
                strips.append(torch.cat(frames[:, torch.linspace(0, args.frames - 1, 5).long()].unbind(1), 2))

    for name, values in results.items():
        if "," in name:
            print(f"{name}: mean {sum(values) / len(values):.1f}, from {min(values):.1f} to {max(values):.1f}")
        else:
            print(f"{name}: {sum(values):.0f} of {len(values)}")
    if args.sheet:
        rows = [strips[8 * row + (2 * row + 4 * side) % 8] for side in range(2) for row in range(8)]
        sheet = torch.cat([torch.cat(rows[:8], 1), torch.cat(rows[8:], 1)], 2)
        Image.fromarray((255 * sheet).round().byte().permute(1, 2, 0).numpy()).save(args.sheet)


if __name__ == "__main__":
    main()
