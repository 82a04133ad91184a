"""Models with an indexer agree with eager attention, and their picks go in as key lists."""

import pytest
import torch
import transformers as hf
from support import assert_near
from transformers_test import DECODER, IS_OLDEST, SIZES, TOLERANCE, assert_agree, prompts, twins

import flashmod.transformers
from flashmod.transformers._lazy import Lazy
from flashmod.transformers._picks import Picks

LATENT = SIZES | {
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "q_lora_rank": 16,
    "kv_lora_rank": 16,
    "index_topk": 4,
    "index_n_heads": 8,
    "initializer_range": 0.2,
}
CONFIGS = {
    "deepseek_v32": LATENT,
    "glm_moe_dsa": LATENT,
    "deepseek_v4": DECODER
    | {
        "num_key_value_heads": 1,
        "layer_types": ["compressed_sparse_attention", "heavily_compressed_attention"],
        "compress_rates": {"compressed_sparse_attention": 2, "heavily_compressed_attention": 4},
        "sliding_window": 3,
        "index_topk": 2,
        "index_n_heads": 8,
        "q_lora_rank": 16,
        "o_lora_rank": 16,
        "o_groups": 2,
        "n_routed_experts": 2,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 16,
    },
    "minimax_m3_vl_text": DECODER
    | {
        "layer_types": ["minimax_m3_sparse"] * 2,
        "mlp_layer_types": ["dense"] * 2,
        "dense_intermediate_size": 64,
        "index_n_heads": 2,
        "index_block_size": 3,
        "index_topk_blocks": 2,
        "bos_token_id": None,
    },
}


def models(name):
    if name not in hf.CONFIG_MAPPING:
        pytest.skip(f"this release of Transformers has no {name}")
    config = hf.AutoConfig.for_model(name, **CONFIGS[name])
    return twins(hf.AutoModel, config, "cpu", experts_implementation="eager")


@pytest.mark.parametrize("name", CONFIGS)
def test_outputs_and_gradients(name):
    batch = prompts("cpu", "right")
    keep = batch["attention_mask"] == 1
    assert_agree(models(name), lambda model: model(**batch)[0][keep])


@pytest.mark.parametrize("name", CONFIGS)
@torch.no_grad()
def test_a_prompt_in_parts_and_then_decode(name):
    if IS_OLDEST:
        pytest.skip("in this release, the indexer forgets its keys at each part of a prompt")
    ids, results = torch.randint(1, 99, (2, 17)), []
    for model in models(name):
        cache, outs = None, []
        for part in ids.split([9, 5, 1, 1, 1], 1):
            found = model(part, past_key_values=cache, use_cache=True)
            cache, outs = found.past_key_values, [*outs, found[0]]
        results.append(torch.cat(outs, 1))
    assert_near(*results, TOLERANCE)


@pytest.mark.parametrize("name", CONFIGS)
def test_no_table_is_made(name, monkeypatch):
    if IS_OLDEST:
        pytest.skip("in this release, the model's own code makes the table")
    model, calls, run = models(name)[0], [], flashmod._launch.run
    monkeypatch.setattr(flashmod._launch, "run", lambda *args: calls.append(args[1]) or run(*args))
    monkeypatch.setattr(Lazy, "dense", lambda _: pytest.fail("a mask became a tensor"))
    model(**prompts("cpu", "right"))
    assert flashmod._launch.KEY_LISTS in calls[0]
    assert not any(each.dtype == torch.bool and each.ndim > 2 for each in calls[0].values())


def attend(q, k, indices, **keywords):
    attention = hf.AttentionInterface()["flashmod"]
    return attention(None, q, k, k, None, indices=indices, **keywords)[0]


@pytest.mark.parametrize(("groups", "kv_heads"), [(1, 2), (2, 6), (3, 2)])
@pytest.mark.parametrize("is_packed", [False, True])
def test_lists_agree_with_a_table(groups, kv_heads, is_packed, monkeypatch):
    q, k = torch.randn(2, 6, 10, 8), torch.randn(2, kv_heads, 10, 8)
    indices = torch.rand(2, groups, 10, 12).topk(6).indices - 1
    keywords = {"cu_seq_lens_q": torch.tensor([0, 3, 10, 16, 20])} if is_packed else {}
    listed = attend(q, k, indices, **keywords)
    monkeypatch.setattr(Picks, "suit_a_mask", lambda *_: True)
    assert_near(listed, attend(q, k, indices, **keywords))
