"""Fine-tunes pretrained modules through the Python package, beside PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import partita
import torch
from torch.nn import functional

STEPS = 6
RATE, DECAY = 1e-4, 0.01
TOLERANCE = 1e-3
IGNORED = -100
Batch = tuple[torch.Tensor, ...]

SENTENCES = [
    ("The compiler splits the model.", "Der Compiler teilt das Modell."),
    ("Good morning.", "Guten Morgen."),
    ("Every device holds a part of the weights.", "Jedes Gerät hält einen Teil der Gewichte."),
    ("The loss falls.", "Der Verlust sinkt."),
    ("We wait for the train.", "Wir warten auf den Zug."),
    ("The numbers are right.", "Die Zahlen stimmen."),
    ("It rains all day in the mountains.", "In den Bergen regnet es den ganzen Tag."),
    ("Where is the key?", "Wo ist der Schlüssel?"),
]


@dataclass(frozen=True)
class Task:
    module: torch.nn.Module
    loss: Callable[..., torch.Tensor]
    rows: Batch  # Two batches, which the steps take in turn.


def labels_of(tokenizer: Any, texts: list[str]) -> torch.Tensor:
    tokens = tokenizer(texts, padding=True, return_tensors="pt")
    return tokens.input_ids.masked_fill(tokens.attention_mask == 0, IGNORED)


def translation() -> Task:
    from transformers import AutoTokenizer, T5ForConditionalGeneration

    name = "google-t5/t5-small"
    tokenizer = AutoTokenizer.from_pretrained(name)
    sources = [f"translate English to German: {english}" for english, _ in SENTENCES]
    tokens = tokenizer(sources, padding=True, return_tensors="pt")
    labels = labels_of(tokenizer, [german for _, german in SENTENCES])

    def loss(model: Any, ids: torch.Tensor, mask: torch.Tensor, labels: torch.Tensor) -> Any:
        return model(input_ids=ids, attention_mask=mask, labels=labels).loss

    # Dropout's masks are not PyTorch's.
    module = T5ForConditionalGeneration.from_pretrained(name, dropout_rate=0.0)
    return Task(module, loss, (tokens.input_ids, tokens.attention_mask, labels))


def transcription() -> Task:
    from transformers import AutoProcessor, WhisperForConditionalGeneration

    name = "openai/whisper-tiny"
    processor = AutoProcessor.from_pretrained(name)
    texts = [english for english, _ in SENTENCES[:4]]
    time = torch.arange(32_000) / 16_000
    chirps = [torch.sin(900 * (1 + row) * time**2).numpy() for row in range(len(texts))]
    features = processor(chirps, sampling_rate=16_000, return_tensors="pt").input_features

    def loss(model: Any, features: torch.Tensor, labels: torch.Tensor) -> Any:
        return model(input_features=features, labels=labels).loss

    module = WhisperForConditionalGeneration.from_pretrained(name)
    return Task(module, loss, (features, labels_of(processor.tokenizer, texts)))


def classification() -> Task:
    import timm

    def loss(model: Any, images: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(model(images), classes, label_smoothing=0.1)

    module = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=10)
    images = functional.interpolate(torch.randn(16, 3, 14, 14), size=224, mode="bicubic")
    return Task(module, loss, (images, torch.randint(10, (16,))))


TASKS = {"t5-small": translation, "whisper-tiny": transcription, "resnet18": classification}


def fine_tune(name: str, target: str, ranks: int) -> tuple[bool, str]:
    torch.manual_seed(0)
    task = TASKS[name]()
    module = task.module.train()
    halves = list(zip(*(tensor.chunk(2) for tensor in task.rows), strict=True))
    batches = [halves[step % 2] for step in range(STEPS)]
    with partita.compile(
        module, batches[0], loss=task.loss, optimizer="adamw", target=target, devices=ranks
    ) as trainer:
        losses = [trainer.step(*batch, lr=RATE, weight_decay=DECAY).loss for batch in batches]

    optimizer = torch.optim.AdamW(module.parameters(), lr=RATE, weight_decay=DECAY)
    errors = []
    for have, batch in zip(losses, batches, strict=True):
        optimizer.zero_grad()
        want = task.loss(module, *batch)
        want.backward()
        optimizer.step()
        errors.append(abs(have - want.item()))
    # The last two steps see the same rows as the first two.
    before, after = sum(losses[:2]) / 2, sum(losses[-2:]) / 2
    passed = all(error <= TOLERANCE for error in errors) and after < before
    return passed, f"loss {before:.3f} to {after:.3f}, error {max(errors):.1e}"
