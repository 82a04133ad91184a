"""What continuous batching (`generate_batch`) needs beyond the attention function."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers.generation.continuous_batching.input_outputs import ContinuousBatchingIOs

from ..flash_attn import flash_attn_varlen_func, flash_attn_with_kvcache
from ._attention import attention


def offer_block_tables(names: tuple[str, ...]) -> None:
    """Decode steps read pages in place only if a look for flash-attn's cache function finds one."""
    found = {
        "lazy_import_flash_attention": ((None, flash_attn_varlen_func, flash_attn_with_kvcache),),
        "lazy_import_paged_flash_attention": (flash_attn_varlen_func, flash_attn_with_kvcache),
    }

    def answering(original: Callable[..., Any], answer: Any) -> Callable[..., Any]:
        return lambda name, *args, **kw: answer if name in names else original(name, *args, **kw)

    for home, module in list(sys.modules.items()):
        if home.startswith("transformers.generation.continuous_batching."):
            for function in found.keys() & vars(module).keys():
                setattr(module, function, answering(getattr(module, function), found[function]))


def wait_for_resets() -> None:
    """Older releases clear the inputs on one stream, and then send a batch on another at once.

    On a busy GPU the clearing can come second. Only attention that needs no mask takes that path.
    """

    def waiting(original: Any) -> Any:
        @functools.wraps(original)
        def method(self: Any, *args: Any, **keywords: Any) -> None:
            original(self, *args, **keywords)
            if self.device.type == "cuda":
                torch.cuda.current_stream(self.device).synchronize()

        return method

    for name in "__init__", "reset":  # which comes last depends on whether there is a warm-up
        setattr(ContinuousBatchingIOs, name, waiting(getattr(ContinuousBatchingIOs, name)))


@torch.compiler.disable
def attention_with_cache(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    cache: Any,
    read_index: Any,
    write_index: Any,
    **keywords: Any,
) -> tuple[Tensor, None]:
    """For older releases, where the model leaves it to attention to update the cache."""
    window = getattr(module, "sliding_window", None) or None
    for name in "cu_seq_lens_k", "max_seqlen_k":
        if isinstance(keywords[name], dict):
            keywords[name] = keywords[name]["sliding_attention" if window else "full_attention"]
    for side in "qk":
        keywords[f"max_length_{side}"] = keywords.pop(f"max_seqlen_{side}")
    if keywords.get("block_table") is None:
        rows = cache.update(key, value, module.layer_idx, read_index, write_index)
        key, value = (each.transpose(0, 1)[None] for each in rows)
    else:
        group, layer = cache.layer_index_to_group_indices[module.layer_idx]
        keywords["block_table"] = keywords["block_table"][group]
        for name, pools in ("k_cache", cache.key_cache), ("v_cache", cache.value_cache):
            keywords[name] = pools[layer].unflatten(0, (-1, cache.block_size))
    keywords |= {"is_causal": True, "sliding_window": window}
    return attention(module, query, key, value, None, **keywords)
