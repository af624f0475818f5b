"""Writes the names and expected values of the tests of models/encoders/qwenvl. Run from the repository's root."""

import json
import re
from pathlib import Path

import gguf
import seeded
import torch
from safetensors.torch import save_file
from transformers import Qwen2VLImageProcessorPil, Qwen3VLConfig, Qwen3VLForConditionalGeneration
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

OUT = Path("models/encoders/qwenvl/testdata")
IMAGE, VIDEO = 30, 31
TAPS = [0, 2]

MINIATURE = Qwen3VLConfig(
    text_config={
        "vocab_size": 32,
        "hidden_size": 24,
        "intermediate_size": 40,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "rope_parameters": {"rope_type": "default", "rope_theta": 50.0, "mrope_section": [5, 2, 1]},
    },
    vision_config={
        "depth": 4,
        "hidden_size": 24,
        "intermediate_size": 20,
        "num_heads": 2,
        "patch_size": 4,
        "out_hidden_size": 24,
        "num_position_embeddings": 25,
        "deepstack_visual_indexes": TAPS,
    },
    image_token_id=IMAGE,
    video_token_id=VIDEO,
)

REAL = Qwen3VLConfig(
    text_config={
        "hidden_size": 5120,
        "intermediate_size": 25600,
        "num_hidden_layers": 64,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
    },
    vision_config={"out_hidden_size": 5120},
)


def patches(name: str, frames: int, height: int, width: int) -> tuple[torch.Tensor, torch.Tensor]:
    """What the processor makes of seeded pixels: their patches and their grid."""
    pixels = seeded.tensor(name, [frames * height * width * 3]).reshape(frames, height, width, 3) * 2 + 0.5
    processor = Qwen2VLImageProcessorPil(
        patch_size=4, do_resize=False, do_rescale=False, image_mean=[0.5] * 3, image_std=[0.5] * 3
    )
    batch = processor(list(pixels.numpy()), input_data_format="channels_last", return_tensors="pt")
    # The processor doubles each image in time. A video's patch has one copy of each of its two frames.
    doubled = batch["pixel_values"].reshape(frames, -1, 3, 2, 16)
    return torch.stack([doubled[0, :, :, 0], doubled[-1, :, :, 1]], dim=2).flatten(1), batch["image_grid_thw"][:1]


def gguf_name(name: str) -> str:
    """The name in llama.cpp's two files. Its converter names the mergers itself, and leaves the rest to gguf-py."""
    layer, kind = name.replace("language_model.", "").replace("model.visual", "visual").rsplit(".", 1)
    if match := re.fullmatch(r"visual\.deepstack_merger_list\.(\d)\.(?:linear_)?(\w+)", layer):
        return f"v.deepstack.{TAPS[int(match[1])]}.{match[2]}.{kind}"
    if layer.startswith("visual.merger."):
        return {"norm": "v.post_ln", "linear_fc1": "mm.0", "linear_fc2": "mm.2"}[layer.split(".")[-1]] + "." + kind
    architecture = gguf.MODEL_ARCH.MMPROJ if layer.startswith("visual") else gguf.MODEL_ARCH.QWEN3VL
    return gguf.get_tensor_name_map(architecture, 4).get_name(layer) + "." + kind


def main() -> None:
    with torch.device("meta"):
        seeded.write_manifest(OUT, "Qwen3-VL-32B", Qwen3VLForConditionalGeneration(REAL).bfloat16().state_dict())
    model = Qwen3VLForConditionalGeneration(MINIATURE)
    tensors = seeded.fill(model)
    seeded.write_manifest(OUT, "miniature", tensors)
    model.model.language_model.norm = torch.nn.Identity()

    ids = [3, 4] + [IMAGE] * 10 + [5, 6, 4] + [IMAGE] * 3 + [5, 4] + [VIDEO] * 4 + [5, 11, 12]
    wide, tall, pair = patches("wide", 1, 16, 40), patches("tall", 1, 24, 8), patches("pair", 2, 16, 16)
    states = model.model(
        input_ids=torch.tensor([ids]),
        mm_token_type_ids=torch.tensor([[{IMAGE: 1, VIDEO: 2}.get(i, 0) for i in ids]]),
        pixel_values=torch.cat([wide[0], tall[0]]),
        image_grid_thw=torch.cat([wide[1], tall[1]]),
        pixel_values_videos=pair[0],
        video_grid_thw=pair[1],
        output_hidden_states=True,
    ).hidden_states
    model.model.rope_deltas = None
    text = model.model(input_ids=torch.tensor([[5, 9, 1, 20, 7]])).last_hidden_state

    sizes = [(1344, 768), (1000, 750), (336, 400), (64, 64), (100, 37), (10, 900), (6000, 4000), (4112, 4113)]
    settings = {
        "config": MINIATURE.to_dict(),
        "ids": ids,
        "gguf": {name: gguf_name(name) for name in tensors},
        "sizes": [(w, h, *smart_resize(h, w, 32, 256**2, 4096**2)[::-1]) for w, h in sizes],
    }
    values = {"text": text, "images.2": states[2], "images.4": states[4]}
    save_file(values, OUT / "expected.safetensors", {key: json.dumps(value) for key, value in settings.items()})


if __name__ == "__main__":
    main()
