"""A mod's picture, from Python and in a notebook."""

import pytest
import torch
from support import EXAMPLES

import flashmod

pytest.importorskip("numpy")


def test_a_figure_follows_defines_parameters_and_heads(tmp_path):
    source = "STEP = 1\nbase: int\ndef mask_mod(b, h, q, kv): return kv < base + STEP * h\n"
    figure = (
        flashmod.load(source, defines={"STEP": 4}).bind(base=3).show(8, 64, heads=2, head=[0, 1])
    )
    assert f"pairs: {8 * (3 + 7)} kept" in repr(figure)
    assert ">head 1<" in figure._repr_svg_()
    figure.save(tmp_path / "a.png")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(flashmod.ArgumentError, match="cannot save a figure"):
        figure.save(tmp_path / "a.pdf")


def test_key_lists_are_drawn_at_their_own_size():
    own_blocks = torch.arange(3).view(1, 1, 3, 1).expand(1, 2, 3, 1)
    mod = flashmod.load(EXAMPLES / "causal.mod")
    figure = mod.with_key_lists(own_blocks, query_block=4, key_block=4).show()
    assert f"pairs: {2 * 3 * 10} kept" in figure.text


def test_a_python_mod_is_drawn_at_the_size_of_what_it_captures():
    k, slopes = torch.arange(30) // 10, torch.ones(3, dtype=torch.bfloat16)
    mod = flashmod.trace(
        mask_mod=lambda b, h, i, j: k[i] == k[j], score_mod=lambda s, b, h, i, j: s + slopes[h] * j
    )
    assert f"pairs: {3 * 300} kept" in mod.show().text
    assert "30 queries, 30 keys" in mod._repr_svg_()
    assert mod._repr_png_().startswith(b"\x89PNG")


def test_a_block_mask_is_drawn_at_its_own_size():
    mask = flashmod.create_block_mask(lambda b, h, i, j: i >= j, None, None, 40, 50, "cpu")
    assert "40 queries, 50 keys" in mask._repr_svg_()


def test_made_up_tensors_are_named():
    assert "made-up doc" in flashmod.load(EXAMPLES / "document.mod")._repr_svg_()
    with pytest.warns(UserWarning, match="meaningless"):
        flashmod.load("at: i32[4]\ndef mask_mod(b, h, q, kv): return kv // 256 == at[0]\n").show()


def test_a_mod_that_cannot_be_drawn_says_why_and_a_notebook_shows_its_text():
    mod = flashmod.load("n: int\ndef mask_mod(b, h, q, kv): return kv < n\n")
    with pytest.raises(flashmod.ArgumentError, match="parameter n has no default"):
        mod.show()
    assert mod._repr_svg_() is None
