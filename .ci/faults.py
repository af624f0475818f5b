"""Runs the fault cases, whose folder must be on PYTHONPATH, with a corrected expectation for LoKr."""

import cases
import harness


@harness.case
def lora_lokr() -> None:
    """The stored value has alpha/rank twice, as LyCORIS' get_merged_weight applies it. Its forward pass, which is what
    training runs, applies it once. alpha/rank is 0.5 in this file, so the stored value is that of half the strength."""
    changed = harness.trace(*cases.TURBO, "--lora", f"{harness.IN}/lora-lokr.safetensors:0.5")
    harness.near(changed["x0.video"], cases.WANT["lokr"], 0.05, harness.trace(*cases.TURBO)["x0.video"])


harness.main()
