"""Writes many_features.pt2, the fuzzer's sample. It also shows that older files stay readable."""

from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F


class ManyFeatures(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table, self.head = nn.Embedding(5, 4, padding_idx=0), nn.Linear(4, 5)
        self.head.weight = self.table.weight
        self.convolution, self.norm = nn.Conv1d(3, 3, 2), nn.BatchNorm1d(3)
        self.register_buffer("order", torch.tensor([2, 0, 1]))
        self.register_buffer("average", torch.zeros(4))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.table(ids)[:, self.order]
        with torch.no_grad():
            self.average.lerp_(x.mean((0, 1)), 0.1)
        x = F.scaled_dot_product_attention(x, x, x, is_causal=True) - self.average
        x[..., 1:] = self.norm(self.convolution(x.clone()))
        first, second = F.layer_norm(x, (4,)).chunk(2, -1)
        x = torch.cat([second, first.flip(0)], 2) / (ids.sum().item() + 1)
        return self.head(x).transpose(1, 2).reshape(2, -1).unfold(1, 3, 2).softmax(-1)


if __name__ == "__main__":
    torch.manual_seed(0)
    program = torch.export.export(ManyFeatures(), (torch.randint(5, (2, 3)),))
    # Source lines hold the paths of whoever made the file.
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            node.meta.pop("stack_trace", None)
    torch.export.save(program, Path(__file__).with_name("many_features.pt2"))
