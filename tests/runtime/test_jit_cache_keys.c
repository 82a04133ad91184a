/* Each input to a compile changes the disk cache's key, and nothing else does. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/jit/nvrtc.h"
#include "tests/support/api.h"
#include "tests/support/fake_nvrtc.h"

#define DECLARATIONS "LAG = 1\nw: int = 5\nt: f32[H]\n"
#define BODY                                             \
  "def mask_mod(b, h, q, kv): return kv + LAG < q + w\n" \
  "def score_mod(s, b, h, q, kv): return tanh(s) + t[h]\n"

typedef struct request {
  fm_mod_desc mod;
  fm_kernel_desc kernel;
} request;

static const request usual = {
    {sizeof usual.mod, .source = DECLARATIONS BODY},
    {sizeof usual.kernel, .arch = 90, .config = 1, .dtype = FM_BF16, .head_dim = 64}};

static bool hits(const char *folder, request asked) {
  fm_mod *mod = NULL;
  void *code = NULL;
  asked.mod.runtime = api_runtime(folder);
  assert_ok(fm_mod_parse(&asked.mod, &mod));
  assert_ok(fm_emit(mod, &asked.kernel, FM_FORMAT_CUBIN, &code, NULL));
  bool hit = api_stats(asked.mod.runtime).disk_hits;
  fm_free(code);
  fm_mod_free(mod);
  fm_runtime_free(asked.mod.runtime);
  return hit;
}

/* The folder keeps all that went before, so a miss means a key unlike any of theirs. */
#define CHECK(change, is_new)                         \
  do {                                                \
    request asked = usual;                            \
    change;                                           \
    assert_int_equal(hits(*state, asked), !(is_new)); \
    assert_true(hits(*state, asked));                 \
  } while (0)
#define NEW_KEY(change) CHECK(change, true)
#define SAME_KEY(change) CHECK(change, false)

static void the_mod_and_the_target_change_the_key(void **state) {
  static const char *const defines[] = {"LAG=2"}, *const learned[] = {"t"};
  NEW_KEY((void)0);
  NEW_KEY(asked.mod.source = DECLARATIONS BODY "def sink_mod(b, h, q): return 1.0\n");
  NEW_KEY(asked.mod.source = "LAG = 1\nw: int = 5\nt: f16[H]\n" BODY);
  NEW_KEY(asked.mod.source = "LAG = 1\nt: f32[H]\nw: int = 5\n" BODY);
  NEW_KEY((asked.mod.defines = defines, asked.mod.define_count = 1));
  NEW_KEY(asked.kernel.backend = FM_BACKEND_PORTABLE);
  NEW_KEY(asked.kernel.arch = 80);
  NEW_KEY(asked.kernel.arch = 87);
  NEW_KEY(asked.kernel.math = FM_MATH_PRECISE);
  NEW_KEY(asked.kernel.config = 2);
  NEW_KEY(asked.kernel.dtype = FM_F16);
  NEW_KEY((asked.kernel.head_dim = 56, asked.kernel.value_dim = 64));
  NEW_KEY(asked.kernel.value_dim = 56);
  NEW_KEY(asked.kernel.features = FM_FEATURE_RAGGED);
  NEW_KEY(asked.kernel.features = FM_FEATURE_DROPOUT);
  NEW_KEY(asked.kernel.features = FM_FEATURE_BACKWARD);
  NEW_KEY(asked.kernel.features = FM_FEATURE_BACKWARD | FM_FEATURE_DETERMINISTIC);
  NEW_KEY((asked.kernel.features = FM_FEATURE_BACKWARD, asked.kernel.learned = learned,
           asked.kernel.learned_count = 1));
  SAME_KEY(asked.mod.source = "# A comment\n" DECLARATIONS "\n" BODY);
  SAME_KEY(asked.mod.source = "LAG = 1\nw: int = 77\nt: f32[H]\n" BODY);
  SAME_KEY(asked.mod.file_name = "other.mod");
}

static void copy_file(const char *from, const char *to) {
  int source = from ? open(from, O_RDONLY | O_CLOEXEC) : -1;
  int copy = open(to, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRWXU);
  assert_true(sendfile(copy, source, NULL, INT32_MAX) > 0);
  assert_int_equal(close(source) | close(copy), 0);
}

static void the_compiler_changes_the_key(void **state) {
  const char *copies[] = {api_path(*state, "libnvrtc.so.12"), api_path(*state, "other.so")};
  for (int i = 1; i >= 0; i--) {
    copy_file(getenv("FLASHMOD_NVRTC"), copies[i]);
    api_set_time(copies[i], 1);
    NEW_KEY(setenv("FLASHMOD_NVRTC", copies[i], 1));
  }
  NEW_KEY(api_set_time(copies[0], 2));
  SAME_KEY(api_set_time(copies[0], 1));
  assert_int_equal(truncate(copies[0], 16 << 20), 0);
  NEW_KEY(api_set_time(copies[0], 1));
  NEW_KEY(copy_file(copies[1], api_path(*state, "libnvrtc-builtins.so.12.1")));
}

static void the_options_and_each_template_change_the_key(void **state) {
  (void)state;
  fm_embedded_file *files = calloc(fm_template_count, sizeof *files);
  assert_non_null(files);
  memcpy(files, fm_templates, fm_template_count * sizeof *files);
  const fm_jit_source source = {"main.cuh", "", files, fm_template_count, 90, false, NULL};
  const fm_nvrtc_file compiler = {.version = 12000}, with_more_options = {.version = 12040};
  const fm_hash key = fm_nvrtc_key(&compiler, &source);
  assert_false(fm_hash_equal(key, fm_nvrtc_key(&with_more_options, &source)));
  for (size_t i = 0; i < fm_template_count; i++) {
    files[i].size--;
    assert_false(fm_hash_equal(key, fm_nvrtc_key(&compiler, &source)));
    files[i].size++;
  }
  fm_jit_source others[] = {source, source, source, source};
  others[0].main_file = "other.cuh";
  others[1].arch = 80;
  others[2].arch_specific = true;
  others[3].helper_file = FM_HELPER_FILE;
  for (size_t i = 0; i < COUNT_OF(others); i++) {
    assert_false(fm_hash_equal(key, fm_nvrtc_key(&compiler, &others[i])));
  }
  assert_true(fm_hash_equal(key, fm_nvrtc_key(&compiler, &source)));
  free(files);
}

int main(void) {
  (void)fake_nvrtc_install();
  const struct CMUnitTest tests[] = {
      IN_FOLDER(the_mod_and_the_target_change_the_key),
      IN_FOLDER(the_compiler_changes_the_key),
      cmocka_unit_test(the_options_and_each_template_change_the_key),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
