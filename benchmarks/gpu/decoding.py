"""Times a decoding program beside its limit, and checks its tokens against transformers.

The limit is the time that reading the program's weights once takes, at the pace of a large copy.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from check import DEVICE, random_model, save_weights

TIMED_STEPS = 200
COPIED_BYTES, COPIES = 1 << 30, 9
# Prompts' lengths and new tokens. Steps then have four sequences, two and one, which is every way
# that a few rows are multiplied. The first is cut to the context.
REQUESTS = [(1 << 20, 24), (5, 12), (17, 6), (40, 6)]
# How far a token's logit may lie below the largest, in deviations of the logits. A random token's
# lies about four below.
MOST_REGRET = 0.2


def bytes_per_second() -> float:
    """Counts what is read and what is written."""
    source = torch.randint(256, (COPIED_BYTES,), dtype=torch.uint8, device=DEVICE)
    target = torch.empty_like(source)
    wait = torch.cuda.synchronize if DEVICE == "cuda" else lambda: None
    seconds = []
    for _ in range(3):
        wait()
        start = time.perf_counter()
        for _ in range(COPIES):
            target.copy_(source)
        wait()
        seconds.append((time.perf_counter() - start) / COPIES)
    return 2 * COPIED_BYTES / statistics.median(seconds)


def generate(folder: Path, *words: str) -> list[dict[str, object]]:
    command = [str(folder / "program"), "generate", *words]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    return [json.loads(line) for line in result.stdout.splitlines()]


def measure(folder: Path, context: int) -> dict[str, object]:
    """The step's time is the host's, from giving a token to having the next."""
    (line,) = generate(
        folder, "--sequences=1", f"--context={context}", f"--benchmark={TIMED_STEPS}"
    )
    weights, pace = (
        json.loads((folder / "program.json").read_text())["weight_bytes"],
        bytes_per_second(),
    )
    return {
        "median_ms": line["median_ms"],
        "weights_gb": weights / 1e9,
        "tb_per_second": pace / 1e12,
        "limit_ms": 1000 * weights / pace,
    }


def keep_to_sixteen_levels(model: torch.nn.Module) -> None:
    """Every 32 weights of a layer's matrix span -8 to 7 steps, so that int4 holds them too."""
    for name, weight in model.named_parameters():
        if weight.dim() == 2 and ".layers." in name:
            levels = torch.randint(-7, 8, weight.shape, device=DEVICE).view(-1, 32)
            levels[::2, :2] = torch.tensor([-8, 7])
            levels[1::2, :2] = torch.tensor([7, -8])
            weight.copy_(levels.view(weight.shape) * weight.std() / 4.6)
            weight.copy_(weight.bfloat16())


@torch.no_grad()
def largest_regret(folder: Path, context: int) -> float:
    """transformers reads the program's own tokens in f32, so one near tie changes no later step."""
    model = random_model(folder).eval()
    keep_to_sixteen_levels(model)
    vocabulary = json.loads((folder / "config.json").read_text())["vocab_size"]
    prompts = [
        torch.randint(vocabulary, (min(length, context - added),)).tolist()
        for length, added in REQUESTS
    ]
    with tempfile.TemporaryDirectory() as scratch:
        save_weights(model, folder, Path(scratch) / "weights")
        lines = [
            json.dumps(
                {"id": at, "prompt_ids": prompts[at], "max_new_tokens": added, "stop_ids": []}
            )
            for at, (_, added) in enumerate(REQUESTS)
        ]
        (Path(scratch) / "requests").write_text("\n".join(lines) + "\n")
        answers = generate(folder, f"--requests={scratch}/requests", f"--weights={scratch}/weights")
    outputs = {answer["id"]: answer.get("output_ids") for answer in answers}
    regrets = []
    for at, (_, added) in enumerate(REQUESTS):
        tokens = outputs[at]
        if not isinstance(tokens, list) or len(tokens) != added:
            sys.exit(f"request {at} got {tokens}, not {added} tokens")
        row = torch.tensor([prompts[at] + tokens[:-1]], device=DEVICE)
        logits = model(input_ids=row).logits[0, -added:]
        regrets.append((logits.amax(1) - logits[range(added), tokens]) / logits.std(1))
    return float(torch.cat(regrets).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a decoding benchmark's, in programs/")
    parser.add_argument("--context", type=int, required=True)
    parser.add_argument("--no-check", action="store_true", help="do not compare the tokens")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    figures, passes = measure(folder, arguments.context), True
    if not arguments.no_check:
        figures["regret"] = regret = largest_regret(folder, arguments.context)
        passes = regret <= MOST_REGRET
    print(json.dumps(figures | {"passes": passes}))


if __name__ == "__main__":
    main()
