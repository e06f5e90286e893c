"""Plans transformers' Llama 3.1 8B through torch.export, beside the built-in family.

The exit status is 1 if a target is missed.
"""

import argparse
import tempfile
import time

import partita
import torch
import transformers

MOST_SECONDS = 30
MOST_DIFFERENCE = 0.02
CONFIG = transformers.LlamaConfig(
    architectures=["LlamaForCausalLM"],
    num_hidden_layers=32,
    hidden_size=4096,
    intermediate_size=14336,
    num_attention_heads=32,
    num_key_value_heads=8,
    vocab_size=128256,
    max_position_embeddings=131072,
    rms_norm_eps=1e-5,
)


def own_loss(model: torch.nn.Module, ids: torch.Tensor) -> torch.Tensor:
    loss: torch.Tensor = model(input_ids=ids, labels=ids, use_cache=False).loss
    return loss


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="another causal language model's folder or hub name")
    parser.add_argument("--devices", type=int, default=64)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--seq", type=int, default=8192)
    args = parser.parse_args()
    config = transformers.AutoConfig.from_pretrained(args.model) if args.model else CONFIG
    job = {"devices": args.devices, "cluster": "h100", "dtype": "bf16"}
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
        ids = torch.zeros(args.batch, args.seq, dtype=torch.long)

    began = time.perf_counter()
    exported = partita.plan(model, (ids,), loss=own_loss, **job)
    seconds = time.perf_counter() - began
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        sizes = {"batch": args.batch, "seq": args.seq}
        family = partita.plan(folder, train=True, loss="causal-lm", dim=sizes, **job)

    difference = exported.step_seconds / family.step_seconds - 1
    print(f"Captured and planned in {seconds:.1f} s (goal: {MOST_SECONDS} s)")
    print(
        f"A step takes {exported.step_seconds:.3f} s, and the family's {family.step_seconds:.3f} s:"
        f" {difference:+.2%} (goal: within {MOST_DIFFERENCE:.0%})"
    )
    return int(seconds > MOST_SECONDS or abs(difference) > MOST_DIFFERENCE)


if __name__ == "__main__":
    raise SystemExit(main())
