/* 8-bit caches under 16-bit queries, on both templates, with NaN wherever no kernel may look. */
#include "cli/data/array.h"
#include "tests/gpu/language_mods.h"
#include "tests/gpu/mods.h"
#include "tests/gpu/rig/suite.h"

#define CAUSAL .example = "causal"
#define WINDOW .source = SINK_WINDOW_MOD
#define DECODING .config = LAST_CONFIG
#define FEW_ROWS DECODING, .for_few_rows = true
#define UNEVEN .flags = FM_CALL_QUERIES_AT_END, .keys.lengths = {2500, 0, 65, 700}

/* Each of the 256 bytes comes out of V as it stands, where a query sees one key alone. */
static void store_every_byte(problem *host) {
  unsigned char *bytes = host->call.v.data;
  for (size_t i = 0; i < array_count(&host->call.v); i++) bytes[i] = (unsigned char)(i / 64);
}

static void add_dtypes(void) {
  static const fm_dtype stored[] = {FM_E4M3, FM_E5M2, FM_I8}, widened[] = {FM_BF16, FM_F16};
  for (int i = 0; i < 6; i++) {
    gpu_case spec = {.example = "dense",
                     DECODING,
                     .dtype = widened[i % 2],
                     .kv_dtype = stored[i / 2],
                     .edit = store_every_byte,
                     .gives_nans = stored[i / 2] != FM_I8,
                     SHAPE(4, 64, 64, 1, 1, 64)};
    const char *from = fm_dtype_name(spec.kv_dtype), *to = fm_dtype_name(spec.dtype);
    suite_add(spec, "every_%s_to_%s", from, to);
    spec.for_few_rows = true;
    if (spec.dtype == FM_BF16) suite_add(spec, "every_%s_to_%s_in_registers", from, to);
    spec.arch = 80;
    if (spec.kv_dtype == FM_E4M3) suite_add(spec, "every_%s_to_%s_on_sm_80", from, to);
  }
}

static void add_cases(const char *template_name, fm_backend backend) {
#define ADD(name, ...) \
  suite_add((gpu_case){.backend = backend, __VA_ARGS__}, "%s_" name, template_name)
#define E4M3 .dtype = FM_BF16, .kv_dtype = FM_E4M3
  ADD("decode", CAUSAL, E4M3, DECODING, UNEVEN, .scales = SCALES_HEAD, .page_size = 16,
      SHAPE(4, 8, 2, 1, 2500, 128));
  ADD("decode_stray_pages_of_1", CAUSAL, E4M3, DECODING, UNEVEN, .scales = SCALES_SEQUENCE,
      .page_size = 1, .has_stray_pages = true, SHAPE(4, 8, 2, 3, 2500, 128));
  ADD("prefill", .example = "gemma2", E4M3, .config = 1, .scales = SCALES_TENSOR,
      SHAPE(1, 4, 2, 333, 900, 192, 80));
  ADD("wide", CAUSAL, .kv_dtype = FM_E5M2, .once = true, .scales = SCALES_TOKEN,
      SHAPE(1, 2, 1, 150, 300, 512));
  ADD("prefill_256", CAUSAL, E4M3, .config = 1, SHAPE(1, 2, 1, 150, 300, 256));
#define BY_TOKEN .kv_dtype = FM_I8, .scales = SCALES_TOKEN
  ADD("token_scales", WINDOW, BY_TOKEN, UNEVEN, .page_size = 16, SHAPE(4, 6, 2, 40, 2500, 64));
  ADD("token_scales_stray_pages_of_3", WINDOW, BY_TOKEN, DECODING, UNEVEN, .page_size = 3,
      .has_stray_pages = true, SHAPE(4, 6, 2, 2, 2500, 64));
  ADD("token_scales_packed", WINDOW, BY_TOKEN, .config = 1, .sequence_count = 3,
      .queries.starts = {0, 70, 70, 141}, .keys.starts = {0, 130, 140, 403},
      SHAPE(1, 2, 1, 141, 403, 64));
  ADD("token_scales_short", CAUSAL, BY_TOKEN, .for_short_sequences = true, .config = 2,
      SHAPE(3, 2, 1, 49, 49, 32));
#define LATENT .latent = true, UNEVEN, SHAPE(4, 20, 1, 2, 2500, 576, 512)
  ADD("latent", CAUSAL, E4M3, DECODING, LATENT, .scales = SCALES_TENSOR, .page_size = 64);
  ADD("latent_token_scales", .source = PEAKS_MOD, BY_TOKEN, DECODING, LATENT, .max_scores = true,
      .page_size = 4);
}

int main(void) {
  add_dtypes();
  add_cases("default", FM_BACKEND_GPU);
  CASE("few_rows", CAUSAL, E4M3, FEW_ROWS, UNEVEN, .scales = SCALES_HEAD, .page_size = 16,
       SHAPE(4, 8, 2, 3, 2500, 128));
  CASE("few_rows_token_scales", WINDOW, BY_TOKEN, .dtype = FM_F32, FEW_ROWS, UNEVEN, .page_size = 3,
       .has_stray_pages = true, SHAPE(4, 6, 2, 2, 2500, 208, 144));
  add_cases("portable", FM_BACKEND_PORTABLE);
  CASE("portable_unaligned", CAUSAL, .backend = FM_BACKEND_PORTABLE, BY_TOKEN, .once = true,
       SHAPE(2, 2, 1, 70, 300, 72, 39));
  return suite_run("quantised");
}
