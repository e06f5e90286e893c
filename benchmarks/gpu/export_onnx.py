"""Exports an encoder's config with random weights to FOLDER/model.onnx.

FOLDER/names.json gets each initializer's parameter in PyTorch, and whether it is transposed.
"""

import argparse
import json
from pathlib import Path

import numpy
import onnx
import torch
import transformers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    config = transformers.AutoConfig.from_pretrained(arguments.config)
    model = transformers.AutoModel.from_config(config).eval()
    # The exporter would merge equal parameters, and drop biases of 0.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.02 * torch.randn_like(parameter)

    tokens = torch.randint(0, config.vocab_size, (2, 16))
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    path = arguments.folder / "model.onnx"
    arguments.folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        model,
        (),
        path,
        kwargs=inputs,
        dynamic_shapes={name: {0: "batch", 1: "seq"} for name in inputs},
        output_names=["last_hidden_state", "pooler_output"],
    )

    forms = {}
    for name, parameter in model.named_parameters():
        values = parameter.detach().numpy()
        forms[numpy.ascontiguousarray(values.T).ravel()[:64].tobytes()] = (name, True)
        forms[values.ravel()[:64].tobytes()] = (name, False)
    names = {}
    for initializer in onnx.load(path).graph.initializer:
        start = onnx.numpy_helper.to_array(initializer).ravel()[:64].tobytes()
        if start in forms:
            names[initializer.name] = forms[start]
    (arguments.folder / "names.json").write_text(json.dumps(names))


if __name__ == "__main__":
    main()
