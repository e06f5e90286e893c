"""Full-size models, each with inputs and the outputs that its own framework gives.

The frameworks take seconds to import, so only the functions that need them import them.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
BATCH, SEQ = 2, 64
KEPT_TOKENS = (SEQ, 41)


@dataclass(frozen=True)
class Reference:
    model: Path
    dims: dict[str, int]
    inputs: Tensors
    expected: Tensors


def token_inputs(vocabulary: int, padding: int, has_types: bool) -> Tensors:
    positions = np.arange(SEQ)
    mask = positions < np.array(KEPT_TOKENS)[:, None]
    tokens = np.random.default_rng(0).integers(3, vocabulary, (BATCH, SEQ))
    inputs = {"input_ids": np.where(mask, tokens, padding), "attention_mask": mask}
    if has_types:
        inputs["token_type_ids"] = mask & (positions >= 20)
    return {name: values.astype(np.int64) for name, values in inputs.items()}


def download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["config.json", "model.safetensors"]))


def run_transformers(folder: Path, *classes: str) -> Reference:
    import torch
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder)
    has_types = getattr(config, "type_vocab_size", 1) > 1
    inputs = token_inputs(config.vocab_size, config.pad_token_id or 0, has_types)
    expected: Tensors = {}
    for name in classes:
        model, report = getattr(transformers, name).from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
        with torch.no_grad():
            outputs = model.eval()(**{key: torch.from_numpy(ids) for key, ids in inputs.items()})
        expected |= {key: value.numpy() for key, value in outputs.items() if torch.is_tensor(value)}
        # transformers draws a pooler that the checkpoint lacks.
        if "pooler.dense.weight" in report["missing_keys"]:
            del expected["pooler_output"]
    return Reference(folder, {"batch": BATCH, "seq": SEQ}, inputs, expected)


def gpt2(_: Path) -> Reference:
    return run_transformers(download("openai-community/gpt2"), "GPT2LMHeadModel")


def granite_moe(_: Path) -> Reference:
    return run_transformers(download(GRANITE), "GraniteMoeForCausalLM")


def bert_base(_: Path) -> Reference:
    folder = download("google-bert/bert-base-uncased")
    return run_transformers(folder, "BertForMaskedLM", "BertModel")


def roberta_base(_: Path) -> Reference:
    folder = download("FacebookAI/roberta-base")
    return run_transformers(folder, "RobertaForMaskedLM", "RobertaModel")


def minilm(_: Path) -> Reference:
    import onnxruntime
    from huggingface_hub import hf_hub_download

    model = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    inputs = token_inputs(30522, 0, has_types=True)
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    expected = dict(zip(names, session.run(names, inputs), strict=True))
    return Reference(model, {"batch_size": BATCH, "sequence_length": SEQ}, inputs, expected)


def make_bert_tiny(folder: Path) -> Any:
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.BertConfig(
        num_hidden_layers=2, hidden_size=128, num_attention_heads=2, intermediate_size=512
    )
    model = transformers.BertModel(config)
    with torch.no_grad():
        # Fresh biases are zero, which would hide one that is added on every rank.
        for weight in model.parameters():
            weight += 0.05 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model


def bert_tiny(folder: Path) -> Reference:
    make_bert_tiny(folder / "model")
    return run_transformers(folder / "model", "BertModel")


def roberta_classifier(folder: Path) -> Reference:
    import torch
    import transformers

    torch.manual_seed(0)
    pretrained = download("FacebookAI/roberta-base")
    model = transformers.RobertaForSequenceClassification.from_pretrained(pretrained)
    model.save_pretrained(folder / "model")
    return run_transformers(folder / "model", "RobertaForSequenceClassification")


def export_image_classifier(name: str, folder: Path) -> Reference:
    """The graph is left as PyTorch has it, so that a batch norm stays one."""
    import torch
    import transformers

    model = transformers.AutoModelForImageClassification.from_pretrained(download(name)).eval()
    images = np.random.default_rng(0).standard_normal((BATCH, 3, 224, 224), dtype=np.float32)
    path, example = folder / "model.onnx", (torch.from_numpy(images),)
    names = {"input_names": ["pixel_values"], "output_names": ["logits"]}
    torch.onnx.export(model, example, path, **names, optimize=False, verbose=False)
    with torch.no_grad():
        logits = model(*example).logits.numpy()
    return Reference(path, {}, {"pixel_values": images}, {"logits": logits})


def import_keras() -> Any:
    os.environ["KERAS_BACKEND"] = "torch"
    import keras  # type: ignore

    keras.utils.set_random_seed(0)
    return keras


def run_keras(folder: Path, layers: list[Any], example: NDArray[Any]) -> Reference:
    import onnx

    keras = import_keras()
    model = keras.Sequential([keras.Input(example.shape[1:], dtype=example.dtype.name), *layers])
    random = np.random.default_rng(0)
    model.set_weights([w + random.normal(0, 0.05, w.shape) for w in model.get_weights()])
    expected = keras.ops.convert_to_numpy(model(example))
    path = folder / "model.onnx"
    model.export(path, format="onnx", verbose=False)
    graph = onnx.load(path, load_external_data=False).graph
    batch = graph.input[0].type.tensor_type.shape.dim[0].dim_param
    return Reference(
        path, {batch: BATCH}, {graph.input[0].name: example}, {graph.output[0].name: expected}
    )


def keras_einsum_mlp(folder: Path) -> Reference:
    einsum = import_keras().layers.EinsumDense
    layers = [
        einsum("btd,dh->bth", (None, 3072), activation="relu", bias_axes="h"),
        einsum("bth,hd->btd", (None, 768), bias_axes="d"),
    ]
    example = np.random.default_rng(1).standard_normal((BATCH, 10, 768), dtype=np.float32)
    return run_keras(folder, layers, example)


def keras_mixed_layers(folder: Path) -> Reference:
    kinds = import_keras().layers
    layers = [
        kinds.Embedding(1000, 128),
        kinds.EinsumDense("btd,dh->bth", (None, 256), bias_axes="h"),
        kinds.Dense(128, activation="relu"),
        kinds.Dense(10, activation="softmax"),
    ]
    example = np.random.default_rng(1).integers(0, 1000, (BATCH, 10), dtype=np.int32)
    return run_keras(folder, layers, example)


# Each is given a folder for the files that it makes.
SUBJECTS: dict[str, Callable[[Path], Reference]] = {
    "gpt2": gpt2,
    "granite-moe": granite_moe,
    "bert-base-uncased": bert_base,
    "roberta-base": roberta_base,
    "all-MiniLM-L6-v2": minilm,
    "bert-tiny": bert_tiny,
    "roberta-classifier": roberta_classifier,
    "vit-base": partial(export_image_classifier, "google/vit-base-patch16-224"),
    "resnet-50": partial(export_image_classifier, "microsoft/resnet-50"),
    "keras-einsum-mlp": keras_einsum_mlp,
    "keras-mixed-layers": keras_mixed_layers,
}
