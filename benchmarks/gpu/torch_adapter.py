"""LoRA and packed rows in plain PyTorch, since a GPU machine need not have PEFT."""

import torch
from torch import nn


class Adapted(nn.Module):
    """A frozen linear layer with an adapter, whose weights have PEFT's names."""

    def __init__(self, base: nn.Linear, rank: int, alpha: float) -> None:
        super().__init__()
        self.weight, self.bias, self.scale = base.weight, base.bias, alpha / rank
        self.lora_A = nn.Linear(base.in_features, rank, bias=False, device=base.weight.device)
        self.lora_B = nn.Linear(rank, base.out_features, bias=False, device=base.weight.device)
        # With PEFT's zeros, a first step would not check the gradient of A.
        nn.init.normal_(self.lora_B.weight, std=0.02)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        change = self.lora_B(self.lora_A(x))
        return nn.functional.linear(x, self.weight, self.bias) + change * self.scale


def add_adapter(model: nn.Module, rank: int, alpha: float) -> None:
    """Freezes the model in bf16, and adapts every linear layer but the head, in f32."""
    for parameter in model.parameters():
        parameter.requires_grad_(False)
        parameter.data = parameter.data.bfloat16()
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.Linear) and layer is not model.get_output_embeddings():
            model.set_submodule(name, Adapted(layer, rank, alpha))


def next_tokens(tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """Each place's label, which is -100 at the end of a document."""
    return torch.where(positions == 0, -100, tokens).roll(-1, 1)
