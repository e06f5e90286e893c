"""Plans Llama 3.1 8B for 64 GPUs through torch.export, and as the built-in family.

It needs the partita package and transformers. The exit status is 1 if a target is missed.
"""

import json
import tempfile
import time
from pathlib import Path

import partita
import torch
import transformers
from plan_times import MODELS

BATCH, SEQUENCE = 128, 8192
JOB = {"devices": 64, "cluster": "h100", "dtype": "bf16"}
MOST_SECONDS, MOST_DIFFERENCE = 30, 0.02


def loss(model: torch.nn.Module, ids: torch.Tensor) -> torch.Tensor:
    return model(input_ids=ids, labels=ids, use_cache=False).loss


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(MODELS["llama-3.1-8b"]))
        config = transformers.AutoConfig.from_pretrained(folder)
        sizes = {"batch": BATCH, "seq": SEQUENCE}
        family = partita.plan(folder, loss="causal-lm", dim=sizes, **JOB)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
        ids = torch.empty(BATCH, SEQUENCE, dtype=torch.long)
    start, processor_start = time.perf_counter(), time.process_time()
    exported = partita.plan(model, (ids,), loss=loss, **JOB)
    seconds, processor = time.perf_counter() - start, time.process_time() - processor_start
    difference = exported.step_seconds / family.step_seconds - 1
    print(f"captured and planned in {seconds:.1f} s ({processor:.1f} CPU seconds)")
    print(f"step {exported.step_seconds:.4f} s, {difference:+.2%} from the built-in family's")
    return int(seconds > MOST_SECONDS or abs(difference) > MOST_DIFFERENCE)


if __name__ == "__main__":
    raise SystemExit(main())
