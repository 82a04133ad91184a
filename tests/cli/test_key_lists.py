"""The command with key lists, and the laws that lists obey, on seeded random cases."""

import re
import unittest

import numpy as np

from command import CommandTest, example

RUN = ("--inputs", ".", "--outputs", "results", "--dtype", "f32", "--device", "cpu")
SLOPED = """
def mask_mod(b, h, q, kv): return kv <= q + 9 - h
def score_mod(score, b, h, q, kv): return score + (kv - q) / 8
"""
STRAYS = [-1, -2, -(2**31), 2**31 - 1, 2**26]


class KeyLists(CommandTest):
    def draw(self, seed):
        """Inputs, block sizes, and lists that have repeats."""
        self.random = random = np.random.default_rng(seed)
        q_len, kv_len = random.integers(1, 40, 2)
        self.key_block, self.query_block = random.choice([1, 1, 3, 8], 2)
        self.q, self.dout = random.normal(size=(2, 2, 4, q_len, 8))
        self.k, self.v = random.normal(size=(2, 2, 2, kv_len, 8))
        for name in "q", "k", "v", "dout":
            np.save(self.folder / f"{name}.npy", getattr(self, name))
        self.blocks = -(-kv_len // self.key_block)
        shape = *random.integers(1, 3, 2), -(-q_len // self.query_block), random.integers(1, 9)
        return random.integers(0, self.blocks, shape)

    def option(self, lists):
        np.save(self.folder / "key_lists.npy", lists)
        return "--key-lists", f"{lists.shape[3]},{self.key_block},{self.query_block}"

    def attend(self, lists):
        self.flashmod("run", self.mod(SLOPED), *RUN, "--backward", *self.option(lists))
        names = "out", "dq", "dk", "dv", "lse"
        return {name: np.load(self.folder / "results" / f"{name}.npy") for name in names}

    def counts(self, lists):
        """How often each pair is listed and kept, as [B, H, Q_LEN, KV_LEN]."""
        q, kv = np.arange(self.q.shape[2])[:, None], np.arange(self.k.shape[2])
        listed = (lists[:, :, q[:, 0] // self.query_block, :, None] == kv // self.key_block).sum(3)
        listed = np.broadcast_to(listed, (2, 2, *listed.shape[2:])).repeat(2, 1)
        return listed * (kv <= q + 9 - np.arange(4)[:, None, None]), (kv - q) / 8

    def assert_same(self, got, wanted):
        for name in wanted:
            np.testing.assert_allclose(got[name], wanted[name], 1e-4, 1e-5, err_msg=name)

    def test_a_key_weighs_as_often_as_it_is_listed(self):
        for seed in range(12):
            lists = self.draw(seed)
            counts, bias = self.counts(lists)
            k, v = self.k.repeat(2, 1), self.v.repeat(2, 1)
            weights = counts * np.exp(self.q @ k.swapaxes(2, 3) * 8**-0.5 + bias)
            weights /= weights.sum(-1, keepdims=True).clip(1e-300)
            dv = (weights.swapaxes(2, 3) @ self.dout).reshape(2, 2, 2, -1, 8).sum(2)
            self.assert_same(self.attend(lists), {"out": weights @ v, "dv": dv})

    def test_order_and_entries_out_of_range_change_nothing(self):
        for seed in range(12, 24):
            lists = self.draw(seed)
            strays = self.random.choice([*STRAYS, self.blocks], (*lists.shape[:3], 5))
            mixed = self.random.permuted(np.concatenate([lists, strays], 3), axis=3)
            self.assert_same(self.attend(mixed), self.attend(lists))

    def test_a_list_twice_over_changes_only_lse(self):
        for seed in range(24, 30):
            lists = self.draw(seed)
            once = self.attend(lists)
            self.assert_same(
                self.attend(lists.repeat(2, 3)), once | {"lse": once["lse"] + np.log(2)}
            )

    def test_show_counts_the_listed_pairs(self):
        for seed in range(30, 36):
            lists = self.draw(seed)
            shown = self.flashmod("show", self.mod(SLOPED), "--inputs", ".", *self.option(lists))
            self.assertIn(f"pairs: {self.counts(lists)[0].sum()} kept", shown.stdout)

    def test_show_draws_lists_as_it_draws_the_same_mask(self):
        self.draw(0)
        self.key_block, self.query_block = 4, 1
        own = np.arange(self.q.shape[2]).reshape(1, 1, -1, 1) // 4
        show = "show", self.mod("def mask_mod(b, h, q, kv): return kv % 3 > 0"), "--inputs", "."
        listed = self.flashmod(*show, *self.option(own)).stdout
        self.mod("def mask_mod(b, h, q, kv): return kv % 3 > 0 and kv // 4 == q // 4")
        self.assertEqual(listed.split("tiles:")[0], self.flashmod(*show).stdout.split("tiles:")[0])

    def test_seeded_lists_hold_different_earlier_keys(self):
        shape = "--shape", "2,4,2,50,50,8"
        shown = self.flashmod("show", example("causal"), *shape, "--key-lists", 10).stdout
        self.assertIn(f"pairs: {8 * (55 + 40 * 10)} kept", shown)
        for folder, lists in ("all", ()), ("listed", ("--key-lists", "7,8")):
            self.flashmod("run", example("causal"), *shape, "--outputs", folder, *lists)
        outs = (np.load(self.folder / folder / "out.npy") for folder in ("all", "listed"))
        np.testing.assert_allclose(*outs, 1e-5, 1e-6)

    def test_a_long_count_is_a_close_estimate(self):
        shape = "--shape", "1,16,2,16384,16384,64", "--key-lists", "16,64"
        shown = self.flashmod("show", example("dense"), *shape).stdout
        kept = int(re.search(r"pairs: about (\d+) kept", shown)[1])
        exact = 16 * 64 * 64 * sum(min(block, 16) for block in range(1, 257))
        self.assertAlmostEqual(kept / exact, 1, delta=0.01)

    def test_bad_lists_are_refused(self):
        lists = self.draw(0)
        run = "run", example("dense"), *RUN
        for sizes in "0", "4,0", "1,2,3,4", "4,", "x":
            self.assert_fails("is not a valid value", *run, "--key-lists", sizes, status=2)
        self.assert_fails("key_lists.npy", *run, "--key-lists", 4)
        self.assert_fails("its shape is", *run, *self.option(lists.repeat(2, 2)))
        self.assert_fails("2 or 1", *run, *self.option(lists[:1].repeat(3, 0)))


if __name__ == "__main__":
    unittest.main()
