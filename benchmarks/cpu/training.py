"""Times training steps in f32 through the partita package, against eager PyTorch on the same cores.

The two take turns, so that a change in the machine's speed meets both. Their losses must agree.
"""

import argparse
import math
import os
import statistics
import time
from collections.abc import Callable

import partita
import torch
from training_modules import WORKLOADS, Workload, loss

CHECKED_STEPS, TOLERANCE = 3, 1e-3
RATES = {"adamw": 1e-4, "sgd": 1e-2}
SECONDS_IN_TURN = 0.1
# Long enough for the other side's idle threads to stop spinning.
SECONDS_BETWEEN_TURNS = 0.03

Step = Callable[[], float]


def eager_step(workload: Workload, optimizer_name: str) -> Step:
    # The fused optimizers are PyTorch's fastest.
    kind = torch.optim.AdamW if optimizer_name == "adamw" else torch.optim.SGD
    optimizer = kind(workload.model.parameters(), RATES[optimizer_name], weight_decay=0, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        value = loss(workload.model, *workload.batch)
        torch.autograd.backward(value)
        optimizer.step()
        return value.item()

    return step


def take_turn(step: Step) -> list[float]:
    time.sleep(SECONDS_BETWEEN_TURNS)
    times: list[float] = []
    while sum(times) < SECONDS_IN_TURN:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return times


def compare(name: str, ours: Step, theirs: Step, rounds: int) -> float:
    """Prints a row of the table, and returns the ratio of the median times."""
    for number in range(1, CHECKED_STEPS + 1):
        have, want = ours(), theirs()
        if not math.isclose(have, want, rel_tol=TOLERANCE):
            raise SystemExit(f"{name}: step {number} has the loss {have}, and in PyTorch {want}")
    our_times, their_times = [], []
    for _ in range(rounds):
        our_times += take_turn(ours)
        their_times += take_turn(theirs)
    our_time, their_time = statistics.median(our_times), statistics.median(their_times)
    ratio = our_time / their_time
    print(f"{name:16}{1000 * our_time:12.2f}{1000 * their_time:12.2f}{ratio:8.2f}", flush=True)
    return ratio


def measure(name: str, optimizer: str, rounds: int) -> float:
    torch.manual_seed(0)
    workload = WORKLOADS[name]()
    with partita.compile(
        workload.model, workload.batch, target="cpu", devices=1, loss=loss, optimizer=optimizer
    ) as trainer:

        def step() -> float:
            return trainer.step(*workload.batch, lr=RATES[optimizer]).loss

        return compare(name, step, eager_step(workload, optimizer), rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(WORKLOADS)}")
    parser.add_argument("--optimizer", choices=RATES, default="adamw")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]}")
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads, {args.optimizer}")
    print(f"{'':16}{'Partita ms':>12}{'PyTorch ms':>12}{'Ratio':>8}")
    ratios = [measure(name, args.optimizer, args.rounds) for name in args.names or WORKLOADS]
    if max(ratios) > 1:
        raise SystemExit("a step is slower than PyTorch's")


if __name__ == "__main__":
    main()
