"""Inputs, a dense float64 reference, and the comparison of results and gradients."""

import pathlib

import torch

ROOT = pathlib.Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


def dtype_on(device):
    return torch.float32 if device == "cpu" else torch.bfloat16


def randn(*shape, device="cpu"):
    """The same values on each device, which bf16 holds exactly."""
    return torch.randn(shape).bfloat16().to(device, dtype_on(device)).requires_grad_()


def ints(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


def inputs(device, batch=2, heads=4, kv_heads=None, q_len=19, kv_len=None, dim=64):
    keys = (batch, kv_heads or heads, kv_len or q_len, dim)
    return [randn(*shape, device=device) for shape in ((batch, heads, q_len, dim), keys, keys)]


def dense(q, k, v, score_mod=None, mask_mod=None, sinks=None, scale=None, with_lse=False):
    """The mods get index tensors that broadcast, and so run as plain PyTorch."""
    q, k, v = (each.double() for each in (q, k, v))
    k, v = (each.repeat_interleave(q.shape[1] // each.shape[1], 1) for each in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    ranges = (torch.arange(size, device=q.device) for size in scores.shape)
    indices = [each.clone() for each in torch.meshgrid(*ranges, indexing="ij")]
    if score_mod:
        scores = score_mod(scores, *indices).double()
    if mask_mod:
        scores = scores.masked_fill(~mask_mod(*indices), -torch.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks.double()[:, None, None].expand_as(scores[..., :1])], -1)
    is_empty = scores.isneginf().all(-1, keepdim=True)
    weights = scores.masked_fill(is_empty, 0).softmax(-1).masked_fill(is_empty, 0)
    out = weights[..., : k.shape[2]] @ v
    return (out, scores.logsumexp(-1)) if with_lse else out


def assert_near(actual, expected, tolerance=None):
    """The largest error is held to a share of the largest value: a few roundings to bf16."""
    tolerance = tolerance or (2e-2 if actual.is_cuda else 2e-5)
    actual, expected = (each.detach().cpu().double() for each in (actual, expected))
    largest = expected.nan_to_num(0, 0, 0).abs().max().item() if expected.numel() else 0
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * largest + 1e-7)


def with_gradients(out, leaves):
    weights = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(out)
    return [out, *torch.autograd.grad(out, leaves, weights, materialize_grads=True)]


def assert_same(out, expected, leaves, expected_leaves=None):
    """In value and in every gradient, to the tolerance of the device that worked them out."""
    wanted = with_gradients(expected, expected_leaves or leaves)
    for actual, right in zip(with_gradients(out, leaves), wanted, strict=True):
        assert_near(actual.to(out.device), right)
