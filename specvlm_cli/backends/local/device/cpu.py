"""Speeds up float32 decoding on x86 processors."""

import torch

FEW_ROWS = 128  # above this both libraries are equally fast


class _Linear(torch.nn.Linear):
    """torch sends float32 products to MKL. On a few rows, oneDNN is about twice as fast on AMD's cores."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not 0 < input.numel() <= FEW_ROWS * self.in_features:
            return super().forward(input)
        out: torch.Tensor = torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "none", [], "")
        return out


def speed_up(model: torch.nn.Module) -> None:
    if not (torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()):
        return
    for module in model.modules():
        if type(module) is torch.nn.Linear and module.weight.dtype == torch.float32:
            module.__class__ = _Linear
