"""Writes this folder's exports, and what PyTorch computes from their modules in four steps of SGD.

Run it with the Python of `tools/dev real-models`, and tools/real_models as PYTHONPATH.
"""

import tempfile
from pathlib import Path

import onnx
import torch
from module_references import Subject
from module_zoo import SPECIMENS, Formula, Specimen
from safetensors.torch import save_file
from torch import nn

HERE = Path(__file__).parent
# The exporters of each: the default one, the same unoptimized, and the tracing one.
EXPORTS = {
    "one output": ["traced"],
    "zero biases": ["default"],
    "layer used twice": ["traced"],
    "learned scalar": ["default", "traced"],
    "learned temperature": ["default"],
    "normalised weight": ["default", "unoptimized"],
    "unrolled recurrence": ["default"],
    "straight-through rounding": ["default"],
    "unused layer": ["default"],
    "two layer norms": ["default", "traced"],
    "norms with and without weights": ["default"],
    "norms of one input": ["default"],
    "group norm": ["default", "traced"],
    "batch norm": ["default", "unoptimized", "traced"],
    "batch norms after activations": ["default"],
    "position table": ["default", "traced"],
    "learned positions": ["default"],
    "class token": ["default"],
    "infinite mask": ["traced"],
    "tied head": ["default", "traced"],
    "padding token": ["default"],
    "decoder layer": ["default"],
}
# Training these cannot follow PyTorch: they are refused, or drop at random.
ONLY_EXPORTED = {
    "removed_bias": Specimen(
        lambda: nn.Sequential(
            nn.Linear(4, 4),
            Formula(lambda m, x: x + m.bias, bias=nn.Parameter(torch.tensor(0.0))),
            nn.Linear(4, 2),
        ),
        (4,),
    ),
    "closed_gate": Specimen(
        lambda: Formula(
            lambda m, x: m.gate * x.tanh() + (1 - m.gate) * x.sin(),
            gate=nn.Parameter(torch.tensor(0.0)),
        ),
        (4,),
    ),
    "merged_plain_norm": Specimen(
        lambda: Formula(
            lambda m, x: m.scaled(x) * m.plain(x),
            scaled=nn.LayerNorm(4, bias=False),
            plain=nn.LayerNorm(4, elementwise_affine=False),
        ),
        (4,),
    ),
    "attention_dropout": Specimen(
        lambda: Formula(
            lambda m, x: nn.functional.scaled_dot_product_attention(m.query(x), x, x, None, 0.25),
            query=nn.Linear(4, 4),
        ),
        (2, 3, 4),
        is_training=True,
    ),
}


def write_export(subject: Subject, exporter: str, path: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        exported = Path(scratch) / "model.onnx"
        subject.export(exported, exporter == "traced", optimizes=exporter == "default")
        model = onnx.load(exported)
    for node in model.graph.node:
        # Stack traces hold this machine's paths.
        kept = [entry for entry in node.metadata_props if "stack_trace" not in entry.key]
        del node.metadata_props[:]
        node.metadata_props.extend(kept)
    onnx.save(model, path)


def main() -> None:
    for name, specimen in ONLY_EXPORTED.items():
        write_export(Subject.of(specimen), "default", HERE / f"{name}.default.onnx")
    dropping = Subject.of(ONLY_EXPORTED["attention_dropout"])
    write_export(dropping, "traced", HERE / "attention_dropout.traced.onnx")
    for name, exporters in EXPORTS.items():
        subject, stem = Subject.of(SPECIMENS[name]), name.replace(" ", "_").replace("-", "_")
        for exporter in exporters:
            write_export(subject, exporter, HERE / f"{stem}.{exporter}.onnx")
        save_file({"x": subject.inputs, "labels": subject.labels}, HERE / f"{stem}.safetensors")
        run = subject.train("sgd")
        results = {f"state/{key}": run.state[key].clone() for key in run.moved}
        results |= {"loss": torch.tensor(run.losses), "grad_norm": torch.tensor(run.norms)}
        results["eval_loss"] = torch.tensor(run.evaluation_loss)
        save_file(results, HERE / f"{stem}.expected.safetensors")


if __name__ == "__main__":
    main()
