/* The CPU back end's backward pass, against finite differences and against exact answers. */
#include <float.h>
#include <math.h>
#include <stdio.h>

#include "tests/support/host_call.h"

/* A call whose mod declares one float tensor, t. */
typedef struct training {
  fm_call call;
  fm_gradients gradients;
  fm_tensor t, dt;
  fm_binding bound, learned;
} training;

static void set_up(training *made, api_shape shape, fm_tensor t) {
  made->call = host_call(shape);
  made->gradients = host_gradients(&made->call);
  made->t = t;
  made->dt = host_floats(t.rank, t.sizes);
  made->bound = (fm_binding){.name = "t", .tensor = &made->t};
  made->learned = (fm_binding){.name = "t", .tensor = &made->dt};
  made->call.bindings = &made->bound;
  made->gradients.learned = &made->learned;
  made->call.binding_count = made->gradients.learned_count = 1;
}

static void train(const char *source, const training *step) {
  fm_call call = step->call;
  assert_ok(host_attend(source, &call));
  call.gradients = &step->gradients;
  assert_ok(host_attend(source, &call));
}

static double inner_product(const fm_tensor *a, const fm_tensor *b) {
  double sum = 0;
  for (size_t i = 0; i < host_count(a); i++) {
    double value = ((float *)a->data)[i];
    if (value != -INFINITY) sum += value * ((float *)b->data)[i];
  }
  return sum;
}

static double loss_at(const char *source, const training *step, float *element, float value) {
  float kept = *element;
  *element = value;
  assert_ok(host_attend(source, &step->call));
  *element = kept;
  return inner_product(&step->call.out, &step->gradients.dout) +
         inner_product(&step->call.lse, &step->gradients.dlse);
}

/* A kink or a jump within a step spoils the difference on its own side only. */
static void check_differences(const char *source, const training *step) {
  const float delta = 0x1p-10F;
  train(source, step);
  const fm_tensor *inputs[] = {&step->call.q, &step->call.k, &step->call.v, &step->t};
  const fm_tensor *outputs[] = {&step->gradients.dq, &step->gradients.dk, &step->gradients.dv,
                                &step->dt};
  for (size_t which = 0; which < sizeof inputs / sizeof(fm_tensor *); which++) {
    for (size_t i = 0; i < host_count(inputs[which]); i++) {
      float *x = (float *)inputs[which]->data + i;
      double got = ((float *)outputs[which]->data)[i], middle = loss_at(source, step, x, *x);
      double above = (loss_at(source, step, x, *x + delta) - middle) / delta;
      double below = (middle - loss_at(source, step, x, *x - delta)) / delta;
      double wanted = (above + below) / 2;
      if (fabs(above - below) > 0.02 * (1 + fabs(got)))
        wanted = fabs(above - got) < fabs(below - got) ? above : below;
      if (fabs(got - wanted) <= 2e-3 * (1 + fabs(got))) continue;
      fail_msg("%s: element %zu of d%c is %g, not %g", source, i, "qkvt"[which], got, wanted);
    }
  }
}

static void every_operator_matches_finite_differences(void **state) {
  (void)state;
  static const char *const expressions[] = {
      "s + x",
      "s - x",
      "-s * x",
      "s / (x + 2)",
      "x / (s + 3)",
      "abs(s) + abs(x)",
      "sign(x) * s",
      "min(s, x)",
      "max(s, x)",
      "relu(s + x)",
      "clamp(s, x - 1, 0.2)",
      "s % (x + 1.3)",
      "(s + 5) % (x + 2)",
      "s + s // (x + 2)",
      "floor(x) * s + ceil(s) + round(s)",
      "(s + 3) ** x",
      "(s * x) ** 3",
      "2 ** s + x ** 2",
      "exp(s * x)",
      "exp2(s + x)",
      "log(s + x + 4)",
      "log2(s + x + 4)",
      "log1p(s * s + x + 1)",
      "sqrt(s + x + 4)",
      "rsqrt(s + x + 4)",
      "3 * tanh(s / 3 + x)",
      "sigmoid(s + x)",
      "sin(s + x)",
      "cos(s * x)",
      "erf(s + x)",
      "s * x if q > kv else s - x",
      "sqrt(x) * s if x > 0 else s",
      "int(s * 2) + x",
      "x",
      "0",
      "sum(s * t[i] for i in range(3))",
      "s + t[kv - 5] * t[q]",
      "s * t[int(x * 2)]",
      "atan(s + x)",
      "atan2(s, x + 2) + atan2(x + 2, s)",
      "softplus(3 * s + x)",
      "logsigmoid(3 * s + x)",
      "softplus(s - s + x - x) * s",
      "logaddexp(s, x)",
      "logaddexp(s * x, x * s)",
      "logaddexp(s + x, -inf)",
      "nan_to_num(sqrt(x), nan=s) * s",
      "s * x + detach(floor(s))",
      "[s, x, s * x][kv]",
      "s * bucketize(x, [-0.5, 0.5])",
      "sum(sin(s * t[i % 4] + i * x) for i in range(20)) / 9",
      "tanh(s + sum(t[i] * t[(i + q) % 4] for i in range(len(t))))",
      "s + sum(t[i] * s for i in range(kv - q))",
      "s + sum(sum(t[j] * t[i] * s + x for j in range(H + 2)) ** 2 for i in range(H + 1)) / 9",
      "sum(tanh(sum(t[j] * s for j in range(i + 1))) * t[i] for i in range(KV_LEN))",
      "s + sum(sum(t[j] for j in range(KV_LEN)) * t[i] for i in range(KV_LEN)) / 4",
      "sum(sqrt(t[i] * x) * s for i in range(H)) if t[0] * x > 0 else s"};
  for (size_t i = 0; i < COUNT_OF(expressions); i++) {
    char source[256];
    snprintf(source, sizeof source,
             "t: f32[_]\ndef score_mod(s, b, h, q, kv):\n x = t[kv]\n return %s", expressions[i]);
    training step;
    set_up(&step, (api_shape){1, 1, 1, 3, 4, 2}, FLOATS(4));
    check_differences(source, &step);
  }
}

#define BUSY                                                                          \
  "t: f32[H, _]\n" MASK("kv <= q + b and q != 2") SCORE("s * t[h, 0] + t[h, q - kv]") \
      SINK("tanh(t[h, 1]) * q")

static void groups_sinks_and_dropout_match_finite_differences(void **state) {
  (void)state;
  training step;
  set_up(&step, (api_shape){2, 4, 2, 4, 5, 3}, FLOATS(4, 3));
  check_differences(BUSY, &step);
  check_differences("t: f32[H, _]\n" SINK("sum(x * x * q for x in t[h])"), &step);
  step.call.flags = FM_CALL_NO_SINK;
  check_differences(BUSY, &step);
  step.call.flags = FM_CALL_QUERIES_AT_END;
  step.call.dropout = (fm_dropout){.probability = 0.4, .seed = 3};
  step.call.queries.lengths = (int32_t[]){3, 4};
  step.call.keys.lengths = (int32_t[]){5, 2};
  check_differences(BUSY, &step);
}

static void rows_of_several_blocks_match_finite_differences(void **state) {
  (void)state;
  training step;
  set_up(&step, (api_shape){1, 1, 1, 66, 35, 1}, FLOATS(1, 3));
  host_fill(&step.gradients.dlse, 0);
  check_differences("t: f32[H, _]\n" MASK("(q + kv) % 3 > 0") SCORE("s + t[h, kv % 3]"), &step);
}

/* Q = 0, V = [0, 1] and loss = out[0], so equal logits have the gradients -0.25 and 0.25. */
static void expect_dt(const char *expression, float t, float first, float second) {
  char source[256];
  snprintf(source, sizeof source, "t: f32[2]\n" SCORE("%s"), expression);
  training step;
  set_up(&step, (api_shape){1, 1, 1, 1, 2, 1}, FLOATS(2));
  host_fill(&step.call.q, 0);
  host_fill(&step.t, t);
  host_fill(&step.gradients.dout, 1);
  step.gradients.dlse.rank = 0;
  for (int kv = 0; kv < 2; kv++) *host_at(&step.call.v, 0, 0, kv, 0) = (float)kv;
  train(source, &step);
  assert_close(*host_at(&step.dt, 0, 0, 0, 0), first, 1e-7);
  assert_close(*host_at(&step.dt, 1, 0, 0, 0), second, 1e-7);
  assert_true(isfinite(*host_at(&step.gradients.dq, 0, 0, 0, 0)));
}

static void ties_and_kinks_follow_pytorch(void **state) {
  (void)state;
  expect_dt("s + t[kv]", 0, -0.25F, 0.25F);
  expect_dt("s + abs(t[kv])", 0, 0, 0);
  expect_dt("s + relu(t[kv])", 0, 0, 0);
  expect_dt("s + clamp(t[kv], min=0)", 0, -0.25F, 0.25F);
  expect_dt("s + clamp(t[kv], max=0)", 0, -0.25F, 0.25F);
  expect_dt("clamp(s, min=t[kv])", 0, 0, 0);
  expect_dt("clamp(0.0, max=t[kv])", 0, 0, 0);
  expect_dt("s + max(t[kv], 0)", 0, -0.125F, 0.125F);
  expect_dt("min(s, t[kv])", 0, -0.125F, 0.125F);
  expect_dt("s + t[kv] ** s", 0, 0, 0);
  expect_dt("s + 0 ** t[kv]", 2, 0, 0);
}

static void a_branch_not_taken_leaks_nothing(void **state) {
  (void)state;
  expect_dt("sqrt(t[kv]) if t[kv] > 0 else t[kv]", -1, -0.25F, 0.25F);
  expect_dt("t[kv] if kv < 2 else exp(log(t[kv]) / s)", 0, -0.25F, 0.25F);
  expect_dt("max(t[kv], log(t[kv]))", 0, -0.25F, 0.25F);
  expect_dt("(log(s) if q > 0 else 0) + (2 * log(s) if kv > 5 else t[kv])", 0, -0.25F, 0.25F);
  expect_dt("log(t[kv] + kv)", 0, 0, 0);
}

static void a_huge_bias_on_every_key_changes_nothing(void **state) {
  (void)state;
  static const float biases[] = {-65504.0F, -1e7F, -1e9F, 1e30F, -FLT_MAX};
  for (size_t i = 0; i < COUNT_OF(biases); i++) expect_dt("s + t[kv]", biases[i], -0.25F, 0.25F);
}

static void a_huge_merged_lse_keeps_each_range_its_share(void **state) {
  (void)state;
  static const char source[] = "t: f32[2]\n" SCORE("t[kv]");
  training step;
  set_up(&step, (api_shape){1, 1, 1, 1, 2, 1}, FLOATS(2));
  host_fill(&step.t, 65536);
  host_fill(&step.gradients.dout, 1);
  assert_ok(host_attend(source, &step.call));
  host_fill(&step.call.lse, 65538);
  step.call.gradients = &step.gradients;
  assert_ok(host_attend(source, &step.call));
  assert_close(*host_at(&step.gradients.dv, 0, 0, 0, 0), exp(-2), 1e-7);
}

static void expect_zero(const fm_tensor *tensor) {
  for (size_t i = 0; i < host_count(tensor); i++) assert_close(((float *)tensor->data)[i], 0, 1e-6);
}

static void degenerate_calls_give_zeros(void **state) {
  (void)state;
  const struct {
    api_shape shape;
    const char *source;
  } cases[] = {{{1, 2, 1, 0, 3, 2}, SCORE("s + t[0]")},
               {{1, 2, 1, 3, 0, 2}, SCORE("s + t[0]")},
               {{0, 2, 1, 3, 3, 2}, SCORE("s + t[0]")},
               {{1, 0, 1, 3, 3, 2}, SCORE("s + t[0]")},
               {{1, 2, 1, 3, 3, 2}, SCORE("sqrt(t[0] - 9)") MASK("q > 5")},
               {{1, 2, 1, 3, 3, 2}, SCORE("s * t[0] - inf")}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    char source[256];
    snprintf(source, sizeof source, "t: f32[1]\n%s", cases[i].source);
    training step;
    set_up(&step, cases[i].shape, FLOATS(1));
    train(source, &step);
    const fm_tensor *all[] = {&step.gradients.dq, &step.gradients.dk, &step.gradients.dv, &step.dt};
    for (size_t j = 0; j < sizeof all / sizeof(fm_tensor *); j++) expect_zero(all[j]);
  }
}

static void one_key_takes_the_whole_of_a_broadcast_dout(void **state) {
  (void)state;
  training step;
  set_up(&step, (api_shape){1, 2, 1, 3, 2, 2}, FLOATS(1));
  step.gradients.dout = (fm_tensor){&(float){0.5F}, FM_F32, 4, {1, 2, 3, 2}, {0}};
  step.gradients.dlse.rank = 0;
  train("t: f32[1]\n" SCORE("s * t[0] + sqrt(-kv)") MASK("kv == 0"), &step);
  expect_zero(&step.gradients.dq);
  expect_zero(&step.gradients.dk);
  expect_zero(&step.dt);
  assert_close(*host_at(&step.gradients.dv, 0, 0, 0, 1), 3, 1e-6);
  assert_close(*host_at(&step.gradients.dv, 0, 0, 1, 1), 0, 0);
}

static void threads_give_the_same_bits_each_time(void **state) {
  (void)state;
  training step;
  set_up(&step, (api_shape){3, 4, 2, 70, 70, 2}, FLOATS(4, 3));
  fm_tensor first = step.dt;
  train(BUSY, &step);
  step.dt = FLOATS(4, 3);
  train(BUSY, &step);
  assert_memory_equal(first.data, step.dt.data, host_count(&first) * sizeof(float));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      HOST_TEST(every_operator_matches_finite_differences),
      HOST_TEST(groups_sinks_and_dropout_match_finite_differences),
      HOST_TEST(rows_of_several_blocks_match_finite_differences),
      HOST_TEST(ties_and_kinks_follow_pytorch),
      HOST_TEST(a_huge_bias_on_every_key_changes_nothing),
      HOST_TEST(a_huge_merged_lse_keeps_each_range_its_share),
      HOST_TEST(a_branch_not_taken_leaks_nothing),
      HOST_TEST(degenerate_calls_give_zeros),
      HOST_TEST(one_key_takes_the_whole_of_a_broadcast_dout),
      HOST_TEST(threads_give_the_same_bits_each_time),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
