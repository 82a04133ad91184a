"""flashmod run --backward and --dropout, on the CPU."""

import unittest

import numpy as np

from command import CommandTest, example

RUN = ("--inputs", ".", "--outputs", "o", "--dtype", "f32", "--device", "cpu", "--backward")
SHAPE = ("--shape", "2,4,2,33,40,8")
BIAS = "def score_mod(score, b, h, q, kv): return score + t[kv]"


class Training(CommandTest):
    def setUp(self):
        super().setUp()
        self.save(q=[[[[0]]]], k=[[[[1], [3]]]], v=[[[[0], [1]]]], dout=[[[[1]]]], t=[0, 0], u=[1])
        self.biased = self.mod(f"t: f32[KV_LEN]\nu: bf16[1]\n{BIAS}")

    def save(self, **arrays):
        for name, values in arrays.items():
            np.save(self.folder / name, values)

    def written(self):
        return {path.stem: np.load(path).ravel() for path in (self.folder / "o").iterdir()}

    def test_every_float_tensor_gets_its_gradient(self):
        self.flashmod("run", self.biased, *RUN, "--verify")
        wanted = {"dq": [0.5], "dk": [0, 0], "dv": [0.5, 0.5], "dt": [-0.25, 0.25], "du": [0]}
        written = self.written()
        self.assertEqual(written.keys(), {"out", "lse", *wanted})
        for name, values in wanted.items():
            np.testing.assert_allclose(written[name], values, atol=1e-7)

    def test_dlse_is_read_and_learn_narrows(self):
        self.save(dlse=[[[2]]])
        self.flashmod("run", self.biased, *RUN, "--learn", "t", "--deterministic")
        np.testing.assert_allclose(self.written()["dt"], [0.75, 1.25], atol=1e-6)
        self.assertNotIn("du", self.written())

    def test_dropout_follows_the_seed(self):
        self.save(q=np.zeros((1, 1, 64, 1)), k=np.zeros((1, 1, 1, 1)), v=np.ones((1, 1, 1, 1)))

        def out(seed):
            self.flashmod("run", example("dense"), *RUN[:-1], "--dropout", 0.5, "--seed", seed)
            return self.written()["out"].tolist()

        self.assertEqual(set(out(1)), {0, 2})
        self.assertEqual(out(1), out(1))
        self.assertNotEqual(out(1), out(2))

    def test_every_example_has_finite_gradients(self):
        for mod in example("dense").parent.glob("*.mod"):
            done = self.flashmod("run", mod, *SHAPE, "--backward", "--verify")
            self.assertIn("verify: nothing compared", done.stdout)

    def test_refusals_write_nothing(self):
        self.assert_fails("no float tensor", "run", self.biased, *RUN, "--learn", "x")
        self.assert_fails("need --backward", "run", self.biased, *SHAPE, "--learn", "t", status=2)
        self.assert_fails("need --backward", "emit", self.biased, "--deterministic", status=2)
        self.assert_fails("--dropout", "run", self.biased, *SHAPE, "--dropout", 2, status=2)
        self.save(dout=[1])
        self.assert_fails("expected dout", "run", self.biased, *RUN)
        self.assert_fails("clashes", "run", self.mod("dout: f32[1]"), *RUN)
        clashing = self.mod("k: f32[1]")
        self.assert_fails("clashes with dk.npy", "run", clashing, *SHAPE, *RUN[2:])
        self.assertFalse((self.folder / "o").exists())


if __name__ == "__main__":
    unittest.main()
