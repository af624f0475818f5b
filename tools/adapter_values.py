"""Writes models/lora/testdata/adapters.safetensors: adapters by LyCORIS and PEFT, and their layers' outputs.

Usage: python tools/adapter_values.py

The outputs come from the forward pass, which is what training sees. LyCORIS 4.1's merged weights scale a LoKr twice.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import peft
import seeded
import torch
from lycoris.modules.locon import LoConModule
from lycoris.modules.loha import LohaModule
from lycoris.modules.lokr import LokrModule
from lycoris.modules.norms import NormModule
from safetensors.torch import save_file
from torch import nn

OUTPUT = Path(__file__).parent.parent / "models/lora/testdata/adapters.safetensors"
LAYERS: dict[str, Callable[[], nn.Module]] = {
    "linear": lambda: nn.Linear(42, 30),
    "square": lambda: nn.Linear(10, 10),
    "conv": lambda: nn.Conv2d(12, 12, (3, 2)),
    "norm": lambda: nn.LayerNorm(10),
}
ROWS: dict[str, Any] = {"weight_decompose": True, "wd_on_out": True}
COLUMNS: dict[str, Any] = {"weight_decompose": True, "wd_on_out": False}
TUCKER: dict[str, Any] = {"use_tucker": True}

LYCORIS: dict[str, tuple[Any, dict[str, Any]]] = {
    "conv-locon": (LoConModule, {}),
    "conv-tucker": (LoConModule, TUCKER),
    "linear-rslora": (LoConModule, {"rs_lora": True}),
    "square-dora-rows": (LoConModule, ROWS),
    "square-dora-columns": (LoConModule, COLUMNS),
    "conv-dora-rows": (LoConModule, ROWS),
    "conv-dora-columns": (LoConModule, COLUMNS | TUCKER),
    "linear-loha": (LohaModule, {}),
    "conv-loha": (LohaModule, {}),
    "conv-loha-tucker": (LohaModule, TUCKER),
    "linear-loha-dora": (LohaModule, COLUMNS),
    "linear-lokr": (LokrModule, {"factor": 3}),
    "linear-lokr-whole": (LokrModule, {"full_matrix": True}),
    "linear-lokr-both": (LokrModule, {"decompose_both": True}),
    "linear-lokr-dora": (LokrModule, ROWS),
    "conv-lokr": (LokrModule, {"factor": 2}),
    "conv-lokr-whole": (LokrModule, {"full_matrix": True}),
    "conv-lokr-tucker": (LokrModule, {"factor": 2} | TUCKER),
}
PEFT: dict[str, tuple[Any, dict[str, Any]]] = {
    "linear-peft-dora": (peft.LoraConfig, {"lora_alpha": 3, "use_dora": True}),
    "conv-peft-dora": (peft.LoraConfig, {"lora_alpha": 3, "use_dora": True}),
    "linear-peft-bias": (peft.LoraConfig, {"lora_alpha": 3, "lora_bias": True}),
    "linear-peft-loha": (peft.LoHaConfig, {"alpha": 3}),
    "linear-peft-lokr": (peft.LoKrConfig, {"alpha": 3}),
    "square-peft-lokr-whole": (peft.LoKrConfig, {"alpha": 3, "r": 4}),
}


def layer_of(case: str) -> nn.Module:
    layer = LAYERS[case.partition("-")[0]]()
    seeded.fill(layer, "layer.")
    return layer


def disturb(adapter: nn.Module) -> None:
    """Simulates training, which moves the factors that start at zero."""
    for parameter in adapter.parameters():
        if parameter.requires_grad:
            parameter.data += 0.4 * torch.randn_like(parameter)


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    tensors: dict[str, torch.Tensor] = {}
    configs: dict[str, str] = {}

    def keep(case: str, adapter: dict[str, torch.Tensor], forward: nn.Module) -> None:
        """A convolution's input is as large as its kernel, so that it computes a matmul too."""
        shape = layer_of(case).get_parameter("weight").shape
        tensors[f"{case}/y"] = forward(seeded.tensor("x", (2, *(shape[1:] or shape)))).reshape(2, -1)
        tensors.update({f"{case}/{name}": t.clone() for name, t in adapter.items()})

    for case, (kind, options) in (LYCORIS | {"norm-lycoris": (NormModule, {})}).items():
        layer = layer_of(case)
        module = kind("layer", layer, 1, **({} if kind is NormModule else {"lora_dim": 2, "alpha": 3}), **options)
        disturb(module)
        module.eval().apply_to()
        keep(case, module.state_dict(prefix="lycoris_layer."), layer)

    for case, (kind, options) in PEFT.items():
        settings = {"r": 2} | options
        network = nn.Sequential()
        network.add_module("layer", layer_of(case))
        model = peft.get_peft_model(network, kind(target_modules=["layer"], **settings))
        disturb(model)
        keep(case, peft.get_peft_model_state_dict(model), model.eval())
        configs[case] = json.dumps(settings)

    OUTPUT.parent.mkdir(exist_ok=True)
    save_file({name: t.contiguous() for name, t in tensors.items()}, OUTPUT, configs)


if __name__ == "__main__":
    main()
