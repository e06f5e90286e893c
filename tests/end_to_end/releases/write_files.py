"""Has a release's `partita` write one file of each kind that users keep.

    python write_files.py PARTITA FOLDER

It needs the Python of `tools/dev real-models`. FOLDER is new, and is named after the release.
What a release wrote is never changed: a later release gets a folder of its own.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy
import onnx
import torch
from safetensors.numpy import save_file

LLAMA = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "num_hidden_layers": 2,
    "hidden_size": 8,
    "intermediate_size": 12,
    "num_attention_heads": 2,
    "vocab_size": 24,
    "max_position_embeddings": 64,
    "rope_scaling": {"rope_type": "linear", "factor": 2.0},
    "tie_word_embeddings": True,
}
ROWS, BATCH, SEQ = 22, 4, 6
LLAMA_TRAINING = f"llama --dim batch={BATCH} --dim seq={SEQ} --train --loss causal-lm"
PLANS = {
    "inference": "module.onnx --devices 4 --cluster cluster.json --random-strategy 1",
    "module": "module.onnx --devices 2 --cluster cpu --train --loss mse --mode data-parallel "
    "--zero 1 --microbatches 2",
    "llama": f"{LLAMA_TRAINING} --devices 2 --cluster cpu --pipeline 2 --microbatches 2 "
    "--dropout 0.1 --freeze model.norm.weight",
    "half": f"{LLAMA_TRAINING} --devices 4 --cluster h100 --dtype bf16 --tensor-parallel 2 "
    "--zero 3 --recompute full --optimizer sgd --memory-limit 1GiB",
    "generation": "llama --devices 2 --cluster a100 --generate --tensor-parallel 2 "
    "--max-sequences 3 --max-context 32 --max-batch-tokens 16 --kv-cache-tokens 128",
}
MODELS = {"module": "module.onnx", "llama": "llama --random-weights 1"}
# The saved run ends within the warm-up, whose rates do not depend on --steps.
SAVED_STEPS, STEPS = 3, 9
RUN = (
    "--epochs 2 --shuffle 5 --lr 0.02 --warmup-steps 3 --schedule cosine --weight-decay 0.3 "
    "--no-decay *norm* --betas 0.8,0.95 --epsilon 1e-5 --clip-norm 0.2 --seed 7"
)


class Module(torch.nn.Module):
    """On inputs of three dimensions, the exporter transposes and renames the products' weights."""

    def __init__(self) -> None:
        super().__init__()
        self.up, self.down = torch.nn.Linear(6, 10), torch.nn.Linear(10, 4)
        self.norm = torch.nn.LayerNorm(10)
        for parameter in self.parameters():
            torch.nn.init.normal_(parameter, std=0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.down(self.norm(self.up(x).tanh()))


def write_inputs(folder: Path) -> None:
    torch.manual_seed(0)
    path = folder / "module.onnx"
    torch.onnx.export(Module().eval(), (torch.zeros(BATCH, 3, 6),), path, external_data=False)
    model = onnx.load(path)
    for node in model.graph.node:
        for entry in node.metadata_props:
            if entry.key.endswith("stack_trace"):
                entry.value = ""
    onnx.save(model, path)
    (folder / "llama").mkdir()
    (folder / "llama/config.json").write_text(json.dumps(LLAMA))
    draws = numpy.random.default_rng(0)
    x, labels = (draws.standard_normal((ROWS, 3, width), numpy.float32) for width in (6, 4))
    save_file({"x": x, "labels": labels}, folder / "module.safetensors")
    save_file({"input_ids": draws.integers(24, size=(ROWS, SEQ))}, folder / "llama.safetensors")


def write_outputs(partita: Path, folder: Path) -> None:
    def call(line: str) -> bytes:
        return subprocess.check_output([partita, *line.split()], cwd=folder)

    call("calibrate --target cpu --devices 2 -o cluster.json")
    for name, options in PLANS.items():
        call(f"plan {options} --save-strategy {name}.strategy")
        call(f"strategy export {name}.strategy --format json -o {name}.json")
        shown = json.loads(call(f"strategy show {name}.strategy --json"))
        (folder / f"{name}.shown.json").write_text(json.dumps(shown, separators=(",", ":")))
    for name, model in MODELS.items():
        call(f"compile {model} --load-strategy {name}.strategy -o out")
        train = f"train out --data {name}.safetensors {RUN}"
        call(f"{train} --steps {STEPS} --log {name}.unbroken.jsonl")
        call(f"{train} --steps {SAVED_STEPS} --save-every 4 --save {name}.checkpoint")
        shutil.rmtree(folder / "out")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("partita", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    # A checkpoint records its data's absolute path.
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(Path(scratch))
        write_outputs(arguments.partita.resolve(), Path(scratch))
        shutil.copytree(scratch, arguments.folder)


if __name__ == "__main__":
    main()
