"""Compares many architectures' outputs and gradients with PyTorch's, through the Python package."""

import argparse
import copy
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import partita
import torch
from architecture_zoo import ARCHITECTURES, Architecture, Inputs
from partita._testing import interpret
from torch.utils._pytree import tree_leaves

TOLERANCE = 1e-3
LEAST_SHARE = 0.9
Loss = Callable[..., torch.Tensor]


def floats_of(outputs: object) -> list[torch.Tensor]:
    leaves = tree_leaves(outputs)
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.is_floating_point()]


def error_of(have: torch.Tensor, want: torch.Tensor, floor: float = 1e-30) -> float:
    """As a share of the largest value."""
    if have.shape != want.shape:
        return torch.inf
    error = (have - want).abs().max() / want.abs().max().clamp(min=floor)
    return float(error.nan_to_num(torch.inf))


def build(name: str, seed: int) -> Architecture:
    torch.manual_seed(seed)
    architecture = ARCHITECTURES[name]()
    # Many layers start at 0 or 1, which would hide their mistakes.
    with torch.no_grad():
        for weight in architecture.module.parameters():
            weight.add_(torch.randn_like(weight), alpha=0.03)
    architecture.module.eval()
    return architecture


def loss_for(architecture: Architecture) -> Loss:
    """Weighs every element of every output differently."""
    outputs = floats_of(copy.deepcopy(architecture.module)(**architecture.inputs))
    weights = [torch.randn_like(output) for output in outputs]

    def loss(model: torch.nn.Module, **inputs: Any) -> torch.Tensor:
        pairs = zip(floats_of(model(**inputs)), weights, strict=True)
        return sum((output * weight).mean() for output, weight in pairs)

    return loss


def outputs_of(module: torch.nn.Module, inputs: Inputs, options: Inputs, builds: bool) -> object:
    if not builds:
        return interpret(module, inputs, **options)
    with partita.compile(module, inputs, **options) as program:
        return program(**inputs)


def step_of(
    module: torch.nn.Module, inputs: Inputs, loss: Loss, options: Inputs, builds: bool
) -> Any:
    if not builds:
        return interpret(module, inputs, loss=loss, **options)
    with partita.compile(module, inputs, loss=loss, optimizer="none", **options) as trainer:
        return trainer.step(**inputs)


def errors_of(architecture: Architecture, options: Inputs, builds: bool) -> dict[str, float]:
    module, inputs = architecture.module, architecture.inputs
    with torch.no_grad():
        wanted = floats_of(module(**inputs))
    outputs = floats_of(outputs_of(module, inputs, options, builds))
    errors = {
        f"output {at}": error_of(have, want)
        for at, (have, want) in enumerate(zip(outputs, wanted, strict=True))
    }

    module.train(architecture.can_train)
    loss = loss_for(architecture)
    result = step_of(module, inputs, loss, options, builds)
    loss(module, **inputs).backward()
    gradients = {name: p.grad for name, p in module.named_parameters() if p.grad is not None}
    # Some gradients, such as a key bias's, are zero but for rounding.
    floor = max(float(gradient.abs().max()) for gradient in gradients.values()) / 100
    for name, weight in module.named_parameters():
        zeros = torch.zeros_like(weight)
        errors[name] = error_of(
            result.gradients.get(name, zeros), gradients.get(name, zeros), floor
        )
    return errors


def examine(architecture: Architecture, options: Inputs, builds: bool) -> tuple[str, str]:
    try:
        errors = errors_of(architecture, options, builds)
    except partita.Error as refusal:
        try:
            torch.export.export(architecture.module, (), architecture.inputs)
        except Exception as failure:
            return "not exported", type(failure).__name__
        return "refused", " ".join(str(refusal).split())[:600]
    worst = max(errors, key=errors.__getitem__)
    return "right" if errors[worst] <= TOLERANCE else "WRONG", f"{errors[worst]:.1e} in {worst}"


def architectures_named(text: str) -> list[str]:
    return [name for name in ARCHITECTURES if text in f"architectures {name}"]


def check_architectures(
    names: list[str], target: str, devices: int = 3, seed: int = 0, builds: bool = True
) -> bool:
    # A search may replicate everything, which proves little.
    options = {"target": target, "devices": devices, "random_strategy": seed}
    verdicts: Counter[str] = Counter()
    for name in names:
        start = time.monotonic()
        verdict, finding = examine(build(name, seed), options, builds)
        verdicts[verdict] += 1
        print(f"{name:<36}{time.monotonic() - start:4.0f} s  {verdict:<13}{finding}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))
    exported = len(names) - verdicts["not exported"]
    return not verdicts["WRONG"] and verdicts["right"] >= LEAST_SHARE * exported


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of names (default: all)")
    parser.add_argument("--devices", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0, help="for the weights and the strategy")
    parser.add_argument("--target", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--interpret", action="store_true", help="builds no programs")
    given = parser.parse_args()
    names = [name for text in given.names or [""] for name in architectures_named(text)]
    if not names:
        parser.error(f"the names are {', '.join(ARCHITECTURES)}")
    passed = check_architectures(
        names, given.target, given.devices, given.seed, not given.interpret
    )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
