"""Two gloo processes on the CPU: context parallelism, DTensors, DDP and FSDP."""

import copy
import datetime
import os

import pytest
import torch
import torch.distributed as dist
from support import assert_near, assert_same, dense, inputs, randn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.nn.parallel import DistributedDataParallel

import flashmod
from flashmod.distributed import ContextParallel

SOURCE = """
slopes: f32[H]
sinks: f32[H]
def mask_mod(b, h, q, kv): return 0 <= q - kv < 11
def score_mod(score, b, h, q, kv): return score + slopes[h] * (kv / KV_LEN) * (q / Q_LEN)
def sink_mod(b, h, q): return sinks[h]
"""


def check_context_parallel(balanced, wrap=lambda function: function):
    context = ContextParallel(balanced=balanced)
    qkv, dout = inputs("cpu", kv_heads=2, q_len=24), torch.randn(2, 4, 24, 64)
    slopes, sinks = randn(4), randn(4)
    expected = dense(
        *qkv,
        lambda score, b, h, q, kv: score + slopes[h] * (kv / 24) * (q / 24),
        lambda b, h, q, kv: (kv <= q) & (q - kv < 11),
        sinks=sinks,
    )
    wanted = torch.autograd.grad(expected, [*qkv, slopes, sinks], dout)

    shares = [context.shard(each.detach()).requires_grad_() for each in qkv]
    out = wrap(context.attend)(flashmod.load(SOURCE), *shares, slopes=slopes, sinks=sinks)
    out.backward(context.shard(dout))
    assert_near(context.gather(out), expected)
    for learned in slopes, sinks:
        dist.all_reduce(learned.grad)
    found = [*(context.gather(share.grad) for share in shares), slopes.grad, sinks.grad]
    for actual, right in zip(found, wanted, strict=True):
        assert_near(actual, right)
    out = context.attend(flashmod.load(""), shares[0].detach(), *shares[1:])
    (dk,) = torch.autograd.grad(out.sum(), shares[1], create_graph=True)
    with pytest.raises(flashmod.Error, match="second derivative"):
        dk.square().sum().backward()
    with pytest.raises(flashmod.ArgumentError, match="pad the whole sequence"):
        context.shard(torch.zeros(7), 0)


def check_dtensors(dim, kv_heads=2, heads=4, wrap=lambda function: function):
    mesh = init_device_mesh("cpu", (2,))
    qkv, slopes = inputs("cpu", batch=3, heads=heads, kv_heads=kv_heads), randn(3, heads)
    mod = flashmod.load(
        "slopes: f32[B, H]\ndef score_mod(s, b, h, q, kv): return s + slopes[b, h] * kv * h / H / B"
    )

    def score_mod(score, b, h, q, kv):
        return score + slopes[b, h] * kv * h / heads / 3

    leaves = [*qkv, slopes]
    for attention in (
        lambda *shards: flashmod.flex_attention(*shards, score_mod, enable_gqa=True),
        lambda *shards: mod(*shards, slopes=slopes),
    ):
        whole = (DTensor.from_local(each, mesh, [Replicate()]) for each in qkv)
        out = wrap(attention)(*(each.redistribute(mesh, [Shard(dim)]) for each in whole))
        assert out.placements == (Shard(dim) if dim < 2 else Replicate(),)
        assert_same(out.full_tensor(), dense(*qkv, score_mod), leaves)


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.project = torch.nn.Linear(8, 3 * 2 * 8)
        self.slopes = torch.nn.Parameter(torch.randn(2))

    def forward(self, x):
        q, k, v = self.project(x).unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        return flashmod.flex_attention(q, k, v, lambda s, b, h, q, kv: s + self.slopes[h] * kv)


def check_data_parallel(wrap):
    whole = Layer()
    model = wrap(copy.deepcopy(whole))
    for _ in range(2):
        x = torch.randn(2, 3, 9, 8)
        whole(x.flatten(0, 1)).square().mean().backward()
        model(x[dist.get_rank()]).square().mean().backward()
    for ours, right in zip(model.parameters(), whole.parameters(), strict=True):
        gradient = ours.grad.full_tensor() if hasattr(ours.grad, "full_tensor") else ours.grad
        assert_near(gradient, right.grad)


def work(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{store}", timeout, world_size=2, rank=rank)
    torch.manual_seed(0)
    check_context_parallel(balanced=False)
    check_context_parallel(balanced=True)
    check_context_parallel(True, torch.compile(fullgraph=True, backend="aot_eager"))
    for dim in range(3):
        check_dtensors(dim)
    check_dtensors(1, kv_heads=1, heads=3)
    check_dtensors(1, wrap=torch.compile(fullgraph=True, backend="aot_eager"))
    check_data_parallel(DistributedDataParallel)
    if torch.__version__ >= "2.9":  # over gloo, 2.8's FSDP sums where it should average
        check_data_parallel(lambda model: fully_shard(model, mesh=init_device_mesh("cpu", (2,))))
    dist.destroy_process_group()


def test_two_processes(tmp_path):
    torch.multiprocessing.spawn(work, (tmp_path / "store",), nprocs=2)
