"""PEFT's adapters give PEFT's results, or are refused by name."""

import copy
import json
import shutil
from collections import OrderedDict

import partita
import pytest
import torch
import transformers
from partita._testing import interpret as interpret_module
from peft_models import (
    FIXTURES,
    SIZES,
    TESTS,
    TOKENS,
    TRAINING,
    adapt,
    assert_near,
    interpret,
    load,
    logits_of,
)
from safetensors.torch import load_file, save_file
from torch import nn

LLAMA = FIXTURES / "llama"
DENSE = "bert roberta gpt2 llama mistral qwen2 qwen3 gemma2 gemma3_text phi3 olmo2 granite"
DENSE += " gpt_neox smollm3"
SPARSE = "mixtral mixtral_packed qwen2_moe qwen3_moe olmoe deepseek_v3"
EXPERTS = {"target_parameters": ["gate_up_proj", "down_proj", "router.weight"]}
CASES = [(name, {"target_modules": "all-linear"}) for name in f"{DENSE} {SPARSE}".split()] + [
    ("granitemoe", {"target_modules": ["q_proj"], **EXPERTS}),
    ("gpt_oss", {"target_modules": ["o_proj"], **EXPERTS}),
    ("mixtral", {"target_modules": [], "target_parameters": ["experts.down_proj"]}),
    ("gemma3", {"target_modules": r".*language_model.*\.(q|up)_proj"}),
    ("llama", {"target_modules": ["q_proj", "up_proj"], "use_rslora": True, "lora_dropout": 0.5}),
    ("llama", {"rank_pattern": {"v_proj": 1}, "alpha_pattern": {r"1\.self_attn.q_proj": 7}}),
    ("llama", {"layers_to_transform": [1], "exclude_modules": ["v_proj"]}),
    ("llama", {"modules_to_save": ["lm_head", "input_layernorm"]}),
    # Qwen2's head is tied.
    ("qwen2", {"target_modules": ["lm_head"]}),
    ("qwen2", {"target_modules": ["embed_tokens", "q_proj"]}),
    ("qwen2", {"modules_to_save": ["embed_tokens"]}),
    ("qwen2", {"modules_to_save": ["embed_tokens", "lm_head"]}),
]


@pytest.mark.parametrize(("name", "settings"), CASES)
def test_logits_are_pefts(tmp_path, name, settings):
    want = adapt(load(FIXTURES / name), tmp_path, **settings)(input_ids=TOKENS).logits
    assert_near(logits_of(FIXTURES / name, adapter=tmp_path), want)


@pytest.mark.parametrize(
    "layout", [{"context_parallel": 3}, {"devices": 4, "pipeline": 2, "microbatches": 2}]
)
def test_an_adapted_head_learns_from_packed_rows_in_chunks(tmp_path, layout):
    adapted = adapt(load(FIXTURES / "qwen2"), tmp_path, target_modules=["lm_head", "q_proj"])
    documents = TOKENS.flatten().split([2, 3, 4, 1])
    sums = (adapted(one[None], labels=one[None]).loss * (len(one) - 1) for one in documents[:3])
    (sum(sums) / 6).backward()

    positions = torch.cat([torch.arange(len(one)) for one in documents]).view_as(TOKENS)
    inputs = {"input_ids": TOKENS, "labels": TOKENS, "position_ids": positions}
    inputs["attention_mask"] = torch.ones_like(TOKENS)
    job = TRAINING | layout | {"train": True, "optimizer": "none", "packed": True, "loss_chunks": 3}
    got = interpret(FIXTURES / "qwen2", inputs, adapter=tmp_path, **job)
    want = {
        "gradient/" + name.replace(".default", ""): parameter.grad
        for name, parameter in adapted.get_base_model().named_parameters()
        if parameter.requires_grad
    }
    assert_near({name: got[name] for name in got if name.startswith("gradient/")}, want)


def plan_long_rows(devices=1, **options):
    job = {"loss": "causal-lm", "lora_rank": 16, "cluster": "h100", "dtype": "bf16", **options}
    model = TESTS.parent / "benchmarks/gpu/models/llama_1b"
    return partita.plan(model, devices=devices, dim={"batch": devices, "seq": 8192}, **job)


@pytest.mark.parametrize("targets", [{}, {"lora_targets": "q_proj,v_proj"}])
def test_the_search_recomputes_nothing_if_an_adapters_step_fits(targets):
    limit = plan_long_rows(loss_chunks=8, **targets).peak_bytes * 11 // 10
    plan = plan_long_rows(loss_chunks=8, memory_limit=str(limit), **targets)
    assert plan.facts["training"]["recompute"] == "none"


def test_the_search_cuts_the_logits_sooner_than_gather_the_base():
    job = {"devices": 2, "mode": "data-parallel", "recompute": "none"}
    job["memory_limit"] = str(plan_long_rows(**job).peak_bytes * 99 // 100)
    assert plan_long_rows(loss_chunks=1, **job).facts["training"]["zero"] == 3
    chosen = plan_long_rows(**job).facts["training"]
    assert chosen["zero"] < 3 and chosen["loss_chunks"] > 1


def test_a_classifier_takes_its_head_from_the_adapter(tmp_path):
    model = transformers.RobertaForSequenceClassification.from_pretrained(
        FIXTURES / "roberta", num_labels=3, dtype=torch.float32
    )
    want = adapt(model, tmp_path, task_type="SEQ_CLS")(input_ids=TOKENS).logits
    assert_near(logits_of(FIXTURES / "roberta", adapter=tmp_path, num_labels=3), want)
    with pytest.raises(partita.Error, match="has no place for"):
        partita.plan(FIXTURES / "roberta", adapter=tmp_path, **SIZES)


def test_each_expert_may_have_its_own_adapter_as_before_transformers_5(tmp_path):
    torch.manual_seed(0)
    weights, tensors = load_file(FIXTURES / "mixtral/model.safetensors"), {}
    for name, weight in weights.items():
        if name.endswith((".w2.weight", ".w3.weight")):
            a, b = torch.randn(2, weight.shape[1]) / 4, torch.randn(weight.shape[0], 2) / 4
            stem = "base_model.model." + name.removesuffix(".weight")
            tensors |= {f"{stem}.lora_A.weight": a, f"{stem}.lora_B.weight": b}
            weights[name] = weight.float() + 1.5 * b @ a
    merged = shutil.copytree(FIXTURES / "mixtral", tmp_path / "merged")
    save_file(weights, merged / "model.safetensors", {"format": "pt"})
    save_file(tensors, tmp_path / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 3, "target_modules": ["w2", "w3"]}
    (tmp_path / "adapter_config.json").write_text(json.dumps(config))
    want = load(merged)(input_ids=TOKENS).logits
    assert_near(logits_of(FIXTURES / "mixtral", adapter=tmp_path), want)


def test_a_module_takes_pefts_adapter(tmp_path):
    layers = OrderedDict(table=nn.Embedding(11, 6), first=nn.Linear(6, 7), last=nn.Linear(7, 3))
    model = nn.Sequential(layers)
    settings = {"target_modules": ["table", "first"], "modules_to_save": ["last"]}
    want = adapt(copy.deepcopy(model), tmp_path, **settings)(TOKENS)
    got = interpret_module(model, (TOKENS,), adapter=tmp_path, devices=3, random_strategy=2)
    assert_near(got, want)


def test_an_onnx_file_takes_the_adapter_of_its_module(tmp_path):
    case = TESTS / "cases/llama"
    # The file was exported from a wrapper.
    wrapper = nn.ModuleDict({"model": load(case / "hf")})
    adapt(wrapper, tmp_path, target_modules=["q_proj", "down_proj"])
    inputs = load_file(case / "inputs.safetensors")
    dims = dict(zip(("batch", "seq"), inputs["input_ids"].shape, strict=True))
    got = interpret(case / "model.onnx", inputs, dim=dims, adapter=tmp_path)["logits"]
    is_token = inputs["attention_mask"].bool()
    assert_near(got[is_token], wrapper.model(**inputs).logits[is_token])


@pytest.fixture
def adapter(tmp_path):
    adapt(load(LLAMA), tmp_path)
    return tmp_path


def edit(adapter, **fields):
    file = adapter / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"use_dora": True}, "use_dora is true"),
        ({"lora_bias": True}, "lora_bias"),
        ({"bias": "all"}, "bias is"),
        ({"peft_type": "IA3"}, "peft_type"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
        ({"layer_replication": [[0, 2]]}, "layer_replication"),
        ({"trainable_token_indices": [1]}, "trainable_token_indices"),
        ({"a_later_setting": 0.5}, "a_later_setting"),
        ({"target_modules": "(?<!k)_proj"}, "regular expression"),
        ({"r": 0}, "a rank is"),
        ({"r": 3}, "at rank 3"),
        ({"target_modules": ["q_proj"]}, "holds .*v_proj"),
        ({"target_modules": ["q_proj", "v_proj", "k_proj"]}, "has no tensor .*k_proj"),
        ({"modules_to_save": ["norm"]}, "has no tensor .*norm.weight"),
    ],
)
def test_a_config_that_is_not_followed_is_refused(adapter, fields, message):
    edit(adapter, **fields)
    with pytest.raises(partita.Error, match=message):
        partita.plan(LLAMA, adapter=adapter, **SIZES)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("llama", {"lora_alpha": 4}, "add lora_rank"),
        ("llama", {"lora_rank": 2, "adapter": LLAMA}, "give one"),
        ("llama", {"lora_rank": 2, "lora_targets": "q_proj,qproj"}, "qproj.*matches no layer"),
        ("llama", {"lora_rank": 2, "lora_modules_to_save": "head"}, "no such module"),
        ("llama", {"lora_rank": 2, "trainable": "lm_head.weight"}, "none of the adapter's"),
        ("mixtral", {"lora_rank": 2, "lora_targets": "w1"}, "name both"),
        ("mixtral", {"lora_rank": 2, "lora_dropout": 0.1}, "no dropout"),
    ],
)
def test_options_that_cannot_be_followed_are_refused(name, options, message):
    with pytest.raises(partita.Error, match=message):
        partita.plan(FIXTURES / name, **TRAINING, **options)


def test_dropout_is_planned_only_for_training_and_follows_the_jobs_rate(adapter):
    def count(**options):
        ops = partita.plan(LLAMA, adapter=adapter, **options).facts["ops"]
        return sum(op["kind"] == "dropout" for op in ops)

    edit(adapter, lora_dropout=0.25)
    assert (count(**TRAINING), count(**TRAINING, dropout=0), count(**SIZES)) == (4, 0, 0)


def test_a_strategy_supplies_the_adapter_whose_parameters_alone_are_trained():
    first = partita.plan(LLAMA, lora_rank=2, lora_targets=["o_proj"], devices=2, **TRAINING)
    again = partita.plan(LLAMA, load_strategy=first)
    trained = {one["name"] for one in again.facts["parameters"] if "optimizer_slices" in one}
    stems = [f"model.layers.{layer}.self_attn.o_proj" for layer in (0, 1)]
    assert trained == {f"{stem}.lora_{side}.weight" for stem in stems for side in "AB"}
