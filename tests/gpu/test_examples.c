/* Example mods in both dtypes, and masks and scores that stretch the compiler. */
#include <string.h>

#include "cli/data/array.h"
#include "cli/data/seeded.h"
#include "tests/gpu/mods.h"
#include "tests/gpu/rig/expect.h"
#include "tests/gpu/rig/suite.h"

static void add_examples(void) {
  static const gpu_case examples[] = EXAMPLE_MODS(200, 30, 190);
  for (size_t i = 0; i < sizeof examples / sizeof *examples; i++) {
    gpu_case spec = examples[i];
    memcpy(spec.sizes, (int64_t[7]){2, 4, 2, 413, 587, 64}, sizeof spec.sizes);
    suite_add(spec, "%s_f16_d64", spec.example);
    spec.dtype = FM_BF16;
    memcpy(spec.sizes, (int64_t[7]){2, 2, 2, 531, 531, i % 3 == 1 ? 256 : 128}, sizeof spec.sizes);
    suite_add(spec, "%s_bf16_d%d", spec.example, (int)spec.sizes[5]);
  }
}

/* Small whole numbers, some negative, in no order. */
static void scramble_first_tensor(problem *host) {
  uint64_t state = 1;
  for (size_t i = 0; i < array_count(&host->tensors[0]); i++) {
    array_store(&host->tensors[0], i, (long double)random_between(&state, -2, 9));
  }
}

static const char heavy[] =
    "rows: f32[H, Q_LEN, 8]\n"
    "columns: f32[KV_LEN, 8]\n"
    "bias: bf16[Q_LEN, KV_LEN]\n"
    "doc: i64[KV_LEN]\n" MASK("doc[q] <= doc[kv] + 2 and (q * 7 + kv * 3) % 11 != h") SCORE(
        "4 * tanh(score / 4) + sigmoid(score) * erf(bias[q, kv]) + log1p(abs(q - kv)) / 4"
        " + sum(rows[h, q, i] * columns[kv, i] * cos((q - kv) / (300 + 50 * i)) for i in range(8)) "
        "/ 8");

static void add_expressions(void) {
#define SMALL SHAPE(2, 2, 2, 300, 333, 64)
  CASE("empty_rows", .source = MASK("kv <= q - 140"), SMALL);
  CASE("all_masked", .source = MASK("False"), SMALL);
  CASE("floor_division", .source = MASK("(q - 150) // 100 == (kv - 150) // 100"), SMALL);
  CASE("largest_reach", .source = "reach: int\n" MASK("kv <= q + reach"),
       .setting = "reach=2147483647", SMALL);
  CASE("unsorted_documents", .example = "document", .edit = scramble_first_tensor, SMALL);
  CASE("chosen_blocks", .edit = scramble_first_tensor, SMALL,
       .source = "top: i32[10, 3]\n" MASK("any(top[q // 32, i] == kv // 32 for i in range(3))"));
  CASE("index_out_of_range", .source = "t: f32[64]\n" SCORE("score + t[q - kv]"), SMALL);
  CASE("heavy_d128", .source = heavy, .dtype = FM_BF16, SHAPE(1, 2, 1, 200, 333, 128));
  CASE("heavy_d256", .source = heavy, .dtype = FM_BF16, SHAPE(1, 2, 1, 200, 333, 256));
  CASE(
      "negation_in_extremes", SMALL,
      .source = MASK("max(max((q * 3 + kv) % 29 - 30, -((q ^ kv) % 32)), q % 27 - 29) <= -5") SCORE(
          "score + min(min((q + 2 * kv) % 13 - 12, -((q ^ kv) % 16)), (q | kv) % 15 - 14) / 8"));
  CASE("long_score", .source = LONG_MOD, SMALL);
  CASE("precise_softcap", .example = "gemma2", .math = FM_MATH_PRECISE, .scale = 2, SMALL);
  CASE("precise_alibi", .example = "alibi", .math = FM_MATH_PRECISE, SMALL);
}

static void check_on_gpu_only(rig *ready, fm_kernel *kernel) {
  if (!ready->out.on_device) skip();
  rig_check(ready, kernel);
}

/* Hundreds of separate runs of tiles in each row. With thousands of heads, each planned apart since
 * the mask reads h, that is more runs and more partial tiles than a plan has room for. */
static void add_irregular_masks(void) {
  CASE("irregular_past_the_plan", SHAPE(1, 16384, 1, 3, 200000, 16), .check = check_on_gpu_only,
       .source = "n: int = 16384\n" MASK("kv % 1000 < 300 + q and h < n"),
       .q_layout = {.broadcast = 2}, .heads_agree = true);
  CASE("irregular_dilated", .source = MASK("(kv // 384 + q // 256) % 2 == 0"),
       SHAPE(1, 1, 1, 260, 200000, 16));
  CASE("irregular_hashed", SHAPE(2, 2, 1, 40, 200000, 16),
       .source =
           MASK("((kv // 300 + 5 * h + 3 * b) * 2654435761 >> 13) % 3 == 0 and kv % 7 != q % 7"));
}

int main(void) {
  add_irregular_masks();
  add_expressions();
  add_examples();
  return suite_run("examples");
}
