/* The tile test alone, with no pair looked at, comes within 1.1x of brute force on the example
 * masks and on other spellings of them. */
#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/api.h"
#include "tests/support/host_mod.h"

enum { LENGTH = 1000, TILE_ROWS = 32, TILE_COLUMNS = 16, MAX_MODS = 96 };

static const char *const declarations =
    "window: int\ndoc: i32[_]\npads: bool[_, _]\nlengths: i32[_]\nstarts: i64[_]\ntimes: f32[_]\n"
    "blocks: bool[_, _]\n";

static const char *const spellings[] = {
    "kv <= q",
    "not q < kv",
    "q - kv >= 0",
    "(q - kv) / 2 >= 0",
    "kv + Q_LEN <= q + KV_LEN",
    "min(q, kv) == kv",
    "abs(q - kv) <= window",
    "(q - kv) * (q - kv) < 90000",
    "q - window < kv and kv <= q",
    "~((kv > q) | (q - kv >= window))",
    "True if kv < window else q >= kv",
    "q // 128 == kv // 128",
    "q >> 7 == kv >> 7",
    "(q & ~127) == (kv & ~127)",
    "q - q % window <= kv <= q",
    "q // window >= kv // window",
    "floor(q / 96) == floor(kv / 96)",
    "(kv // 64) % 3 == h or q >= kv",
    "(q - kv) % 256 < 64",
    "exp(-abs(q - kv) / 100) > 0.1",
    "doc[q] - doc[kv] == 0",
    "not doc[q] != doc[kv]",
    "starts[doc[q]] <= kv <= q",
    "kv <= q + starts[b]",
    "pads[b, kv] == False and not pads[b, q]",
    "max(q, kv) < lengths[b]",
    "0 <= times[q] - times[kv] < 50.0",
    "blocks[q // 32, kv // 32]",
    "any(starts[i] <= min(q, kv) and max(q, kv) < starts[i + 1] for i in range(len(starts) - 1))",
    "any(0 <= kv - starts[i % 5] < 20 and q >= starts[i % 5] for i in range(20))",
    "all(q // 64 != kv // 64 + i for i in range(1, H))",
    "sum(s <= q for s in starts) == sum(s <= kv for s in starts)",
    "bucketize(q, starts) == bucketize(kv, starts)",
    "searchsorted(starts, q - kv) == 1",
    "abs(q - kv) < [64, 128, 256][h % 3]",
    "kv < [0, 300, 64, 700][q // 256]",
    "q - kv < [1 << i for i in range(10)][q // 100]",
    "abs(q - kv).bit_length() < 8",
    "atan((q - kv) / 64) > 1 and kv < len(doc) - HEAD_DIM",
};

static host_mod mods[MAX_MODS];
static int mod_count;

static int32_t doc[LENGTH];
static int32_t lengths[] = {LENGTH, 613};
static int64_t starts[] = {0, 130, 200, 555, 900};
static uint8_t pads[2][LENGTH];
static uint8_t blocks[32][32];
static float times[LENGTH];

static const struct {
  const char *name;
  fm_tensor tensor;
} tensors[] = {
    {"doc", {doc, FM_I32, 1, {LENGTH}, {1}}},
    {"lengths", {lengths, FM_I32, 1, {2}, {1}}},
    {"starts", {starts, FM_I64, 1, {5}, {1}}},
    {"pads", {pads, FM_BOOL, 2, {2, LENGTH}, {LENGTH, 1}}},
    {"blocks", {blocks, FM_BOOL, 2, {32, 32}, {32, 1}}},
    {"times", {times, FM_F32, 1, {LENGTH}, {1}}},
};

static void fill_tensors(void) {
  for (int i = 0; i < LENGTH; i++) {
    for (int k = 1; k < 5; k++) doc[i] += i >= starts[k];
    pads[1][i] = i >= lengths[1];
    blocks[i / 32][i % 32] = i % 7 < 2;
    times[i] = (float)(i * i) / 2000 - 100;
  }
}

/* Parameters are all 300, and a tensor that no mask here reads is empty. */
static void bind(host_mod *mod) {
  static fm_tensor empty[FM_MAX_RANK + 1];
  for (int i = 0; i < mod->program.declaration_count; i++) {
    const fm_declaration *declaration = &mod->program.declarations[i];
    int rank = declaration->rank;
    empty[rank].rank = rank;
    mod->bound[i] = (fm_bound){.value.i = 300, .tensor = rank > 0 ? &empty[rank] : NULL};
    for (size_t k = 0; k < sizeof tensors / sizeof *tensors; k++) {
      if (strcmp(tensors[k].name, declaration->name) == 0)
        mod->bound[i].tensor = &tensors[k].tensor;
    }
  }
  mod->scope = (fm_scope){NULL, 2, 4, 2, LENGTH, LENGTH, 1, 1, 1, .head_dim = 64};
  host_mod_bind(mod);
}

/* Those that keep dense regions, and read only the tensors above. */
static void open_examples(void) {
  glob_t found;
  const char *pattern =
      "examples/{block_diffusion,causal,document,gemma2,key_padding,longformer,mswa,natten,padding,"
      "prefix_lm,sinks,streaming_llm,window}.mod";
  assert_int_equal(glob(pattern, GLOB_BRACE, NULL, &found), 0);
  for (size_t i = 0; i < found.gl_pathc && mod_count < MAX_MODS; i++) {
    char source[4096] = {0};
    FILE *file = fopen(found.gl_pathv[i], "r");
    assert_non_null(file);
    assert_in_range(fread(source, 1, sizeof source - 1, file), 1, sizeof source - 2);
    fclose(file);
    host_mod_open(&mods[mod_count++], source, FM_MATH_FAST);
  }
  globfree(&found);
}

static int last_of(int first, int size) {
  return first + size < LENGTH ? first + size - 1 : LENGTH - 1;
}

static void check_tightness(host_mod *mod) {
  int visited = 0;
  int needed = 0;
  int called_full = 0;
  int full = 0;
  for (int q = 0; q < LENGTH; q += TILE_ROWS) {
    for (int kv = 0; kv < LENGTH; kv += TILE_COLUMNS) {
      fm_box box = {q, last_of(q, TILE_ROWS), kv, last_of(kv, TILE_COLUMNS)};
      fm_verdict verdict = mod->calls->test_tile(&mod->scope, box);
      fm_verdict truth = host_mod_true_verdict(mod, box);
      assert_true(verdict == truth || verdict == FM_TILE_UNDECIDED);
      visited += verdict != FM_TILE_EMPTY;
      needed += truth != FM_TILE_EMPTY;
      called_full += verdict == FM_TILE_FULL;
      full += truth == FM_TILE_FULL;
    }
  }
  if (needed == 0 || visited * 10 > needed * 11 || called_full * 11 < full * 10) {
    fail_msg("visits %d tiles for %d, and finds %d full of %d:\n%s", visited, needed, called_full,
             full, mod->source);
  }
}

static void tile_tests_are_tight(void **state) {
  (void)state;
  fill_tensors();
  for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
    char source[512];
    snprintf(source, sizeof source, "%sdef mask_mod(b, h, q, kv): return %s\n", declarations,
             spellings[i]);
    host_mod_open(&mods[mod_count++], source, FM_MATH_FAST);
  }
  open_examples();
  void *library = host_mods_compile(mods, mod_count);
  for (int i = 0; i < mod_count; i++) {
    bind(&mods[i]);
    check_tightness(&mods[i]);
    host_mod_close(&mods[i]);
  }
  dlclose(library);
}

static void the_host_tile_test_uses_indices_but_not_tensors(void **state) {
  (void)state;
  host_mod *mod = &mods[0];
  host_mod_open(mod,
                "window: int\ndoc: i32[_]\n"
                "def mask_mod(b, h, q, kv): return doc[q] == doc[kv] and 0 <= q - kv < window\n",
                FM_MATH_FAST);
  mod->bound[0].value.i = 100;
  assert_true(host_mod_may_keep(mod, (fm_box){128, 255, 255, 300}));
  assert_false(host_mod_may_keep(mod, (fm_box){128, 255, 256, 300}));
  assert_true(host_mod_may_keep(mod, (fm_box){128, 255, 0, 29}));
  assert_false(host_mod_may_keep(mod, (fm_box){128, 255, 0, 28}));
  host_mod_close(mod);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(tile_tests_are_tight),
      cmocka_unit_test(the_host_tile_test_uses_indices_but_not_tensors),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
