"""Small models of random weights, for inputs that the demo does not take. The Go tests' manifests give the shapes."""

import gzip
import json
import math
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
Shapes = dict[str, list[int]]


def read_manifest(testdata: str, name: str) -> Shapes:
    lines = gzip.decompress((ROOT / testdata / "manifests" / f"{name}.tsv.gz").read_bytes()).decode().splitlines()
    rows = (line.split("\t") for line in lines)
    return {key: [int(side) for side in shape.split(",") if side] for key, _, shape in rows}


def write_weights(path: Path, shapes: Shapes, prefix: str = "") -> None:
    """Writes the tensors that have a prefix, without it, as safetensors. Matrices keep their inputs' variance."""
    random = np.random.default_rng(0)
    header, data = {}, bytearray()
    for name, shape in shapes.items():
        if not name.startswith(prefix):
            continue
        values = random.uniform(-1, 1, shape)
        values = values * math.sqrt(3 / math.prod(shape[1:])) if shape[1:] else values / 4 + name.endswith("weight")
        offsets = [len(data), len(data) + 4 * values.size]
        header[name.removeprefix(prefix)] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += values.astype("<f4").tobytes()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def write_model(folder: Path, testdata: str) -> None:
    """Writes a family's miniature as a diffusers folder."""
    shapes = read_manifest(testdata, "miniature")
    for name, config in json.loads((ROOT / testdata / "configs.json").read_text()).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(config))
        network = name.removesuffix("/config.json")
        if network != name:
            file = "model" if network == "text_encoder" else "diffusion_pytorch_model"
            write_weights(folder / network / f"{file}.safetensors", shapes, network + ".")


def write_all(home: Path) -> None:
    """Writes the models painter (masks), ref2va (references) and sd1 (control), a LoRA and the demo's upscaler."""
    write_model(home / "models" / "painter", "models/zimage/testdata")
    write_model(home / "models" / "ref2va", "models/h3/testdata")
    write_weights(home / "loras" / "ink.safetensors", read_manifest("models/zimage/testdata", "split-lora"))
    write_weights(home / "upscalers" / "x2.safetensors", read_manifest("pipeline/testdata", "upscaler"))
    write_weights(home / "sd1.safetensors", read_manifest("models/sd/testdata", "sd1"))
    write_weights(home / "control.safetensors", read_manifest("models/sd/testdata", "sd1-controlnet"))
