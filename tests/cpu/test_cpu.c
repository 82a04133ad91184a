/* The CPU back end, against a direct softmax and against rows whose answers are known. */
#include <math.h>

#include "base/half.h"
#include "runtime/cpu/cpu.h"
#include "tests/dsl/dsl_test.h"

#define MASK "def mask_mod(b, h, q, kv): return "
#define SCORE "def score_mod(s, b, h, q, kv): return "
#define SINK "def sink_mod(b, h, q): return "

static void attend(const char *source, const fm_call *call, const fm_bound *bound) {
  fm_program program = parse(source);
  const int64_t *q = call->q.sizes;
  fm_shape shape = {.batch = (int)q[0],
                    .heads = (int)q[1],
                    .kv_heads = (int)call->k.sizes[1],
                    .q_len = (int)q[2],
                    .kv_len = (int)call->k.sizes[2]};
  fm_job job = {.call = call, .shape = shape, .scale = 0.5F};
  fm_fault fault;
  assert_int_equal(fm_cpu_attention(&program, &job, bound, &fault), FM_OK);
  fm_program_free(&program);
}

static void assert_near(double value, double expected, double tolerance) {
  if (!(fabs(value - expected) <= tolerance)) fail_msg("%.9g is not %.9g", value, expected);
}

/* Ragged against the back end's blocks, and large enough for several threads. */
enum { BATCH = 2, HEADS = 4, KV_HEADS = 2, Q_LEN = 70, KV_LEN = 75, DIM = 11, V_DIM = 3 };

/* Eighths, which every dtype holds exactly. */
static float input(int tensor, int b, int h, int position, int d) {
  return (float)((tensor * 5 + b * 3 + h * 7 + position * position + d * (position + 2)) % 17 - 8) /
         8;
}

/* Stored as [B, D, L, H], so that no stride is the usual one. */
static fm_tensor make_tensor(int which, fm_dtype dtype, int heads, int length, int dim) {
  int count = BATCH * heads * length * dim;
  void *data = calloc((size_t)count, sizeof(float));
  for (int i = 0; data && i < count; i++) {
    float value = input(which, i / heads / length / dim, i % heads, i / heads % length,
                        i / heads / length % dim);
    if (dtype == FM_F32) ((float *)data)[i] = value;
    if (dtype == FM_F16) ((uint16_t *)data)[i] = fm_float_to_f16(value);
    if (dtype == FM_BF16) ((uint16_t *)data)[i] = fm_float_to_bf16(value);
  }
  return (fm_tensor){data,
                     (int32_t)dtype,
                     4,
                     {BATCH, heads, length, dim},
                     {count / BATCH, 1, heads, heads * length}};
}

static float element(const fm_tensor *tensor, int b, int h, int q, int d) {
  fm_value value;
  const fm_node load = {FM_OP_LOAD, .operand_count = tensor->rank, .operands = {0, 1, 2, 3}};
  assert_true(fm_eval_read(NULL, &load, tensor, (fm_value[]){{b}, {h}, {q}, {d}}, &value));
  return value.f;
}

static void check_row(const fm_call *call, int b, int h, int q, double tolerance) {
  double total = exp(h - q / 64.0);
  double out[V_DIM] = {0};
  for (int kv = 0; kv < KV_LEN; kv++) {
    if (kv > q + b || kv % 5 == h) continue;
    double dot = 0;
    for (int d = 0; d < DIM; d++) dot += input(0, b, h, q, d) * input(1, b, h / 2, kv, d);
    double weight = exp(dot / 2 * 3 + (kv - q) / 16.0);
    total += weight;
    for (int d = 0; d < V_DIM; d++) out[d] += weight * input(2, b, h / 2, kv, d);
  }
  assert_near(element(&call->lse, b, h, q, 0), log(total), 1e-6);
  for (int d = 0; d < V_DIM; d++)
    assert_near(element(&call->out, b, h, q, d), out[d] / total, tolerance);
}

static void check_dtypes(fm_dtype in, fm_dtype out, double tolerance) {
  fm_call call = {.q = make_tensor(0, in, HEADS, Q_LEN, DIM),
                  .k = make_tensor(1, in, KV_HEADS, KV_LEN, DIM),
                  .v = make_tensor(2, in, KV_HEADS, KV_LEN, V_DIM),
                  .out = make_tensor(3, out, HEADS, Q_LEN, V_DIM),
                  .lse = make_tensor(4, FM_F32, HEADS, Q_LEN, 1)};
  call.lse.rank = 3;
  attend(MASK "kv <= q + b and kv % 5 != h\n" SCORE "s * 3 + (kv - q) / (H * H)\n" SINK
              "h - q / 64",
         &call, NULL);
  for (int i = 0; i < BATCH * HEADS * Q_LEN; i++)
    check_row(&call, i / Q_LEN / HEADS, i / Q_LEN % HEADS, i % Q_LEN, tolerance);
  const fm_tensor tensors[] = {call.q, call.k, call.v, call.out, call.lse};
  for (int i = 0; i < COUNT(tensors); i++) free(tensors[i].data);
}

static void matches_a_direct_softmax(void **state) {
  (void)state;
  check_dtypes(FM_F32, FM_F32, 0x1p-24);
  check_dtypes(FM_BF16, FM_F32, 0x1p-24);
  check_dtypes(FM_F16, FM_F16, 0x1p-11);
  check_dtypes(FM_BF16, FM_BF16, 0x1p-8);
}

/* One query, and four keys whose scores are 0 and whose values are 1, 2, 3 and NaN. */
typedef struct row {
  float out, lse;
  fm_text warnings;
} row;

static void collect(void *user, const char *message) { fm_text_format(user, "%s\n", message); }

static row attend_row(const char *source, int keys, uint32_t flags) {
  row result = {.out = 9, .lse = 9};
  float zero = 0;
  float values[] = {1, 2, 3, NAN};
  fm_call call = {.q = {&zero, FM_F32, 4, {1, 1, 1, 1}, {0}},
                  .k = {&zero, FM_F32, 4, {1, 1, keys, 1}, {0}},
                  .v = {values, FM_F32, 4, {1, 1, keys, 1}, {0, 0, 1, 0}},
                  .out = {&result.out, FM_F32, 4, {1, 1, 1, 1}, {0}},
                  .lse = {&result.lse, FM_F32, 3, {1, 1, 1}, {0}},
                  .flags = flags,
                  .warn = collect,
                  .warn_user = &result.warnings};
  fm_tensor table = {values, FM_F32, 2, {1, 2}, {0, 1}};
  attend(source, &call, (fm_bound[]){{.tensor = &table}, {.tensor = &table}});
  return result;
}

static bool same(float a, float b) { return a == b || (isnan(a) && isnan(b)); }

static void special_rows(void **state) {
  (void)state;
  const struct {
    const char *source;
    int keys;
    uint32_t flags;
    float out, lse;
  } cases[] = {
      {"", 0, 0, 0, -INFINITY},
      {MASK "False", 4, 0, 0, -INFINITY},
      {SCORE "-inf", 3, 0, 0, -INFINITY},
      {SCORE "-3e38", 3, 0, 2, -3e38F},
      {SCORE "log(1 - kv)\n" MASK "kv < 2", 4, 0, 1, 0},
      {SCORE "log(1 - kv)", 3, 0, NAN, NAN},
      {SCORE "inf if kv == 1 else 0", 3, 0, NAN, NAN},
      {SINK "0", 1, 0, 0.5F, (float)M_LN2},
      {SINK "0", 1, FM_CALL_NO_SINK, 1, 0},
      {SINK "5", 0, 0, 0, 5},
      {SINK "-inf", 0, 0, 0, -INFINITY},
      {SINK "inf", 1, 0, NAN, NAN},
  };
  for (int i = 0; i < COUNT(cases); i++) {
    row result = attend_row(cases[i].source, cases[i].keys, cases[i].flags);
    if (!same(result.out, cases[i].out) || !same(result.lse, cases[i].lse)) {
      fail_msg("%s gives %g and %g", cases[i].source, result.out, result.lse);
    }
  }
}

#define TABLES "t: f32[_, _]\nu: f32[_, _]\n"
#define MISS(read) read " is out of range for its shape [1, 2], and reads as zero\n"

static void reads_out_of_range_warn_when_they_matter(void **state) {
  (void)state;
  const char *cases[][2] = {
      {TABLES SCORE "t[0, kv]", MISS("t[0, 2]")},
      {TABLES SCORE "u[0, int(t[0, -kv]) + 1]", MISS("t[0, -3]") MISS("u[0, 2]")},
      {TABLES SINK "u[1, 0]", MISS("u[1, 0]")},
      {TABLES MASK "t[0, kv] >= 0", MISS("t[0, 2]")},
      {TABLES MASK "not (t[0, kv] > 5 and u[0, kv] > 5)", MISS("t[0, 2]") MISS("u[0, 2]")},
      {TABLES MASK "t[0, kv] > 0", MISS("t[0, 2]")},
      {TABLES MASK "t[0, kv] > 0 and q < 0", ""},
      {TABLES MASK "kv < 2 and t[0, kv] > 0", ""},
      {TABLES SCORE "(kv < 2) * t[0, kv]", ""},
      {TABLES SCORE "t[0, kv]\n" MASK "kv < 2", ""},
      {TABLES SCORE "t[0, kv] if kv < 2 else 0", ""},
      {TABLES MASK "kv >= 2 or t[0, kv] >= 0", ""},
      {TABLES MASK "not (kv < 2 and t[0, kv] > 5)", ""},
      {TABLES SCORE "sum(t[0, i] * u[0, 0] for i in range(300))", MISS("t[0, 2]")},
      {TABLES SCORE "sum(t[0, i] if i < 2 else 0 for i in range(300))", ""},
      {TABLES SCORE "sum(i * u[0, kv] for i in range(H + 1))", MISS("u[0, 2]")},
      {TABLES MASK "any(t[0, i] == 0 for i in range(300))", MISS("t[0, 2]")},
      {TABLES MASK "any(t[0, i] > 1 for i in range(299, -1, -1))", ""},
      {TABLES SCORE "bucketize(kv, t[0])", ""},
      {TABLES SCORE "bucketize(kv, t[3])", MISS("t[3, 0]")},
  };
  for (int i = 0; i < COUNT(cases); i++) {
    row result = attend_row(cases[i][0], 4, 0);
    assert_string_equal(fm_text_string(&result.warnings), cases[i][1]);
    fm_text_free(&result.warnings);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(matches_a_direct_softmax),
      cmocka_unit_test(special_rows),
      cmocka_unit_test(reads_out_of_range_warn_when_they_matter),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
