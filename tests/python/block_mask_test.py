"""Block masks mean what they do to PyTorch's kernels, whoever built them."""

import pickle

import pytest
import torch
from support import assert_near, assert_same, dense, inputs
from torch.nn.attention import flex_attention as pytorch

import flashmod

LISTS = ["kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices", "q_indices"]


def recent(b, h, q, kv):
    return (kv <= q) & (q - kv < 9 + 4 * b + h)


def made_by(module, device="cpu", mask_mod=recent):
    return module.create_block_mask(mask_mod, 2, 4, 19, 19, device, BLOCK_SIZE=4)


def assert_masks_like(block_mask, mask_mod, device="cpu", **sizes):
    qkv = inputs(device, **sizes)
    assert_same(flashmod.flex_attention(*qkv, None, block_mask), dense(*qkv, None, mask_mod), qkv)


def test_the_lists_and_views_are_pytorchs(device):
    ours, theirs = made_by(flashmod, device), made_by(pytorch, device)
    for name in LISTS:
        assert torch.equal(getattr(ours, name), getattr(theirs, name))
        assert torch.equal(getattr(ours[1, :2, 3:], name), getattr(theirs[1, :2, 3:], name))
    assert torch.equal(ours.to_dense(), theirs.to_dense())
    assert (ours.shape, ours.numel(), ours.sparsity()) == (
        theirs.shape,
        theirs.numel(),
        theirs.sparsity(),
    )
    assert (ours.to_string(), str(ours)) == (theirs.to_string(), str(theirs))
    assert isinstance(ours[0], flashmod.BlockMask)
    assert ours.to("cpu").kv_indices.is_cpu
    assert flashmod.create_mask(recent, 2, 4, 19, 19, device).shape == (2, 4, 19, 19)


def test_lists_are_made_only_when_asked_for_and_a_look_changes_nothing(monkeypatch):
    width = torch.tensor(2)
    with monkeypatch.context() as patch:
        patch.setattr(pytorch, "create_block_mask", None)
        mask = made_by(flashmod, mask_mod=lambda b, h, q, kv: (q - kv).abs() < width)
        assert_masks_like(mask.to("cpu")._adjust(7, 7), mask.mask_mod, q_len=7)
    with torch.inference_mode():
        assert mask.sparsity() > 0
    width += 9
    assert_masks_like(mask, mask.mask_mod)


def test_pytorchs_own(device):
    mask = made_by(pytorch, device)
    assert_masks_like(mask, recent, device)
    qkv = inputs(device)
    compiled = torch.compile(flashmod.flex_attention, fullgraph=True, backend="aot_eager")
    assert_same(compiled(*qkv, None, mask), dense(*qkv, None, recent), qkv)


@pytest.mark.parametrize("kind", [flashmod.BlockMask, pytorch.BlockMask])
def test_lists_built_by_hand(device, kind):
    counts = torch.tensor([[[1, 2, 0]]], dtype=torch.int32, device=device)
    indices = torch.tensor([[[[1, 0, 2], [2, 0, 1], [0, 1, 2]]]], dtype=torch.int32, device=device)
    listed = torch.tensor([[0, 1, 0], [1, 0, 1], [0, 0, 0]], device=device).bool()
    sizes = {"q_len": 12, "kv_len": 24}
    mask = kind.from_kv_blocks(counts, indices, BLOCK_SIZE=(4, 8))
    assert_masks_like(mask, lambda b, h, q, kv: listed[q // 4, kv // 8], device, **sizes)
    # A full block is not shown to mask_mod.
    full = torch.ones_like(counts), indices.flip(-1)
    mask = kind.from_kv_blocks(counts, indices, *full, (4, 8), lambda b, h, q, kv: kv % 2 == 0)

    def expected(b, h, q, kv):
        return listed[q // 4, kv // 8] & (kv % 2 == 0) | (kv // 8 == full[1][0, 0, q // 4, 0])

    assert_masks_like(mask, expected, device, **sizes)


def in_same_block(b, h, q, kv):
    return q // 4 == kv // 4


@pytest.mark.parametrize("module", [flashmod, pytorch])
def test_blocks_outlive_the_mask_mod_and_follow_their_lists(module):
    mask = made_by(module, mask_mod=in_same_block)
    mask.mask_mod = flashmod.noop_mask
    assert_masks_like(mask, in_same_block)
    for change in (
        (lambda m: m.full_kv_num_blocks.zero_()),
        (lambda m: setattr(m, "full_kv_num_blocks", 0 * m.kv_num_blocks)),
    ):
        mask = made_by(module, mask_mod=in_same_block)
        assert_masks_like(mask, in_same_block)
        change(mask)
        assert_masks_like(mask, lambda b, h, q, kv: (q >= 16) & (kv >= 16))


def test_a_decode_step_by_slicing(device):
    whole, position = made_by(flashmod, device), torch.tensor(13, device=device)
    mask = whole[:, :, position[None] // 4]
    mask.mask_mod = lambda b, h, q, kv: recent(b, h, q + position, kv)
    mask.seq_lengths = 1, 19
    assert_masks_like(mask, mask.mask_mod, device, q_len=1, kv_len=19)


def test_pickles():
    assert_masks_like(pickle.loads(pickle.dumps(made_by(flashmod))), recent)


@torch.no_grad()
def test_paged_attention(device):
    def causal(b, h, q, kv):
        return kv <= q

    def score_mod(score, b, h, q, kv):
        return score + kv / 9

    q, k, v = (each.detach() for each in inputs(device, q_len=16))
    paged, batch = flashmod.PagedAttention(10, 4, 2, device), torch.arange(2, device=device)
    for length in 4, 16:
        for b in batch:
            paged.reserve(b, torch.tensor(length, device=device))
    caches = q.new_zeros(2, 1, 4, 40, 64)
    paged.assign(batch, torch.arange(16, device=device).expand(2, 16), k, v, *caches)
    mask = paged.convert_logical_block_mask(
        flashmod.create_block_mask(causal, 2, 1, 16, 16, device, BLOCK_SIZE=4)
    )
    out = flashmod.flex_attention(q, *caches, paged.get_score_mod(score_mod), mask)
    assert_near(out, dense(q, k, v, score_mod, causal))
