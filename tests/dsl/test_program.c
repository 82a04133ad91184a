/* What a file becomes: its declarations, overrides and hashes, however it was saved. */
#include "tests/dsl/dsl_test.h"

#define MASK "def mask_mod(b, h, q, kv):"
#define SCORE "def score_mod(s, b, h, q, kv):"

static fm_hash hash_of(const char *source, const char *define) {
  fm_program program = parse_with(source, define);
  fm_hash hash = program.hash;
  fm_program_free(&program);
  return hash;
}

static void expect_same(const char *source, const char *define, const char *plain) {
  if (!fm_hash_equal(hash_of(source, define), hash_of(plain, NULL))) fail_msg("%s", source);
}

static const char causal[] = MASK " return q >= kv";

static void spelling_and_layout_do_not_count(void **state) {
  (void)state;
  const char *sources[] = {
      MASK "\r\n    return q >= kv\r\n",
      MASK "\r    return q >= kv\r",
      "\xef\xbb\xbf" MASK "\n\treturn q >= kv",
      "# \u00e9t\u00e9, and in Latin-1: \xe9\n" MASK "\n\n# left\n return q >= kv # end\n   ",
      "    " MASK "\n        return q >= kv\n\f\n",
      MASK "\n\u00a0\u00a0return\u00a0q >= kv;",
      MASK "\n  return q \\\r\n>= kv",
      MASK "\n  return (q  # why\n\n>= kv)",
      MASK " return kv <= q",
      MASK " return not q < kv",
      MASK " return True if q + 0 >= kv * 1 else False",
      MASK " unused = q * kv; keep: bool = q >= kv; return keep",
      "import torch; from x import (a,\n b)\nimport y as z\n'''Don't \"stop\".\n'''\n" MASK
      "\n  r\"\"\"A \"\"doc\\\"\"\"\"\n  import math\n  return q >= kv",
      "def mask_mod(_, head: 'T', \u03b8: t.T | None, k: F[[], tuple[int, ...]],) -> bool: return "
      "\u03b8 >= k",
  };
  for (int i = 0; i < COUNT(sources); i++) expect_same(sources[i], NULL, causal);
  expect_same(MASK " return q > 1 and kv > 2", NULL, MASK " return kv > 2 and q > 1");
  expect_same("# nothing", NULL, "");
}

static void utf16_is_read(void **state) {
  (void)state;
  for (int big_endian = 0; big_endian < 2; big_endian++) {
    static const uint16_t start[] = {0xfeff, '#', 0x3b1, 0xd83d, 0xde00, '\r', '\n'};
    unsigned char bytes[2 * (COUNT(start) + sizeof causal)];
    size_t size = 0;
    for (int i = 0; i < COUNT(start) + COUNT(causal) - 1; i++, size += 2) {
      unsigned unit = i < COUNT(start) ? start[i] : (unsigned char)causal[i - COUNT(start)];
      bytes[size + big_endian] = (unsigned char)unit;
      bytes[size + !big_endian] = (unsigned char)(unit >> 8);
    }
    fm_program program;
    fm_fault fault;
    fm_mod_desc desc = {sizeof desc, (const char *)bytes, .source_size = size};
    assert_int_equal(fm_program_parse(&desc, &program, &fault), FM_OK);
    assert_true(fm_hash_equal(program.hash, hash_of(causal, NULL)));
    fm_program_free(&program);
  }
}

static void meaning_counts(void **state) {
  (void)state;
  const char *sources[] = {
      "",
      causal,
      MASK " return q > kv",
      MASK " return kv >= q",
      SCORE " return 0.0",
      SCORE " return -0.0",
      "def sink_mod(b, h, q): return 0.0",
      "t: i32[_]",
      "t: i64[_]",
      "t: i32[_, _]",
      "t: int",
      SCORE " return [1, 2, 3, 4, 5, 6, 7, 8, 9][h]",
      SCORE " return [1, 2, 3, 4, 5, 6, 7, 8, 0][h]",
      SCORE " return s",
      SCORE " return detach(s)",
      "t: i32[_, _]\n" SCORE " return t.shape[0]",
      "t: i32[_, _]\n" SCORE " return t.shape[1]",
  };
  for (int i = 0; i < COUNT(sources); i++) {
    for (int j = 0; j < i; j++)
      assert_false(fm_hash_equal(hash_of(sources[i], NULL), hash_of(sources[j], NULL)));
  }
  expect_same("a: int = 1\n" MASK " return q < a", NULL, "z: int = H\n" MASK " return q < z");
}

/* Release 0.1.0 gave these, and its bundles are found by them. */
static void older_files_keep_their_hashes(void **state) {
  (void)state;
  const struct {
    const char *source;
    uint64_t low;
  } cases[] = {
      {"t: i32[_]\n" MASK " return any(t[i] <= q - kv < t[i + 1] for i in range(0, 512, 2))",
       0x9a8b6df1f8966c37U},
      {"u: f32[_, _]\n" SCORE " return s + sum(clamp(u[q, i], u[kv, i]) for i in range(64))",
       0xe8d5e16e1c3ac590U},
      {MASK " return any(q - kv == 2 ** i for i in range(20))", 0x8aede6c1810617b9U},
      {"HEAD_DIM = 64\nQ_OFFSET: int\nsize: f32[_]\nF = 2\ndef softplus(x): return x * x\n" SCORE
       " return softplus(s) / HEAD_DIM + size[q - Q_OFFSET] * F.abs()",
       0xe90654e5e9cb7e71U},
      {"def weight_mod(s, b, h, q, kv): return s * h\n" SCORE " return weight_mod(s, b, h, q, kv)",
       0xf03cb8dcdb899aaaU},
      {"weight_mod = 3\n" SCORE " return s * weight_mod", 0xff41a00529bc4111U},
      {"def weight_mod(x): return x\n", 0xdc6c9f963602f7f7U},
  };
  for (int i = 0; i < COUNT(cases); i++)
    assert_int_equal(hash_of(cases[i].source, NULL).low, cases[i].low);
}

static int loops_in(const char *source) {
  fm_program program = parse(source);
  int count = program.graph.loop_count;
  fm_program_free(&program);
  return count;
}

static void long_reductions_are_loops(void **state) {
  (void)state;
  assert_int_equal(loops_in(MASK " return any(q == i * kv for i in range(8))"), 0);
  assert_int_equal(loops_in(MASK " return any(q == i * kv for i in range(9))"), 1);
  assert_int_equal(loops_in(MASK " return any(q == i * kv for i in range(4096))"), 1);
  assert_int_equal(loops_in(MASK " return any(q == i * kv for i in range(H))"), 1);
  assert_int_equal(loops_in(MASK " return any(q == 2 ** i for i in range(40))"), 0);
  assert_int_equal(
      loops_in(SCORE " return sum(sum(s * i * j for j in range(i)) for i in range(200))"), 2);
  /* A default cannot hold a loop, so this one stays unrolled. */
  assert_int_equal(loops_in("n: int = sum(H // i for i in range(1, 99))\n" MASK " return q < n"),
                   0);
}

static void the_mask_hash_ignores_the_score(void **state) {
  (void)state;
  fm_program plain = parse(causal);
  fm_program biased = parse("t: f32[H]\n" SCORE " return s + t[h]\n" MASK " return q >= kv");
  fm_program other = parse(MASK " return q > kv");
  assert_true(fm_hash_equal(plain.mask_hash, biased.mask_hash));
  assert_false(fm_hash_equal(plain.mask_hash, other.mask_hash));
  fm_program_free(&plain);
  fm_program_free(&biased);
  fm_program_free(&other);
}

static void overrides_replace_constants(void **state) {
  (void)state;
  expect_same("N = 1\nM = N + 1\n" MASK " return q < M", "N=2 ** 4", MASK " return q < 17");
  expect_same("CAP = 50.0\n" SCORE " return q // CAP", "CAP=30", SCORE " return q // 30.0");
  expect_same("N = 2\n" SCORE " return s * N", "N = -0.5", SCORE " return s * -0.5");
  expect_same("ALL = True\n" MASK " return ALL or q >= kv", "ALL=0", causal);
  expect_same("W = [1, 2]\n" MASK " return q < W[h]", "W=[3, 4, 5]",
              MASK " return q < [3, 4, 5][h]");
}

static void declarations_are_listed_in_order(void **state) {
  (void)state;
  fm_program program = parse(
      "t: bf16[B, H_KV, LENGTH, _, 2 * N]\n\nw: int = Q_LEN\nf: float = 2\non: bool\n"
      "N = 3\nLENGTH = KV_LEN\nUNUSED = H * 7");
  assert_int_equal(program.declaration_count, 4);
  const fm_declaration expected[] = {
      {"t", FM_BF16, 5, {FM_DIM_B, FM_DIM_H_KV, FM_DIM_KV_LEN, FM_DIM_ANY, 6}, 0, 1},
      {"w", FM_I32, 0, {0}, 1, 3},
      {"f", FM_F32, 0, {0}, 1, 4},
      {"on", FM_BOOL, 0, {0}, 0, 5}};
  for (int i = 0; i < COUNT(expected); i++) {
    assert_string_equal(program.declarations[i].name, expected[i].name);
    assert_memory_equal(&program.declarations[i].dtype, &expected[i].dtype,
                        sizeof(fm_declaration) - offsetof(fm_declaration, dtype));
  }
  assert_int_equal(program.graph.count, 2);
  assert_int_equal(program.graph.nodes[program.defaults[1]].index, FM_INPUT_Q_LEN);
  assert_true(program.graph.nodes[program.defaults[2]].value.f == 2);
  assert_int_equal(program.defaults[3], FM_NO_NODE);
  fm_program_free(&program);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(spelling_and_layout_do_not_count),
      cmocka_unit_test(utf16_is_read),
      cmocka_unit_test(meaning_counts),
      cmocka_unit_test(older_files_keep_their_hashes),
      cmocka_unit_test(long_reductions_are_loops),
      cmocka_unit_test(the_mask_hash_ignores_the_score),
      cmocka_unit_test(overrides_replace_constants),
      cmocka_unit_test(declarations_are_listed_in_order),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
