"""LoRA and packed rows in plain PyTorch, since a GPU machine need not have PEFT."""

import torch
from torch import nn
from torch.nn.attention.flex_attention import BlockMask, create_block_mask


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
        if isinstance(layer, nn.Linear) and name != "lm_head":
            model.set_submodule(name, Adapted(layer, rank, alpha))


def next_tokens(tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """Each place's label, which is -100 at the end of a document."""
    return torch.where(positions == 0, -100, tokens).roll(-1, 1)


def documents_mask(positions: torch.Tensor) -> BlockMask:
    """A token sees its own document, up to itself."""
    documents = (positions == 0).cumsum(1)

    def sees(
        row: torch.Tensor, head: torch.Tensor, query: torch.Tensor, key: torch.Tensor
    ) -> torch.Tensor:
        return (key <= query) & (documents[row, query] == documents[row, key])

    rows, length = positions.shape
    return create_block_mask(sees, rows, None, length, length, positions.device)
