/* Scales, infinities, NaN and scores at the edges of float's range. */
#include <math.h>

#include "cli/data/array.h"
#include "tests/gpu/rig/suite.h"

#define SMALL SHAPE(1, 2, 2, 200, 450, 64)

static void fill(const fm_tensor *array, float value) {
  for (size_t i = 0, count = array_count(array); i < count; i++) array_store(array, i, value);
}

static void zero_queries(problem *host) { fill(&host->call.q, 0); }

static void very_high_products(problem *host) {
  fill(&host->call.q, 40);
  fill(&host->call.k, 40);
}

static void very_low_products(problem *host) {
  fill(&host->call.q, 40);
  fill(&host->call.k, -40);
}

static void equal_terms(problem *host) {
  fill(&host->call.q, 0);
  fill(&host->call.v, 8);
}

static void nan_in_a_query(problem *host) { array_store(&host->call.q, 77 * 64 + 5, NAN); }

/* Under a causal mask, only the queries from 150 on see it. */
static void nan_in_a_key(problem *host) { array_store(&host->call.k, 150 * 64 + 5, NAN); }

static void add_scales(void) {
  static const float scales[] = {-0.125F, 0, 1e-30F, 4, -4};
  static const char *const examples[] = {"dense", "causal", "alibi"};
  for (size_t i = 0; i < sizeof scales / sizeof *scales; i++) {
    for (size_t m = 0; m < sizeof examples / sizeof *examples; m++) {
      gpu_case spec = {
          .example = examples[m], .scale = scales[i], .flags = FM_CALL_LITERAL_SCALE, SMALL};
      suite_add(spec, "scale_%g_%s", scales[i], examples[m]);
    }
  }
  CASE("scale_negative_softcap", .example = "softcap", .scale = -0.125F, SMALL);
  CASE("negated_score", .source = MASK("q >= kv") SCORE("-2 * score"), SMALL);
}

static void add_non_finite(void) {
  CASE("nan_query", .example = "causal", .edit = nan_in_a_query, .gives_nans = true, SMALL);
  CASE("nan_key", .example = "causal", .edit = nan_in_a_key, .gives_nans = true, SMALL);
  CASE("nan_query_softcap", .example = "softcap", .edit = nan_in_a_query, .gives_nans = true,
       SMALL);
  static const char spike[] = "x: float\n" SCORE("x if kv == 3 * q - 100 else score");
  CASE("nan_score",
       .source = "x: float = 0\n" SCORE("score + sqrt(abs(kv - 3 * q + 100) - 0.5) * x"),
       .gives_nans = true, SMALL);
  CASE("plus_inf_score", .source = spike, .setting = "x=inf", .gives_nans = true, SMALL);
  CASE("largest_score", .source = spike, .setting = "x=3e38", SMALL);
  CASE("minus_inf_score", .source = SCORE("score if kv >= 300 and q > 9 else -inf"), SMALL);
  CASE("nan_under_mask", .source = MASK("q >= kv") SCORE("score + log(q - kv + 1)"), SMALL);
}

/* A finite bias is never a mask. Where it covers whole rows it swallows the score in rounding, so
 * there the queries are zero. */
static void add_huge_biases(void) {
  static const char *const settings[] = {"x=-1e9", "x=-1e30", "x=-3.4028234663852886e38"};
  static const char rows[] =
      "x: float\n" MASK("kv < 400") SCORE("score + (x if q % 5 == 0 else 0.0)");
  static const char parts[] =
      "x: float\n" SCORE("score + (x if (kv < 300) == (q % 2 == 0) else 0.0)");
  for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
    gpu_case spec = {.source = parts, .setting = settings[i], SMALL};
    suite_add(spec, "bias_on_parts_of_rows_%zu", i);
    spec.source = rows;
    spec.edit = zero_queries;
    suite_add(spec, "bias_on_whole_rows_%zu", i);
  }
}

/* A running maximum that is updated lazily must still keep up. */
static void add_drifting_scores(void) {
  static const char *const settings[] = {"slope=0.002", "slope=0.02", "slope=0.06", "slope=0.3",
                                         "slope=-0.05"};
  for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
    gpu_case spec = {.source = "slope: float\n" SCORE("score + slope * kv"),
                     .setting = settings[i],
                     SHAPE(1, 1, 1, 130, 3000, 64)};
    suite_add(spec, "drift_%s", settings[i]);
  }
}

static void add_extremes(void) {
  CASE("very_high_logits", .example = "dense", .edit = very_high_products, SMALL);
  CASE("very_low_logits", .example = "dense", .edit = very_low_products, SMALL);
  CASE("softcap_saturated_high", .example = "softcap", .edit = very_high_products, SMALL);
  CASE("softcap_saturated_low", .example = "softcap", .edit = very_low_products, SMALL);
  CASE("long_sum", .example = "dense", .edit = equal_terms, SHAPE(1, 1, 1, 1, 65536, 64));
}

/* In bf16 these take no maximum, and are masked as weights. Narrow heads use a polynomial too. */
static void add_bounded_scores(int head_dim) {
#define BOUNDED(name, ...)                                                                 \
  suite_add((gpu_case){.dtype = FM_BF16, SHAPE(1, 2, 2, 200, 450, head_dim), __VA_ARGS__}, \
            "bounded_d%d_" name, head_dim)
  BOUNDED("saturated_high", .example = "softcap", .edit = very_high_products);
  BOUNDED("saturated_low", .example = "softcap", .edit = very_low_products);
  BOUNDED("nan_query", .example = "softcap", .edit = nan_in_a_query, .gives_nans = true);
  BOUNDED("nan_key", .example = "gemma2", .edit = nan_in_a_key, .gives_nans = true);
  BOUNDED("negative_factor", .scale = 1, .dropout = 0.25,
          .source = MASK("q % 7 > 0 and (q + kv) % 3 > 0") SCORE("-56 * tanh(score / 56)"));
}

static void add_sinks(void) {
  static const char sink[] =
      "x: float\n" MASK("kv <= q - 20") "def sink_mod(b, h, q): return x + h\n";
  CASE("sink_alone_in_a_row", .source = sink, .setting = "x=1", SMALL);
  CASE("sink_dominant", .source = sink, .setting = "x=8", SMALL);
  CASE("sink_negligible", .source = sink, .setting = "x=-200", SMALL);
  CASE("sink_minus_inf", .source = sink, .setting = "x=-inf", SMALL);
  CASE("sink_left_out", .source = sink, .setting = "x=3", .flags = FM_CALL_NO_SINK, SMALL);
}

int main(void) {
  add_scales();
  add_non_finite();
  add_huge_biases();
  add_drifting_scores();
  add_extremes();
  add_bounded_scores(64);
  add_bounded_scores(128);
  add_sinks();
  return suite_run("numerics");
}
