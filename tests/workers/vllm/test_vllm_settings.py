"""What vLLM is told on cards. The tests marked `vllm` hold each setting against the installed vLLM."""

import pytest
import transformers
from engines import source

from jsvc.schemas.runtime.hardware import Placement
from jsvc.schemas.runtime.trials import VllmSetup
from jsvc.workers.vllm.vllm_settings import CardFacts, engine_arguments, engine_environment, recurrent_state_bytes

GIB = 1 << 30
CARD, PAIR = Placement("single", 1, True, 0), Placement("tensor", 2, True, 0)
QWEN35_9B = {
    "vocab_size": 248320,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 32,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
}


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    """The shape of Qwen3.5-9B, without weights."""
    folder = tmp_path_factory.mktemp("hybrid")
    transformers.Qwen3_5Config(text_config=QWEN35_9B).save_pretrained(folder)
    return VllmSetup(source(folder, "bfloat16"), 4096)


def sequences(setup, placement, gibibytes):
    return engine_arguments(setup, placement, CardFacts(int(gibibytes * GIB), False))["max_num_seqs"]


def test_a_hybrid_model_is_given_no_more_sequences_than_its_cache_has_blocks(hybrid):
    # The weights take 17.9 GB, and a block holds the state of 8 layers in 17.3 MB. Here vLLM keeps 3.5 GiB back.
    for gibibytes in (22.5, 24, 32):
        blocks = (0.92 * gibibytes * GIB - 17.9e9 - 3.5 * GIB) / 17.3e6
        assert 16 < sequences(hybrid, CARD, gibibytes) <= min(blocks, 255)
    assert sequences(hybrid, CARD, 20) == 4
    assert sequences(hybrid, CARD, 48) == sequences(hybrid, PAIR, 24) == 256


def test_a_model_without_recurrent_layers_keeps_the_whole_batch(model_folder):
    assert sequences(VllmSetup(source(model_folder("gemma4-wrapped")), 64), CARD, 1) == 256


def test_the_users_variables_win_unless_they_would_open_vllm_to_the_network():
    assert engine_environment(CARD, {})["VLLM_USE_FLASHINFER_SAMPLER"] == "0"
    given = engine_environment(CARD, {"VLLM_USE_FLASHINFER_SAMPLER": "1", "VLLM_HOST_IP": "192.0.2.7"})
    assert (given["VLLM_USE_FLASHINFER_SAMPLER"], given["VLLM_HOST_IP"]) == ("1", "127.0.0.1")


@pytest.mark.parametrize(("switch", "off"), [("1", True), ("0", False)])
def test_nccls_switch_turns_off_vllms_own_peer_copies_too(switch, off, hybrid, monkeypatch):
    monkeypatch.setenv("NCCL_P2P_DISABLE", switch)
    assert engine_arguments(hybrid, PAIR, CardFacts(48 * GIB, False))["disable_custom_all_reduce"] is off
    assert (engine_environment(PAIR, {"NCCL_P2P_DISABLE": switch}).get("VLLM_ALLREDUCE_USE_SYMM_MEM") == "0") is off


@pytest.fixture
def on_a_pair(monkeypatch):
    """The variables of a pair without peer copies, set."""
    variables = engine_environment(PAIR, {"NCCL_P2P_DISABLE": "1"})
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return variables


@pytest.mark.vllm
def test_vllm_knows_every_variable_and_argument(on_a_pair, hybrid):
    from vllm import EngineArgs, envs
    from vllm.config import AttentionConfig
    from vllm.utils import flashinfer

    assert {name for name in on_a_pair if name.startswith("VLLM_")} <= set(envs.environment_variables)
    assert not any(envs.environment_variables[name]() for name in on_a_pair if "_USE_" in name)
    arguments = EngineArgs(**engine_arguments(hybrid, PAIR, CardFacts(180 * GIB, True)))
    assert arguments.compilation_config.pass_config.fuse_allreduce_rms is False
    assert AttentionConfig(backend=arguments.attention_backend).backend.name == "TRITON_ATTN"
    assert flashinfer.has_flashinfer() is False


@pytest.mark.vllm
def test_the_recurrent_state_is_the_size_that_vllm_reckons(on_a_pair):
    from vllm.model_executor.layers.mamba.mamba_utils import MambaStateShapeCalculator

    config = transformers.Qwen3_5TextConfig(**QWEN35_9B)
    convolution, state = MambaStateShapeCalculator.gated_delta_net_state_shape(1, 16, 32, 128, 128, 4)
    layer = convolution[0] * convolution[1] + state[0] * state[1] * state[2]
    assert recurrent_state_bytes(config) == 24 * 4 * layer
