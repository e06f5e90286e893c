"""A module's layers are found, and it is planned as well as a built-in family."""

import partita
import pytest
import torch
import transformers
from partita._testing import interpret
from torch import nn

ENCODER_LAYERS, DECODER_LAYERS = 4, 5
SPECIAL = {"vocab_size": 19, "pad_token_id": 0, "decoder_start_token_id": 1, "use_cache": False}


def t5(length):
    config = transformers.T5Config(
        d_model=8,
        d_kv=4,
        d_ff=12,
        num_heads=2,
        num_layers=ENCODER_LAYERS,
        num_decoder_layers=DECODER_LAYERS,
        dropout_rate=0.0,
        **SPECIAL,
    )
    return transformers.T5ForConditionalGeneration(config), torch.randint(19, (4, length))


def whisper(length):
    config = transformers.WhisperConfig(
        d_model=8,
        num_mel_bins=3,
        max_source_positions=length,
        encoder_layers=ENCODER_LAYERS,
        decoder_layers=DECODER_LAYERS,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=12,
        decoder_ffn_dim=12,
        bos_token_id=1,
        eos_token_id=2,
        **SPECIAL,
    )
    return transformers.WhisperForConditionalGeneration(config), torch.randn(4, 3, 2 * length)


def translation_loss(model, source, labels):
    return model(source, labels=labels).loss


@pytest.mark.parametrize("make", [t5, whisper])
def test_two_stacks_are_recomputed_and_pipelined(make):
    torch.manual_seed(0)
    model, source = make(length=5)
    labels = torch.randint(19, (4, 3))
    labels[0, 1:] = -100
    job = {"loss": translation_loss, "devices": 3, "pipeline": 3, "microbatches": 2}
    job |= {"recompute": "full", "segment": "layer", "virtual_stages": 1}

    chunks = partita.plan(model, (source, labels), **job).facts["pipeline"]["chunks"]
    assert [chunk["layers"] for chunk in chunks] == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]
    got = interpret(model, (source, labels), **job)
    want = translation_loss(model, source, labels)
    want.backward()
    assert got.loss == pytest.approx(want.item(), rel=1e-4)
    trained = {name: one.grad for name, one in model.named_parameters() if one.requires_grad}
    torch.testing.assert_close(got.gradients, trained, rtol=2e-3, atol=1e-4)


def test_blocks_hold_the_updates_of_their_state():
    torch.manual_seed(0)
    layers = [(nn.Linear(6, 6, bias=False), nn.BatchNorm1d(6), nn.Tanh()) for _ in range(5)]
    model, x = nn.Sequential(*(nn.Sequential(*layer) for layer in layers)), torch.randn(8, 6)
    job = {"loss": lambda model, x: model(x).square().mean(), "devices": 2, "pipeline": 2}
    job |= {"recompute": "full"}

    ops = partita.plan(model, (x,), **job).facts["ops"]
    readers = [op for op in ops if any("running" in name for name in op["parameters"])]
    assert {op["layer"] for op in readers} == set(range(5))
    got = interpret(model, (x,), **job)
    job["loss"](model, x).backward()
    torch.testing.assert_close(got.buffers, dict(model.named_buffers()))
    gradients = {name: one.grad for name, one in model.named_parameters()}
    torch.testing.assert_close(got.gradients, gradients, rtol=1e-3, atol=1e-5)


def test_an_exported_decoder_is_planned_as_its_family_is(tmp_path):
    config = transformers.LlamaConfig(
        architectures=["LlamaForCausalLM"],
        num_hidden_layers=4,
        num_key_value_heads=8,
        max_position_embeddings=8192,
    )
    config.save_pretrained(tmp_path)
    job = {"devices": 8, "cluster": "h100", "dtype": "bf16"}
    family = partita.plan(
        tmp_path, train=True, loss="causal-lm", dim={"batch": 16, "seq": 8192}, **job
    )
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
        ids = torch.zeros(16, 8192, dtype=torch.long)
    exported = partita.plan(
        model, (ids,), loss=lambda model, ids: model(ids, labels=ids, use_cache=False).loss, **job
    )
    assert exported.step_seconds == pytest.approx(family.step_seconds, rel=0.02)
    assert exported.peak_bytes == pytest.approx(family.peak_bytes, rel=0.02)
    kinds = [op["kind"] for op in exported.facts["ops"] if op["layer"] == 3]
    assert [kinds.count(kind) for kind in ("dot", "attention", "rms_norm")] == [7, 1, 2]
