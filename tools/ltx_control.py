"""Writes what diffusers' LTX2InContextPipeline makes with an IC-LoRA on the miniature folder of LTX-2.5.

Run it from the repository's root. pipeline/edit_test.go makes the same LoRA and control video.
"""

import diffusers
import ltx_folders
import seeded
import torch
from diffusers.pipelines.ltx2.pipeline_ltx2_ic_lora import LTX2ReferenceCondition
from diffusers.pipelines.ltx2.utils import DISTILLED_SIGMA_VALUES
from safetensors.torch import save_file

LAYER, WIDTH, RANK = "transformer_blocks.0.attn1.to_v", 32, 4


@torch.no_grad()
def main() -> None:
    components = ltx_folders.saved_and_loaded("2.5").components
    pipe = diffusers.LTX2InContextPipeline(**{name: part for name, part in components.items() if part is not None})
    pipe.set_progress_bar_config(disable=True)
    down, up = seeded.tensor(LAYER + ".A", (RANK, WIDTH)), seeded.tensor(LAYER + ".B", (WIDTH, RANK))
    pipe.load_lora_weights(
        {f"diffusion_model.{LAYER}.lora_A.weight": down, f"diffusion_model.{LAYER}.lora_B.weight": up}
    )

    # The official pipeline gives the cross-stream scale and shift each token's own timestep; diffusers' does not.
    given: dict[str, torch.Tensor] = {}
    pipe.transformer.register_forward_pre_hook(lambda _net, _args, named: given.update(named), with_kwargs=True)
    pipe.transformer.av_cross_attn_video_scale_shift.register_forward_pre_hook(lambda *_: given["timestep"].flatten())

    number, c, y, x = torch.meshgrid(*map(torch.arange, (9, 3, 32, 32)), indexing="ij")
    reference = LTX2ReferenceCondition((3 * x + 5 * y + 70 * c + 40 * number) % 256 / 255)
    trace = ltx_folders.run(
        pipe,
        marks_first_frame=True,
        reference_conditions=reference,
        reference_downscale_factor=2,
        sigmas=DISTILLED_SIGMA_VALUES,
        **ltx_folders.UNGUIDED,
    )
    kept = {name: trace[name] for name in ("frames@101", "waveform@13")}
    save_file(kept, ltx_folders.FOLDER / "2.5-control.safetensors")


if __name__ == "__main__":
    main()
