"""Every mod of attention-gym, unchanged, against PyTorch's own flex_attention."""

import inspect

import pytest
import torch
import torch.nn.functional as F

pytest.importorskip("attn_gym")

from attn_gym import masks, mods
from attn_gym.masks.causal import create_causal_block_mask_fast
from attn_gym.masks.vsa import generate_vsa_padding_mask_mod
from support import assert_same, dense, inputs, randn
from torch.nn.attention import flex_attention as pytorch

import flashmod

B, H, L = 2, 2, 64
OFFSETS = [0, 10, 11, 40, 64]


def learned(t, *shape):
    return t(randn(*shape).detach()).requires_grad_()


def graph():
    edges = torch.rand(B, L, L) < 0.05
    return edges | edges.mT


def spatial_bias(t):
    table = learned(t, H, 6)
    distances = t(mods.shortest_path_distances(graph(), 4))
    return mods.generate_graphormer_spatial_bias(table, distances), table


def edge_bias(t):
    table = learned(t, H, 3, 5)
    paths = mods.shortest_path_edge_types(graph(), torch.randint(5, (B, L, L)), 3)
    return mods.generate_graphormer_edge_bias(table, *map(t, paths)), table


def latent(t):
    """Not learned, because PyTorch cannot differentiate a read of a whole row."""
    query, key = t(torch.randn(B, H, L, 8)), t(torch.randn(B, 1, L, 8))
    return [mods.generate_mla_rope_score_mod(query, key, H, 0.3)]


# `t` makes a tensor on the device under test.
MASKS = {
    "batchify_mask_mod": lambda f, t: f(masks.causal_mask, 24),
    "causal_mask": lambda f, t: f,
    "generate_block_diffusion_mask": lambda f, t: f(32, 4),
    "generate_dilated_sliding_window": lambda f, t: f(12, 3),
    "generate_doc_mask_mod": lambda f, t: f(masks.generate_sliding_window(5), t(OFFSETS)),
    "generate_packed_causal_doc_mask_mod": lambda f, t: f(t(OFFSETS)),
    "generate_vision_cross_attention_mask_mod": lambda f, t: f(t([[3, 30], [20, 60]]), 32),
    "generate_global_sliding_window": lambda f, t: f(4, t(torch.arange(L) % 17 == 0)),
    "generate_jetspec_training_mask_mod": lambda f, t: f(16, 8),
    "generate_jetspec_tree_causal_mask_mod": lambda f, t: f(
        9, t(masks.build_tree_ancestor_matrix([(i - 1) // 2 for i in range(L)], "cpu"))
    ),
    "generate_natten": lambda f, t: f(8, 8, 3, 5),
    "generate_tiled_natten": lambda f, t: f(8, 8, 3, 3, 4, 2),
    "generate_morton_natten": lambda f, t: f(8, 8, 5, 3),
    "generate_prefix_lm_mask": lambda f, t: f(13),
    "generate_shared_prefix_mask_mod": lambda f, t: f(t(OFFSETS), t([0, 0, 2, 0])),
    "generate_sliding_window": lambda f, t: f(9),
    "generate_sta_mask_mod_2d": lambda f, t: f((6, 8), (4, 6), (2, 2), 10),
    "generate_sta_mask_mod_3d": lambda f, t: f((4, 4, 3), (2, 4, 2), (2, 2, 1), 8),
    "generate_spatial_head_mask_mod": lambda f, t: f(4, 5, 12, 2, True, 8),
    "generate_temporal_head_mask_mod": lambda f, t: f(4, 5, 12, 2),
    "generate_vsa_mask_mod": lambda f, t: f(
        t(torch.randint(8, (B, H, 8, 3))), 8, t([8, 5, 8, 1, 8, 8, 3, 8])
    ),
    "generate_vsa_padding_mask_mod": lambda f, t: f(t([8, 5, 8, 1, 8, 8, 3, 8]), 8),
}
SCORES = {
    "generate_activation_score_mod": lambda t: [mods.generate_activation_score_mod()],
    "generate_activation_score_mod relu": lambda t: [mods.generate_activation_score_mod(F.relu)],
    "generate_alibi_bias": lambda t: [mods.generate_alibi_bias(H)],
    "generate_graphormer_spatial_bias": spatial_bias,
    "generate_graphormer_edge_bias": edge_bias,
    "generate_mla_rope_score_mod": latent,
    "generate_sandwich_bias": lambda t: [mods.generate_sandwich_bias(H, L, 16, t(0).device)],
    "generate_tanh_softcap": lambda t: [mods.generate_tanh_softcap(2)],
    "generate_tanh_softcap approx": lambda t: [mods.generate_tanh_softcap(2, approx=True)],
}


@pytest.fixture(autouse=True)
def backward_on_the_cpu(monkeypatch):
    """PyTorch has no fused backward pass there, but its unfused one works."""
    monkeypatch.setattr(pytorch, "_validate_device", lambda *_: None)


def run(name, module, device, wrap=lambda function: function):
    torch.manual_seed(0)
    qkv = inputs(device, batch=B, heads=H, q_len=L)

    def t(values):
        return torch.as_tensor(values).to(device)

    score_mod, block_mask, tables = None, None, []
    if name in MASKS:
        mask_mod = MASKS[name](getattr(masks, name, generate_vsa_padding_mask_mod), t)
        block_mask = module.create_block_mask(mask_mod, B, H, L, L, device)
    else:
        score_mod, *tables = SCORES[name](t)
    return wrap(module.flex_attention)(*qkv, score_mod, block_mask), qkv + tables


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("name", [*MASKS, *SCORES])
def test_matches_pytorch(name, device):
    out, leaves = run(name, flashmod, device)
    # Unfused, PyTorch cannot run the custom operator that `approx` puts in place of tanh.
    expected, expected_leaves = run(name.removesuffix(" approx"), pytorch, "cpu")
    assert_same(out, expected, leaves, expected_leaves)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*MASKS, *SCORES])
def test_compiles_to_the_same(name):
    out, leaves = run(
        name, flashmod, "cpu", lambda f: torch.compile(f, fullgraph=True, backend="aot_eager")
    )
    expected, expected_leaves = run(name, flashmod, "cpu")
    assert_same(out, expected, leaves, expected_leaves)


def test_no_mod_is_left_out():
    for package in masks, mods:
        for name, function in inspect.getmembers(package, inspect.isfunction):
            assert name in MASKS or name in SCORES or not name.startswith("generate"), function


def test_a_block_mask_built_by_hand():
    qkv, picks = inputs("cpu", B, H, q_len=L), torch.randint(8, (B, H, 8, 1), dtype=torch.int32)
    out = flashmod.flex_attention(*qkv, None, create_causal_block_mask_fast(B, H, L, L, "cpu"))
    assert_same(out, dense(*qkv, mask_mod=masks.causal_mask), qkv)
    out = flashmod.flex_attention(*qkv, None, masks.create_vsa_block_mask(picks, 8, 8))
    assert_same(out, dense(*qkv, None, lambda b, h, q, kv: picks[b, h, q // 8, 0] == kv // 8), qkv)
