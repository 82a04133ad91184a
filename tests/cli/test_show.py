"""flashmod show: its counts, its figures and its advice."""

import base64
import re
import struct
import unittest
import zlib
from xml.etree import ElementTree

import numpy as np

from command import CommandTest, example

CAUSAL = example("causal")
SHAPE = ("--shape", "1,2,1,64,64,16")
KEPT, MASKED_IN_PARTIAL_TILE = (24, 82, 160), (253, 226, 190)


def decode_png(data, most_rows=None):
    """The pixels of an 8-bit RGB file, or of its top."""
    width, height = struct.unpack(">II", data[16:24])
    packed, at = b"", 8
    while at < len(data):
        size, kind = struct.unpack(">I4s", data[at : at + 8])
        packed += data[at + 8 : at + 8 + size] * (kind == b"IDAT")
        at += size + 12
    lines = (
        np.frombuffer(zlib.decompress(packed), np.uint8).reshape(height, -1)[:most_rows].tolist()
    )
    rows = [[0] * (3 * width + 3)]
    for kind, *line in lines:
        row = [0, 0, 0]
        for byte, above, corner in zip(line, rows[-1][3:], rows[-1], strict=False):
            left = row[-3]
            nearest = min(left, above, corner, key=lambda x: abs(left + above - corner - x))
            row.append((byte + (0, left, above, (left + above) // 2, nearest)[kind]) % 256)
        rows.append(row)
    return np.array(rows)[1:, 3:].reshape(-1, width, 3)


class Show(CommandTest):
    def test_the_order_is_drawn_and_described(self):
        (self.folder / "m.mod").write_text("def mask_mod(b, h, q, kv): return (q - kv) % 4 == 0\n")
        shape = "8,32,32,1024,1024,128"
        text = self.flashmod("show", "m.mod", "--shape", shape, "--svg", "p.svg").stdout
        self.assertIn("order: a grid of 256 x 4 tokens, in strips of 256 x 1\n", text)
        self.assertIn("visits: 1.00 pairs for each one kept\n", text)
        self.assertRegex(text, r"takes tokens:\n\nmask\n#{9}\.{27}\n")
        self.assertIn("key slot", (self.folder / "p.svg").read_text())

    def test_counts_and_picture(self):
        text = self.flashmod(
            "show", CAUSAL, "--shape", "2,3,3,1024,1024,64", "--png", "p.png"
        ).stdout
        self.assertIn(f"pairs: {6 * 1024 * 1025 // 2} kept", text)
        counts = re.search(r"(\d+) skipped, (\d+) full, (\d+) partial, of (\d+) x (\d+)", text)
        *tiles, rows, columns = map(int, counts.groups())
        self.assertEqual(sum(tiles), 6 * -(-1024 // rows) * -(-1024 // columns))
        self.assertRegex(text, r"\n\+\+\.{34}\n(.*\n){16}#{34}\+\+\n")
        self.assertNotIn("score change", text)
        top = decode_png((self.folder / "p.png").read_bytes(), 280)
        self.assertLess(top[40:90].min(), 64)  # the title's ink
        colours = [tuple(pixel) for pixel in top[-1]]
        self.assertLess(colours.index(KEPT), colours.index(MASKED_IN_PARTIAL_TILE))

    def svg(self, *arguments):
        self.flashmod("show", *arguments, "--svg", "p.svg")
        root = ElementTree.parse(self.folder / "p.svg").getroot()
        links = [
            each.get("{http://www.w3.org/1999/xlink}href") for each in root.findall("{*}image")
        ]
        images = [decode_png(base64.b64decode(link.split(",")[1])) for link in links]
        return [each.text for each in root.findall("{*}text")], images

    def test_a_panel_for_each_head(self):
        mod = self.mod("def mask_mod(b, h, q, kv): return 0 <= q - kv <= 4 * h")
        title = "<R&D> gr\u00f6\u00dfe"
        texts, images = self.svg(
            mod, "--shape", "1,8,8,40,40,16", "--head", "1,5-6", "--title", title
        )
        self.assertLessEqual({title, "head 1", "head 6", "query", "key", "32", "kept"}, set(texts))
        distance = np.arange(40)[:, None] - np.arange(40)
        for h, pixels in zip((1, 5, 6), images, strict=True):
            np.testing.assert_array_equal(
                (pixels == KEPT).all(-1), (distance >= 0) & (distance <= 4 * h)
            )
        self.assertEqual(len(self.svg(mod, *SHAPE, "--head", "all")[1]), 2)
        for heads in ("1-0", "0,", "0-64", "x"):
            self.assert_fails("--head N", "show", mod, *SHAPE, "--head", heads, status=2)

    def test_a_bias_gets_a_colour_bar_and_a_cap_gets_a_curve(self):
        texts, images = self.svg(example("alibi"), *SHAPE)
        self.assertLessEqual({"mask", "score change", "added to a score of 1"}, set(texts))
        self.assertEqual(images[1][63, 0].tolist(), images[2][0, 0].tolist())
        self.assertEqual(images[1][5, 5].tolist(), images[2][0, -1].tolist())
        texts, images = self.svg(example("softcap"), *SHAPE)
        self.assertIn("score_mod at (63, 63)", texts)
        self.assertEqual(len(images), 1)

    def test_extreme_scores_still_give_a_figure(self):
        for result in ("-inf", "3e38 * (q - kv)", "log(s)", "1e-30 * s", "1e30 + s", "1e9 + q"):
            mod = self.mod(f"def score_mod(s, b, h, q, kv): return {result}")
            texts, _ = self.svg(mod, "--shape", "1,1,1,3,2,16", "--png", "p.png")
            self.assertNotRegex(" ".join(texts), "nan|inf")

    def test_an_estimate_says_so(self):
        mod = self.mod("def mask_mod(b, h, q, kv): return (q * kv + q + kv) % 2 == 0")
        text = self.flashmod("show", mod, "--shape", "1,32,8,131072,131072,128").stdout
        self.assertRegex(text, r"pairs: about \d+ kept \(2[45]\.\d%\)")
        self.assertIn("estimates", text)
        self.assertNotIn("about", self.flashmod("show", mod, *SHAPE).stdout.split("optimiser")[0])

    def test_made_up_tensors_are_named(self):
        mod = self.mod(
            "at: i32[B, 4]\ndef mask_mod(b, h, q, kv): return kv // 16 == at[b, q // 16]"
        )
        for command in ("show", "run"):
            said = self.flashmod(command, mod, *SHAPE).stderr
            self.assertIn("--inputs DIR, with DIR/at.npy shaped [1, 4]", said)
            self.assertIn("keeps no pair, so this result is meaningless", said)
        np.save(self.folder / "at.npy", [[0, 1, 2, 3]])
        self.assertEqual(self.flashmod("show", mod, *SHAPE, "--inputs", ".").stderr, "")

    def test_a_decode_step(self):
        step = ("--shape", "16,32,8,1,8192,128")
        self.assertIn("give --queries-at-end", self.flashmod("show", CAUSAL, *step).stderr)
        self.assertEqual(self.flashmod("show", example("dense"), *step).stderr, "")
        served = ("--queries-at-end", "--lengths", "5000,10x15", "--page-size", 16)
        done = self.flashmod("show", CAUSAL, *step, *served)
        self.assertEqual(done.stderr, "")
        self.assertIn("from position 4999, 5000 keys", done.stdout)
        self.assertIn(f"pairs: {32 * 5150} kept (100.0%)", done.stdout)
        self.assert_fails("2 lengths, for a batch of 16", "show", CAUSAL, *step, "--lengths", "1,2")
        self.assert_fails("room for 8192", "show", CAUSAL, *step, "--lengths", 8193)
        self.assert_fails("not a valid", "show", CAUSAL, *step, "--lengths", "4x", status=2)

    def test_the_chosen_head_and_score(self):
        mod = self.mod("def score_mod(score, b, h, q, kv): return 2 * score + h * kv")
        text = self.flashmod("show", mod, *SHAPE, "--head", "1", "--score", "5").stdout
        self.assertIn("from 5 to 68, at a score of 5", text)
        self.assertIn("10 -> 83", text)
        self.assert_fails("--head below 2", "show", mod, *SHAPE, "--head", "2")

    def test_numbers_ignore_the_locale(self):
        self.execute("localedef", "--no-archive", "-i", "de_DE", "-f", "ISO-8859-1", "./de_DE")
        self.environment |= {"LOCPATH": str(self.folder), "LC_ALL": "de_DE"}
        self.assertEqual(self.execute("locale", "decimal_point").stdout, ",\n")
        mod = self.mod("N = 0.0\nx: float\ndef score_mod(s, b, h, q, kv): return s + N + x + 0.125")
        numbers = ("-DN=0.5", "--set", "x=0.25", "--score", "1.5")
        text = self.flashmod("show", mod, *SHAPE, *numbers).stdout
        self.assertIn("0.875 wherever it is finite, at a score of 1.5\n", text)
        self.assert_fails("x is a float", "show", mod, *SHAPE, "--set", "x=0,25")

    def test_sampling_does_not_hide_a_period(self):
        mod = self.mod("def mask_mod(b, h, q, kv): return kv % 2 == 0")
        self.assertIn(
            "\n" + "+" * 36, self.flashmod("show", mod, "--shape", "1,1,1,1,3072,16").stdout
        )


if __name__ == "__main__":
    unittest.main()
