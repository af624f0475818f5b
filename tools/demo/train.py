"""Trains parts of the demo model for a fixed time, resuming from the checkpoints in a folder."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import flow
import objectives
import prompts
import torch
from networks import Model, demo_config
from optimizer import Job, Trainer, run
from torch import nn

# Each part's job and the modules that it trains. `transformer` needs a finished `text`; the others are independent.
PARTS: dict[str, tuple[Callable[[Model, float], Job], tuple[str, ...]]] = {
    "text": (objectives.text, ("gemma", "connectors")),
    "transformer": (flow.transformer, ("transformer",)),
    "video-encoder": (objectives.video_encoder, ("video_vae.encoder",)),
    "video-decoder": (objectives.video_decoder, ("video_vae.decoder",)),
    "audio-vae": (objectives.audio_vae, ("audio_vae",)),
    "vocoder": (objectives.vocoder, ("vocoder.vocoder",)),
    "bandwidth": (objectives.bandwidth, ("vocoder.bwe_generator",)),
}


def module(model: Model, part: str) -> nn.Module:
    return nn.ModuleList(model.get_submodule(path) for path in PARTS[part][1])


def restore(folder: Path) -> Model:
    """Returns the model with every part that has a checkpoint loaded and the others at their starting weights."""
    torch.manual_seed(0)
    model = Model(demo_config(), prompts.vocabulary())
    objectives.initialize(model)
    flow.initialize(model)
    for part in PARTS:
        path = folder / f"{part}.pt"
        if path.exists():
            module(model, part).load_state_dict(torch.load(path, map_location="cpu"))
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", type=Path)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--seconds", type=float, default=240, help="length of the run, setting up included")
    parser.add_argument("--rate", type=float, default=1, help="factor on the learning rates")
    parser.add_argument("--batch", type=float, default=1, help="factor on the batch sizes")
    args = parser.parse_args()
    if "transformer" in args.parts and not (args.checkpoints / "text.pt").exists():
        parser.error("train text before transformer")
    start = time.monotonic()

    if torch.cuda.is_available():
        torch.set_default_device("cuda")
        torch.set_float32_matmul_precision("high")
    model = restore(args.checkpoints)
    torch.seed()
    trainers = [Trainer(part, module(model, part), PARTS[part][0](model, args.batch)) for part in args.parts]
    print(f"{' '.join(args.parts)}: ready after {time.monotonic() - start:.0f} s", flush=True)

    def save() -> None:
        args.checkpoints.mkdir(parents=True, exist_ok=True)
        for part in args.parts:
            unfinished = args.checkpoints / f"{part}.tmp"
            torch.save(module(model, part).state_dict(), unfinished)
            unfinished.replace(args.checkpoints / f"{part}.pt")

    run(trainers, start + args.seconds, args.rate, save)


if __name__ == "__main__":
    main()
