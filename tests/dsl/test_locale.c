/* A host program's locale changes nothing. Turkish has a decimal comma, digits in groups, and
 * letters past ASCII, and its i is not the lower case of I. */
#include <libgen.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tests/support/api.h"

static const char source[] =
    "SHIFT = 0.5\n"
    "gain: float = 1_024.25\n"
    "def score_mod(score, b, h, q, kv): return gain * max(score, 1.5e-1) + SHIFT + 1234567 * kv\n";

static int use_turkish(void **state) {
  (void)state;
  return !setlocale(LC_ALL, "tr_TR") || strcmp(localeconv()->decimal_point, ",") != 0;
}

static fm_mod *parse(void) {
  const char *define = "SHIFT=2.75";
  fm_mod_desc desc = {sizeof desc, source, .defines = &define, .define_count = 1};
  fm_mod *mod = NULL;
  assert_ok(fm_mod_parse(&desc, &mod));
  return mod;
}

static void literals_keep_their_fractions(void **state) {
  (void)state;
  static _Alignas(16) char memory[5 * API_TENSOR_SPACING];
  fm_mod *mod = parse();
  fm_call call = api_call((api_shape){1, 1, 1, 1, 1, 8}, FM_F32, memory);
  float score = 0;
  fm_sample_desc pair = {sizeof pair, .q_count = 1, .kv_count = 1, .score = 2, .scores = &score};
  assert_ok(fm_mod_sample(mod, &call, &pair));
  assert_true(score == 2051.25F);
  fm_mod_free(mod);
}

static void a_misspelling_is_matched_in_ascii(void **state) {
  (void)state;
  fm_mod_desc desc = {sizeof desc, .source = "x = PI"};
  fm_mod *mod = NULL;
  assert_refused(fm_mod_parse(&desc, &mod), FM_ERROR_SOURCE, "did you mean 'pi'");
}

/* Every file of an ahead-of-time build: the emitter's text, NVRTC's PTX and the bundle. */
static fm_text build_in(const char *locale) {
  assert_non_null(setlocale(LC_ALL, locale));
  fm_mod_desc mod = {sizeof mod, source, .runtime = api_runtime(NULL)};
  fm_kernel_desc kernel = {sizeof kernel, .arch = 80, .dtype = FM_F16, .head_dim = 16, .config = 1};
  fm_build_desc desc = {sizeof desc, .mod = &mod, .kernels = &kernel, .kernel_count = 1,
                        .name = "window"};
  fm_build *built = NULL;
  assert_ok(fm_build_create(&desc, &built));
  fm_text all = {0};
  const fm_build_file *file = NULL;
  for (size_t i = 0; (file = fm_build_get_file(built, i)); i++) {
    fm_text_append(&all, file->bytes, file->size);
  }
  fm_build_free(built);
  fm_runtime_free(mod.runtime);
  assert_string_equal(setlocale(LC_ALL, NULL), locale);
  return all;
}

static void built_files_are_the_same(void **state) {
  (void)state;
  fm_text turkish = build_in("tr_TR"), plain = build_in("C");
  assert_true(plain.size > 0);
  assert_int_equal(turkish.size, plain.size);
  assert_true(memcmp(fm_text_string(&turkish), fm_text_string(&plain), plain.size) == 0);
  fm_text_free(&turkish);
  fm_text_free(&plain);
}

int main(int argc, char **argv) {
  (void)argc;
  setenv("LOCPATH", dirname(argv[0]), 1); /* the build puts the locale beside this program */
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup(literals_keep_their_fractions, use_turkish),
      cmocka_unit_test_setup(a_misspelling_is_matched_in_ascii, use_turkish),
      cmocka_unit_test(built_files_are_the_same),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
