"""Trains a small convolutional network on two devices, and uses the weights in PyTorch."""

import partita
import torch
from torch import nn

ROWS, SIDE = 32, 12


def batch() -> tuple[torch.Tensor, torch.Tensor]:
    """Noisy images with one bright line, and whether that line is upright."""
    images, is_upright = torch.randn(ROWS, 1, SIDE, SIDE), torch.randint(2, (ROWS,))
    images[torch.arange(ROWS), 0, torch.randint(SIDE, (ROWS,))] += 3
    return torch.where(is_upright.view(-1, 1, 1, 1) == 1, images.mT, images), is_upright


def loss(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(model(images), labels, label_smoothing=0.05)


def main() -> float:
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(SIDE - 2), nn.Flatten(), nn.Linear(8, 2)
    )
    # Leave `target` out to use the GPUs of this machine.
    with partita.compile(model, batch(), loss=loss, devices=2, target="cpu") as trainer:
        print(trainer.plan)
        for _ in range(100):
            result = trainer.step(*batch(), lr=0.02)
            if result.step % 20 == 0:
                print(f"step {result.step}: loss {result.loss:.3f}")
        model.load_state_dict(trainer.state_dict())

    images, labels = batch()
    accuracy = (model(images).argmax(1) == labels).float().mean().item()
    print(f"PyTorch gets {accuracy:.0%} right with these weights")
    return accuracy


if __name__ == "__main__":
    main()
