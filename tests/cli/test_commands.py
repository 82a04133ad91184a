"""Usage, exit statuses, and the commands that read no tensors."""

import re
import unittest

from command import BUILD, CommandTest, example

CAUSAL = example("causal")
BUILDING = ("build", CAUSAL, "--arch", "sm_80", "-o", "built")
SHAPE = ("--shape", "1,2,1,64,64,16")


class Usage(CommandTest):
    def test_every_command_has_help(self):
        overview = self.flashmod("--help").stdout
        for name in ("check", "emit", "run", "show", "bench", "tune", "build", "info", "cache"):
            self.assertIn(f"\n  {name} ", overview)
            self.assertIn(f"Usage: flashmod {name}", self.flashmod(name, "--help").stdout)
            self.assertIn(f"Usage: flashmod {name}", self.flashmod("help", name).stdout)
        self.assertRegex(self.flashmod("--version").stdout, r"^flashmod \d+\.\d+\.\d+\n$")

    def test_bad_usage_exits_with_2(self):
        for message, arguments in {
            "Usage": [],
            "no command 'frob'": ["frob"],
            "check needs F.mod": ["check"],
            "unexpected argument 'b'": ["check", "a", "b"],
            "check has no option --verify": ["check", CAUSAL, "--verify"],
            "check has no option -o": ["check", CAUSAL, "-o", "x"],
            "check has no option -x": ["check", CAUSAL, "-xy"],
            "no option --head; did you mean --head-dim?": ["emit", CAUSAL, "--head", "64"],
            "no option --output; did you mean --outputs?": ["run", CAUSAL, *SHAPE, "--output=o"],
            "--verify takes no value": ["run", CAUSAL, *SHAPE, "--verify=0"],
            "--dtype needs a value": ["emit", CAUSAL, "--dtype"],
            "--dtype bf16|f16|f32": ["emit", CAUSAL, "--dtype", "f1"],
            "--arch sm_NN": ["emit", CAUSAL, "--arch", "sm_90ab"],
            "--head-dim N": ["emit", CAUSAL, "--head-dim", "0"],
            "--define NAME=value": ["check", CAUSAL, "-D", "CAP"],
            "'1,2,3' is not": ["run", CAUSAL, "--shape", "1,2,3"],
            "'1,1,1,1,1,-8' is not": ["run", CAUSAL, "--shape", "1,1,1,1,1,-8"],
            "'1,1,1,1,1,8,' is not": ["run", CAUSAL, "--shape", "1,1,1,1,1,8,"],
            "--scale X": ["run", CAUSAL, *SHAPE, "--scale", "nan"],
            "give --shape or --inputs": ["run", CAUSAL],
            "give --outputs or --verify": ["run", CAUSAL, "--inputs", "."],
            "--device cpu": ["run", CAUSAL, *SHAPE, "--device", "cpu", "--config", "1"],
            "backward+deterministic": [*BUILDING, "--features", "backward,deterministic"],
            "list or clear": ["cache", "purge"],
        }.items():
            with self.subTest(message):
                self.assert_fails(message, *arguments, status=2)

    def test_a_lost_write_to_stdout_fails(self):
        with open("/dev/full", "w") as full:
            self.assertIn("standard output", self.flashmod("info", status=1, stdout=full).stderr)


class Check(CommandTest):
    def test_a_fault_has_its_place_and_a_caret(self):
        mod = self.mod("def mask_mod(b, h, q, kv):\n    return q >= kvv\n")
        report = self.flashmod("check", mod, status=1).stderr
        self.assertRegex(report, r"^test.mod:2:17: error: .*\n.*q >= kvv\n.*\^.*\n$")

    def test_every_slip_is_reported(self):
        mod = self.mod("n: int\ndef mask_mod(q, kv, b, h): return True\ndef out_mod(x): return x")
        done = self.flashmod("check", mod)
        self.assertEqual(re.findall(r"mod:(\d):\d+: warning", done.stderr), ["1", "2", "3"])
        self.assertEqual(done.stdout, "test.mod: ok, with warnings\n")

    def test_defines(self):
        self.assertIn("ok", self.flashmod("check", example("softcap"), "-DCAP=30").stdout)
        self.assert_fails("CUP", "check", example("softcap"), "-D", "CUP=30")

    def test_unreadable_files(self):
        self.assert_fails("cannot read absent.mod", "check", "absent.mod")
        self.assert_fails("cannot read .", "check", ".")


class Emit(CommandTest):
    def test_formats_and_the_cache(self):
        emit = ("emit", example("softcap"), "--arch", "sm_90", "--dtype", "f16", "--head-dim", "64")
        self.assertIn("__global__", self.flashmod(*emit).stdout)
        self.assertIn("tanh.approx", self.flashmod(*emit, "--format", "ptx").stdout)
        log = self.flashmod(*emit, "--format", "cubin", "-o", "k.cubin", "--verbose").stderr
        self.assertIn("registers", log)
        self.assertEqual((self.folder / "k.cubin").read_bytes()[:4], b"\x7fELF")

        listed = self.flashmod(*emit, "--list-configs").stdout.splitlines()
        for number, line in enumerate(listed, 1):
            self.assertRegex(line, f"^{number}: hopper sm_90 f16 d64")
        self.flashmod(*emit, "--config", len(listed) + 1, status=1)

        self.assertIn("hopper sm_90 f16 d64", self.flashmod("cache", "list").stdout)
        self.assertRegex(self.flashmod("cache", "clear").stdout, "^removed [1-9]")
        self.assertRegex(self.flashmod("cache", "list").stdout, "^0 kernels")

    def test_a_weight_mod_has_no_greatest_score(self):
        self.assert_fails("no max_scores", "emit", example("sigmoid"), "--max-scores")

    def test_a_failure_keeps_the_old_file(self):
        (self.folder / "k.cu").write_text("precious")
        self.flashmod("emit", self.mod("def"), "-o", "k.cu", status=1)
        self.assertEqual((self.folder / "k.cu").read_text(), "precious")
        self.assert_fails("cannot write no/k.cu", "emit", CAUSAL, "-o", "no/k.cu")

    def test_no_output_replaces_the_source(self):
        source = self.folder / "test.h"
        source.write_text(CAUSAL.read_text())
        (self.folder / "soft").symlink_to(source)
        (self.folder / "hard").hardlink_to(source)
        for name in ("test.h", "cache/../test.h", "soft", "hard"):
            (self.folder / "cache").mkdir(exist_ok=True)
            self.assert_fails("same file as the input", "emit", source, "-o", name)
            self.assert_fails("same file as the input", "show", source, *SHAPE, "--png", name)
        small = ("--arch", "sm_80", "--head-dim", 16, "--config", 1, "--ptx-only")
        self.assert_fails("same file as the input", "build", source, *small, "-o", ".")
        with source.open("a") as file:
            self.flashmod("emit", source, status=1, stdout=file)
        self.assertEqual(source.read_text(), CAUSAL.read_text())

    def test_output_goes_through_a_link(self):
        (self.folder / "link").symlink_to("target")
        self.flashmod("emit", CAUSAL, "-o", "link")
        self.assertEqual((self.folder / "target").read_text(), self.flashmod("emit", CAUSAL).stdout)


class Machine(CommandTest):
    def test_info(self):
        text = self.flashmod("info").stdout
        self.assertRegex(text, r"GPU: +none")
        self.assertRegex(text, r"NVRTC: +1\d\.\d")
        self.assertIn(str(self.folder / "cache"), text)

    def test_bench_needs_a_gpu(self):
        self.assert_fails("bench needs a GPU", "bench", CAUSAL, *SHAPE)

    def test_the_embedding_example(self):
        self.assertIn("127.5", self.execute(BUILD / "examples" / "embed").stdout)

    def test_the_decoding_example(self):
        printed = self.execute(BUILD / "examples" / "decode").stdout
        self.assertRegex(printed, r"100 tokens, out is 83\.5\.\n.*150 tokens, out is 133\.5\.")


if __name__ == "__main__":
    unittest.main()
