"""Registers flashmod, and answers the questions that Transformers asks about it."""

import functools
import sys
from types import FrameType
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.generation import continuous_batching
from transformers.utils import generic

from .._library import warn
from ._attention import attention
from ._continuous import attention_with_cache, offer_block_tables, wait_for_resets
from ._mask import create_mask
from ._picks import keep_selections_lazy

NAME = "flashmod"
_PAGED_NAME = f"paged|{NAME}"  # to which older releases switch for continuous batching


def _wants_flash_attention(caller: FrameType) -> bool:
    """Whether the caller then passes what flashmod likes: packed sequences, pages or indices."""
    code = caller.f_code
    return (
        "cu_seqlens" in code.co_varnames
        or code.co_name == "build_attention_mask_from_topk"
        or caller.f_globals["__name__"].startswith(continuous_batching.__name__)
    )


def _replace_everywhere(name: str, original: Any, replacement: Any) -> None:
    for home, module in list(sys.modules.items()):
        names = vars(module) if home.startswith("transformers") and module else {}
        if names.get(name) is original:
            names[name] = replacement


def _answer_for_flash_attention() -> None:
    """Transformers takes any name that holds "flash" for the flash-attn package, and loads that."""
    original = generic.is_flash_attention_requested

    @functools.wraps(original)
    def is_requested(
        config: Any = None, requested_attention_implementation: Any = None, *args: Any, **kw: Any
    ) -> Any:
        name = requested_attention_implementation if config is None else config._attn_implementation
        if name not in (NAME, _PAGED_NAME):
            return original(config, requested_attention_implementation, *args, **kw)
        if torch.compiler.is_dynamo_compiling():
            return False
        return _wants_flash_attention(sys._getframe(1))

    _replace_everywhere("is_flash_attention_requested", original, is_requested)


def _fill_class_tables(model: Any) -> None:
    """Some layers are picked from a table of classes by name, and never call the interface."""
    for name, table in vars(sys.modules[type(model).__module__]).items():
        if name.endswith("_ATTENTION_CLASSES"):
            table.setdefault(NAME, table["eager"])
            warn(
                f"some layers of {type(model).__name__} do not call Transformers' attention "
                "interface, so they cannot use flashmod, and keep eager attention"
            )


def _look_at_each_model() -> None:
    """Passes over those with attention of their own, and readies DeepSeek V4."""
    original = PreTrainedModel.get_correct_attn_implementation

    @functools.wraps(original)
    def get_correct(self: Any, requested_attention: Any, *args: Any, **keywords: Any) -> Any:
        is_built_in = type(self).__module__.startswith("transformers.")  # whose source it can read
        if requested_attention == NAME and is_built_in and not self._can_set_attn_implementation():
            warn(
                f"{type(self).__name__} does not call Transformers' attention interface, so it "
                "cannot use flashmod, and keeps eager attention"
            )
            requested_attention = "eager"
        if requested_attention == NAME and is_built_in:
            _fill_class_tables(self)
        if requested_attention == NAME and self.config.model_type == "deepseek_v4":
            keep_selections_lazy(sys.modules[type(self).__module__])
        return original(self, requested_attention, *args, **keywords)

    PreTrainedModel.get_correct_attn_implementation = get_correct


def register() -> None:
    _answer_for_flash_attention()
    _look_at_each_model()
    offer_block_tables((NAME, _PAGED_NAME))
    wait_for_resets()
    AttentionInterface.register(NAME, attention)
    AttentionInterface.register(_PAGED_NAME, attention_with_cache)
    AttentionMaskInterface.register(NAME, create_mask)
