"""Runs a benchmark's program and eager PyTorch on the same weights and data, and compares them."""

import argparse
import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file
from torch_adapter import add_adapter, next_tokens
from weight_checkpoint import write_checkpoint

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STEPS, RATE, DECAY = 3, 1e-4, 0.01
# Both sides compute in bf16, and round in other places.
LOSS_TOLERANCE, NORM_TOLERANCE = 2e-3, 2e-2


def random_model(folder: Path) -> torch.nn.Module:
    """Its biases and norms are random too, and every weight is exact in bf16."""
    config = transformers.AutoConfig.from_pretrained(folder, use_cache=False)
    torch.manual_seed(0)
    with torch.device(DEVICE), torch.no_grad():
        model: torch.nn.Module = getattr(transformers, config.architectures[0])(config)
        for parameter in model.parameters():
            noise = 0.02 * torch.randn_like(parameter) if parameter.dim() == 1 else 0
            parameter.copy_((parameter + noise).bfloat16())
        if (folder / "adapter.json").exists():
            add_adapter(model, **json.loads((folder / "adapter.json").read_text()))
            for parameter in model.parameters():
                parameter.copy_(parameter.bfloat16())
    return model


def save_weights(model: torch.nn.Module, folder: Path, checkpoint: Path) -> None:
    parameters: dict[str, torch.Tensor] = dict(model.named_parameters())
    if (folder / "names.json").exists():
        names = json.loads((folder / "names.json").read_text())
        parameters = {
            initializer: parameters[name].T if is_transposed else parameters[name]
            for initializer, (name, is_transposed) in names.items()
        }
    write_checkpoint(checkpoint, parameters)


def check_training(
    model: torch.nn.Module, folder: Path, scratch: Path, leeway: float
) -> tuple[bool, str]:
    """Every step takes the same batch, so the loss falls only if the updates are right.

    PyTorch trains as Partita does, with bf16 copies of all master weights. Autocast reads tables
    and norms in f32, and an update is so near a weight's last bit that this changes later losses.
    """
    words = [f"--steps={STEPS}", f"--epochs={STEPS}", f"--lr={RATE}", f"--weight-decay={DECAY}"]
    words += [f"--weights={scratch}/weights", f"--log={scratch}/log"]
    data = folder / "inputs.safetensors"
    subprocess.run([folder / "program", "train", "--data", data, *words], check=True)
    batch = {name: tensor.long() for name, tensor in load_file(data, device=DEVICE).items()}
    labels = batch.pop("labels")
    if "position_ids" in batch:
        labels = next_tokens(labels, batch["position_ids"])
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    masters = [parameter.detach().clone() for parameter in parameters]
    optimizer = torch.optim.AdamW(masters, lr=RATE, weight_decay=DECAY, fused=True)
    losses, loss_error, norm_error = [], 0.0, 0.0
    for line in map(json.loads, (scratch / "log").read_text().splitlines()):
        for parameter, master in zip(parameters, masters, strict=True):
            parameter.data = master.bfloat16()
        logits = model(**batch).logits.flatten(0, 1)
        loss = torch.nn.functional.cross_entropy(logits.float(), labels.flatten())
        gradients = torch.autograd.grad(loss, parameters)
        for master, gradient in zip(masters, gradients, strict=True):
            master.grad = gradient.float()
        norm = torch.nn.utils.clip_grad_norm_(masters, float("inf"))
        optimizer.step()
        losses.append(f"{line['loss']:.4f} (PyTorch {loss.item():.4f})")
        loss_error = max(loss_error, abs(line["loss"] / loss.item() - 1))
        norm_error = max(norm_error, abs(line["grad_norm"] / norm.item() - 1))
    passes = (
        len(losses) == STEPS
        and max(loss_error / LOSS_TOLERANCE, norm_error / NORM_TOLERANCE) <= leeway
    )
    errors = f"within {loss_error:.1e}, gradient norms within {norm_error:.1e}"
    return passes, f"losses {', '.join(losses)} {errors}"


@torch.no_grad()
def check_inference(model: torch.nn.Module, folder: Path, scratch: Path) -> tuple[bool, str]:
    """The error against f32 may be half as much again as that of PyTorch in bf16."""
    data, outputs = folder / "inputs.safetensors", scratch / "outputs.safetensors"
    words = [f"--inputs={data}", f"--outputs={outputs}", f"--weights={scratch}/weights"]
    subprocess.run([folder / "program", "run", *words], check=True)
    batch = {name: tensor.long() for name, tensor in load_file(data, device=DEVICE).items()}
    exact, rounded = model.eval()(**batch), model.bfloat16()(**batch)
    passes, reports = True, []
    for name, ours in load_file(outputs, device=DEVICE).items():
        size = exact[name].norm()
        error, peer = (
            ((side - exact[name]).norm() / size).item() for side in (ours, rounded[name])
        )
        passes &= error <= 1.5 * peer
        reports.append(f"{name} {error:.1e} (PyTorch {peer:.1e})")
    return passes, ", ".join(reports)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a benchmark's, in the bundle's programs/")
    parser.add_argument(
        "--leeway", type=float, default=1, help="times training's tolerances, for FP8"
    )
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    model = random_model(folder)
    trains = "labels" in load_file(folder / "inputs.safetensors")
    with tempfile.TemporaryDirectory() as scratch:
        save_weights(model, folder, Path(scratch) / "weights")
        check = (
            functools.partial(check_training, leeway=arguments.leeway)
            if trains
            else check_inference
        )
        passes, report = check(model, folder, Path(scratch))
    print(report)
    return 0 if passes else 1


if __name__ == "__main__":
    sys.exit(main())
