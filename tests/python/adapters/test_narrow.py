"""Narrow weights, from a checkpoint or from `quantize`, against transformers and PEFT."""

import json

import partita
import pytest
import torch
import transformers
from peft_models import FIXTURES, SIZES, TOKENS, TRAINING, adapt, assert_near, load, logits_of
from safetensors.torch import load_file, save_file
from test_tuning import train, train_reference

SHARED = {"vocab_size": 11, "num_hidden_layers": 2, "num_experts_per_tok": 2}
HEADS = {"num_attention_heads": 3, "num_key_value_heads": 3, "initializer_range": 0.1}


def save(config, folder, narrow, quantization):
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tensors = {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        tensors |= narrow(name, tensor) or {name: tensor}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    edit_config(folder, quantization_config=quantization)
    return folder


def edit_config(folder, **fields):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


def in_fp8_blocks(folder):
    def narrow(name, weight):
        if "_proj" not in name:
            return None
        blocks = weight.unflatten(0, (-1, 16)).unflatten(2, (-1, 32))
        scales = blocks.abs().amax((1, 3), keepdim=True) / 448
        codes = (blocks / scales).to(torch.float8_e4m3fn).view(weight.shape)
        return {name: codes, name + "_scale_inv": scales[:, 0, :, 0].contiguous()}

    config = transformers.DeepseekV3Config(
        hidden_size=64, intermediate_size=160, moe_intermediate_size=64, first_k_dense_replace=1,
        n_routed_experts=4, n_group=2, topk_group=1, q_lora_rank=32, kv_lora_rank=32,
        qk_nope_head_dim=16, qk_rope_head_dim=16, v_head_dim=32, **SHARED, **HEADS,
    )  # fmt: skip
    return save(config, folder, narrow, {"quant_method": "fp8", "weight_block_size": [16, 32]})


def in_mxfp4(folder):
    def narrow(name, weight):
        if not name.endswith(("gate_up_proj", "down_proj")):
            return None
        grid = (weight.shape[0], weight.shape[2], weight.shape[1] // 32)
        return {
            name + "_blocks": torch.randint(256, (*grid, 16), dtype=torch.uint8),
            name + "_scales": torch.randint(120, 124, grid, dtype=torch.uint8),
        }

    config = transformers.GptOssConfig(
        hidden_size=64, intermediate_size=128, num_local_experts=4, head_dim=8, **SHARED, **HEADS
    )
    return save(config, folder, narrow, {"quant_method": "mxfp4"})


def dequantized(folder):
    fields = json.loads((folder / "config.json").read_text())["quantization_config"]
    kind = {"fp8": transformers.FineGrainedFP8Config, "mxfp4": transformers.Mxfp4Config}
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=torch.float32,
        quantization_config=kind[fields["quant_method"]](dequantize=True),
        attn_implementation="eager",
        experts_implementation="eager",
    ).float()


@torch.no_grad()
def round_to_int8(layer):
    scales = layer.weight.abs().amax(1, keepdim=True) / 127
    layer.weight.copy_((layer.weight / scales).round() * scales)


def held_formats(folder):
    weights = json.loads((folder / "program.json").read_text())["weights"]
    return {weight["name"]: weight["held_rows"]["format"] for weight in weights}


@pytest.mark.parametrize(("make", "kind"), [(in_fp8_blocks, "fp8"), (in_mxfp4, "mxfp4")])
def test_a_narrow_checkpoint_keeps_its_values_and_stays_narrow(tmp_path, make, kind):
    folder = make(tmp_path / "model")
    want = dequantized(folder)(input_ids=TOKENS).logits
    assert_near(logits_of(folder), want)
    for layout in ({}, {"devices": 3, "tensor_parallel": 3}):
        with partita.compile(folder, folder=tmp_path / "out", **SIZES, **layout) as program:
            assert_near(program(input_ids=TOKENS)["logits"], want)
        held = held_formats(tmp_path / "out")
        assert {held[name] for name in held if "down_proj" in name and "bias" not in name} == {kind}


def test_an_adapter_on_fp8_blocks_trains_and_merges(tmp_path):
    folder = in_fp8_blocks(tmp_path / "model")
    adapted = adapt(dequantized(folder), tmp_path / "start", target_modules=["q_a_proj", "o_proj"])
    with partita.compile(folder, adapter=tmp_path / "start", **TRAINING) as trainer:
        losses = train(trainer)
        trainer.export(tmp_path / "merged", merge=True)
    want = train_reference(adapted, lambda: adapted(input_ids=TOKENS, labels=TOKENS).loss)
    assert losses == pytest.approx(want, rel=1e-4)
    merged = load_file(tmp_path / "merged/model.safetensors")
    own = adapted.merge_and_unload().state_dict()
    for part in ("self_attn.o_proj", "mlp.down_proj"):
        name = f"model.layers.0.{part}.weight"
        torch.testing.assert_close(merged[name], own[name].to(merged[name].dtype))


def test_an_adapter_trains_on_a_rounded_base_that_is_gathered(tmp_path):
    base = load(FIXTURES / "qwen2")
    for layer in base.modules():
        if isinstance(layer, torch.nn.Linear):
            round_to_int8(layer)
    adapted = adapt(base, tmp_path, target_modules="all-linear")
    options = {"adapter": tmp_path, "devices": 2, "mode": "data-parallel", "zero": 3}
    with partita.compile(FIXTURES / "qwen2", quantize="int8", **options, **TRAINING) as trainer:
        losses = train(trainer)
    want = train_reference(adapted, lambda: adapted(input_ids=TOKENS, labels=TOKENS).loss)
    assert losses == pytest.approx(want, rel=2e-5)


def test_evaluating_a_module_rounds_only_what_training_does():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.Linear(8, 3))
    x = torch.randn(4, 8)

    def loss(model, x):
        return model(x).square().mean()

    options = {"quantize": "int8", "freeze": ["0.*"], "target": "cpu"}
    with partita.compile(model, (x,), loss=loss, **options) as trainer:
        got = trainer.evaluate(x).loss
        assert torch.equal(trainer.state_dict()["0.weight"], model[0].weight)
    round_to_int8(model[0])
    assert got == pytest.approx(loss(model.eval(), x).item(), rel=1e-5)


def test_what_cannot_be_loaded_or_rounded_is_refused(tmp_path):
    with pytest.raises(partita.Error, match="no product reads a frozen weight"):
        partita.plan(FIXTURES / "qwen2", quantize="int4", **TRAINING)
    folder = in_fp8_blocks(tmp_path / "model")
    for quantization, words in [
        ({"quant_method": "awq"}, "quantization_config is for awq"),
        ({"quant_method": "fp8", "activation_scheme": "static"}, "activation_scheme static"),
        ({"quant_method": "fp8", "weight_block_size": None}, "without a weight_block_size"),
        ({"quant_method": "fp8", "weight_block_size": [8, 32]}, "_scale_inv has the shape"),
        (None, "is f8_e4m3, and no quantization_config"),
    ]:
        edit_config(folder, quantization_config=quantization)
        with pytest.raises(partita.Error, match=words):
            partita.compile(folder, **SIZES)
