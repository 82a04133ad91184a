/* Loading bundles, and choosing among their kernels. The kernels here are only labels. */
#include <stdlib.h>

#include "base/hash.h"
#include "runtime/dispatch/kernel_table.h"
#include "runtime/kernels/bundle.h"
#include "tests/support/api.h"
#include "tests/support/fake_driver.h"

#define SOURCE "LAG = 0\ndef mask_mod(b, h, q, kv): return q >= kv + LAG\n"

enum { DIM = 64, FORMAT_AT = 8, ABI_VERSION_AT = 12, SUM_BYTES = 16 };

static fm_prebuilt labelled(fm_backend backend, int arch, int config, int shared_bytes) {
  return (fm_prebuilt){.config = config,
                       .launch = {.spec = {(int)backend, arch, FM_BF16, DIM, DIM},
                                  .tile_q = 64,
                                  .tile_kv = 80,
                                  .threads = 128,
                                  .shared_bytes = shared_bytes,
                                  .resident_blocks = 1,
                                  .has_mask = 1},
                       .cubin = {"cubin", 5},
                       .ptx = {"ptx", backend == FM_BACKEND_HOPPER ? 0 : 3}};
}

static fm_text encoded(const fm_prebuilt *kernels, size_t count) {
  static const char *const defines[] = {"LAG=3"};
  fm_bundle_contents contents = {.mod = {.source = SOURCE,
                                         .source_size = sizeof SOURCE - 1,
                                         .file_name = "lagged",
                                         .defines = defines,
                                         .define_count = 1},
                                 .kernels = kernels,
                                 .kernel_count = count};
  fm_text bytes = {0};
  fm_bundle_encode(&contents, &bytes);
  return bytes;
}

static void reseal(char *bytes, size_t size) {
  fm_hash sum = fm_hash_of(bytes, size - SUM_BYTES);
  memcpy(bytes + size - SUM_BYTES, &sum, sizeof sum);
}

typedef struct loaded {
  fm_runtime *runtime;
  fm_mod *mod;
} loaded;

static fm_status load(const void *bytes, size_t size, uint64_t flags, loaded *made) {
  fm_runtime_desc desc = {.struct_size = sizeof desc, .flags = flags | FM_RUNTIME_NO_DISK_CACHE};
  assert_ok(fm_runtime_create(&desc, &made->runtime));
  return fm_bundle_load(made->runtime, bytes, size, &made->mod);
}

static loaded load_kernels(const fm_prebuilt *kernels, size_t count, uint64_t flags) {
  fm_text bytes = encoded(kernels, count);
  loaded made;
  assert_ok(load(bytes.bytes, bytes.size, flags, &made));
  fm_text_free(&bytes);
  return made;
}

static void unload(const loaded *made) {
  fm_mod_free(made->mod);
  fm_runtime_free(made->runtime);
}

static fm_status get(fm_mod *mod, int config, const fm_kernel_info **info) {
  fm_call call = api_call((api_shape){1, 1, 1, 16, 16, DIM}, FM_BF16, fake_memory);
  fm_kernel_desc desc = {.struct_size = sizeof desc, .config = config};
  fm_kernel *kernel = NULL;
  fm_status status = fm_kernel_get(mod, &desc, &call, &kernel);
  *info = fm_kernel_get_info(kernel);
  return status;
}

static void a_kernel_is_found_by_meaning_and_keeps_its_launch_config(void **state) {
  (void)state;
  fake_new_context(0, 90);
  fm_prebuilt kernel = labelled(FM_BACKEND_HOPPER, 90, 2, 1234);
  loaded made = load_kernels(&kernel, 1, FM_RUNTIME_NO_JIT);
  fm_mod *same = api_parse(made.runtime, "def mask_mod(b, h, i, j):\n  return j + 3 <= i # lag");
  fm_mod *other = api_parse(made.runtime, SOURCE);
  const fm_kernel_info *info = NULL;
  assert_ok(get(same, 0, &info));
  assert_string_equal(info->label, "hopper sm_90 bf16 d64 64x80");
  assert_int_equal(info->origin, FM_ORIGIN_BUNDLE);
  assert_int_equal(info->config, 2);
  assert_int_equal(fake.shared_limit, 1234);
  assert_refused(get(same, 1, &info), FM_ERROR_NO_COMPILER, "no bundle holds the kernel");
  assert_refused(get(other, 0, &info), FM_ERROR_NO_COMPILER, "with these defines");
  fm_mod_free(same);
  fm_mod_free(other);
  unload(&made);
}

static void a_later_bundle_serves_an_earlier_mod(void **state) {
  (void)state;
  fake_new_context(0, 90);
  loaded made = load_kernels(NULL, 0, FM_RUNTIME_NO_JIT);
  const fm_kernel_info *info = NULL;
  assert_refused(get(made.mod, 0, &info), FM_ERROR_NO_COMPILER, "sm_90 and bf16 at head dim 64");
  fm_prebuilt kernel = labelled(FM_BACKEND_HOPPER, 90, 1, 0);
  fm_text bytes = encoded(&kernel, 1);
  assert_ok(fm_bundle_load(made.runtime, bytes.bytes, bytes.size, NULL));
  fm_text_free(&bytes);
  assert_ok(get(made.mod, 0, &info));
  unload(&made);
}

static void a_later_gpu_takes_the_nearest_kernel_that_fits(void **state) {
  (void)state;
  const fm_prebuilt kernels[] = {
      labelled(FM_BACKEND_PORTABLE, 80, 1, 128 << 10), labelled(FM_BACKEND_PORTABLE, 80, 2, 1),
      labelled(FM_BACKEND_PORTABLE, 100, 1, 200 << 10), labelled(FM_BACKEND_HOPPER, 90, 1, 1)};
  const struct {
    int device, arch, config;
  } cases[] = {{80, 80, 1}, {86, 80, 2}, {87, 80, 1}, {90, 90, 1}, {120, 80, 2}};
  loaded made = load_kernels(kernels, COUNT_OF(kernels), FM_RUNTIME_NO_JIT);
  const fm_kernel_info *info = NULL;
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    fake_new_context(0, cases[i].device);
    assert_ok(get(made.mod, 0, &info));
    assert_int_equal(info->arch, cases[i].arch);
    assert_int_equal(info->config, cases[i].config);
  }
  unload(&made);
}

static void a_ragged_kernel_serves_a_plain_call_where_nothing_compiles(void **state) {
  (void)state;
  fake_new_context(0, 90);
  fm_prebuilt kernel = labelled(FM_BACKEND_HOPPER, 90, 1, 1);
  kernel.launch.spec.features = FM_FEATURE_RAGGED;
  loaded made = load_kernels(&kernel, 1, FM_RUNTIME_NO_JIT);
  const fm_kernel_info *info = NULL;
  assert_ok(get(made.mod, 0, &info));
  assert_string_equal(info->label, "hopper sm_90 bf16 d64 64x80 ragged");
  unload(&made);
}

static void standalone_c_takes_a_ragged_kernel_and_keeps_to_a_winner(void **state) {
  (void)state;
  fake_new_context(0, 90);
  fm_prebuilt kernels[] = {labelled(FM_BACKEND_HOPPER, 90, 1, 1),
                           labelled(FM_BACKEND_HOPPER, 90, 2, 2)};
  kernels[0].launch.spec.features = kernels[1].launch.spec.features = FM_FEATURE_RAGGED;
  fm_modules modules[2] = {0};
  fm_kernel_table table = {.kernels = kernels, .modules = modules, .kernel_count = 2};
  fm_call call = api_call((api_shape){1, 1, 1, 16, 16, DIM}, FM_BF16, fake_memory);
  assert_ok(fm_kernel_table_launch(&table, &call, NULL));
  assert_int_equal(fake.shared_limit, 1);
  /* Bundles store keys, so this one must not change. */
  kernels[1].wins = &(uint64_t){0xa030766489696a9a};
  kernels[1].win_count = 1;
  assert_ok(fm_kernel_table_launch(&table, &call, NULL));
  assert_int_equal(fake.shared_limit, 2);
  fm_modules_free(&modules[0]);
  fm_modules_free(&modules[1]);
}

static fm_status merge_on(fm_runtime *runtime, int arch, fm_dtype dtype) {
  fm_call call = api_call((api_shape){1, 1, 1, 16, 16, DIM}, dtype, fake_memory);
  fake_new_context(0, arch);
  return fm_merge(&(fm_merge_desc){sizeof(fm_merge_desc), &call.out, &call.lse, 1, call.out,
                                   .runtime = runtime});
}

static void a_merge_is_taken_from_any_bundle(void **state) {
  (void)state;
  const fm_prebuilt merges[] = {{.launch.spec = {FM_PREBUILT_UTILITY, 90, FM_F16},
                                 .cubin = {"cubin 90", 8},
                                 .ptx = {"ptx 90", 6}},
                                {.launch.spec = {FM_PREBUILT_UTILITY, 80, FM_F16},
                                 .cubin = {"cubin 80", 8},
                                 .ptx = {"ptx 80", 6}}};
  const struct {
    const char *image;
    int device;
  } cases[] = {
      {"cubin 80", 80}, {"cubin 80", 89}, {"ptx 80", 87}, {"cubin 90", 90}, {"ptx 90", 120}};
  loaded made = load_kernels(merges, 1, FM_RUNTIME_NO_JIT);
  fm_text later = encoded(&merges[1], 1);
  assert_ok(fm_bundle_load(made.runtime, later.bytes, later.size, NULL));
  fm_text_free(&later);
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    assert_ok(merge_on(made.runtime, cases[i].device, FM_F16));
    assert_string_equal(fake.image, cases[i].image);
  }
  assert_refused(merge_on(made.runtime, 75, FM_F16), FM_ERROR_NO_COMPILER, "merge sm_75 f16");
  assert_refused(merge_on(made.runtime, 90, FM_F32), FM_ERROR_NO_COMPILER, "merge sm_90 f32");
  unload(&made);

  made = load_kernels(&merges[1], 1, FM_RUNTIME_NO_JIT);
  assert_ok(merge_on(made.runtime, 90, FM_F16));
  assert_false(fake.overlaps); /* which takes a wait that code for sm_80 lacks */
  unload(&made);
  made = load_kernels(&merges[1], 1, 0);
  assert_ok(merge_on(made.runtime, 80, FM_F16));
  assert_int_equal(api_stats(made.runtime).compiles, 0);
  assert_ok(merge_on(made.runtime, 90, FM_F16));
  assert_int_equal(api_stats(made.runtime).compiles, 1);
  unload(&made);
}

/* Format 1 as the manual gives it, with a kernel ABI version that no release has. Never change
 * it. */
static const char first_format[] =
    "\211fmb\15\12\32\12\1\0\0\0\0\0\0\0"
    "\5\0\0\0000.1.0\6\0\0\0lagged"
    "8\0\0\0LAG = 0\12def mask_mod(b, h, q, kv): return q >= kv + LAG\12"
    "\1\0\0\0\5\0\0\0LAG=3"
    "\1\0\0\0\1\0\0\0Z\0\0\0\1\0\0\0@\0\0\0@\0\0\0\0\0\0\0\0\0\0\0\1\0\0\0\3102\0\0"
    "\0\0\0\0\2\0\0\0\7\0\0\0\7\0\0\0\5\0\0\0cubin\0\0\0\0"
    "!\273\314\375\271\26\36\15\315\364\331\323\207\320\0165";

static void an_unknown_kernel_is_compiled_again_or_explained(void **state) {
  (void)state;
  fake_new_context(0, 90);
  loaded made;
  const fm_kernel_info *info = NULL;
  assert_ok(load(first_format, sizeof first_format - 1, FM_RUNTIME_NO_JIT, &made));
  assert_refused(get(made.mod, 0, &info), FM_ERROR_NO_COMPILER,
                 "that flashmod 0.1.0 put in the bundle of lagged; build it again");
  unload(&made);
  assert_ok(load(first_format, sizeof first_format - 1, 0, &made));
  assert_ok(get(made.mod, 0, &info));
  assert_int_equal(info->origin, FM_ORIGIN_COMPILED);
  unload(&made);
}

static void damage_is_refused(void **state) {
  (void)state;
  fm_prebuilt kernel = labelled(FM_BACKEND_PORTABLE, 80, 1, 1);
  fm_text bytes = encoded(&kernel, 1);
  fm_runtime *runtime = api_runtime(NULL);
  for (size_t i = 0; i < bytes.size; i++) {
    assert_refused(fm_bundle_load(runtime, bytes.bytes, i, NULL), FM_ERROR_ARGUMENT, "bundle");
    bytes.bytes[i] ^= 1;
    assert_refused(fm_bundle_load(runtime, bytes.bytes, bytes.size, NULL), FM_ERROR_ARGUMENT,
                   "bundle");
    bytes.bytes[i] ^= 1;
  }
  bytes.bytes[FORMAT_AT] = 3;
  reseal(bytes.bytes, bytes.size);
  assert_refused(fm_bundle_load(runtime, bytes.bytes, bytes.size, NULL), FM_ERROR_UNSUPPORTED,
                 "format 3, which takes a later flashmod");
  assert_refused(fm_bundle_load(runtime, NULL, 0, NULL), FM_ERROR_ARGUMENT, "bytes is NULL");
  fm_runtime_free(runtime);
  fm_text_free(&bytes);
}

/* A checksum does not vouch for the writer: no field may lead a read or a launch astray. */
static void sealed_nonsense_is_contained(void **state) {
  (void)state;
  fake_new_context(0, 80);
  fm_prebuilt kernel = labelled(FM_BACKEND_PORTABLE, 80, 1, 1);
  fm_text bytes = encoded(&kernel, 1);
  fm_call call = api_call((api_shape){1, 1, 1, 16, 16, DIM}, FM_BF16, fake_memory);
  const unsigned char values[] = {0, 0x7f, 0xff};
  int launched = 0;
  for (size_t i = ABI_VERSION_AT * COUNT_OF(values); i / COUNT_OF(values) < bytes.size; i++) {
    size_t at = i / COUNT_OF(values);
    char *copy = malloc(bytes.size);
    assert_non_null(copy);
    memcpy(copy, bytes.bytes, bytes.size);
    copy[at] = (char)values[i % COUNT_OF(values)];
    reseal(copy, bytes.size);
    loaded made;
    if (load(copy, bytes.size, FM_RUNTIME_NO_JIT, &made) == FM_OK) {
      launched += fm_attention(made.mod, NULL, &call) == FM_OK;
    }
    unload(&made);
    if (at >= ABI_VERSION_AT + SUM_BYTES && at < bytes.size - 1) {
      memcpy(copy, bytes.bytes, at);
      reseal(copy, at);
      assert_refused(load(copy, at, 0, &made), FM_ERROR_ARGUMENT, "not well formed");
      unload(&made);
    }
    free(copy);
  }
  assert_true(launched > 0);
  fm_text_free(&bytes);
}

static void a_bad_build_descriptor_is_refused(void **state) {
  (void)state;
  fm_mod_desc mod = {.struct_size = sizeof mod, .source = SOURCE};
  fm_kernel_desc kernels[] = {{.struct_size = sizeof *kernels, .dtype = FM_F16, .head_dim = DIM},
                              {0}};
  fm_build_desc desc = {.struct_size = sizeof desc, .mod = &mod, .kernels = kernels};
  fm_build *build = NULL;
  assert_refused(fm_build_create(NULL, &build), FM_ERROR_ARGUMENT, "mod is NULL");
  assert_refused(fm_build_create(&desc, NULL), FM_ERROR_ARGUMENT, "build is NULL");
  assert_refused(fm_build_create(&desc, &build), FM_ERROR_ARGUMENT, "kernel_count is 0");
  desc.kernel_count = 2;
  assert_refused(fm_build_create(&desc, &build), FM_ERROR_ARGUMENT, "must name a GPU architecture");
  kernels[0].arch = 80;
  kernels[1] = kernels[0];
  kernels[1].math = FM_MATH_PRECISE;
  assert_refused(fm_build_create(&desc, &build), FM_ERROR_ARGUMENT, "the same math mode");
  assert_null(build);
}

int main(void) {
  fake_driver_install(99000);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_kernel_is_found_by_meaning_and_keeps_its_launch_config),
      cmocka_unit_test(a_later_bundle_serves_an_earlier_mod),
      cmocka_unit_test(a_later_gpu_takes_the_nearest_kernel_that_fits),
      cmocka_unit_test(a_ragged_kernel_serves_a_plain_call_where_nothing_compiles),
      cmocka_unit_test(standalone_c_takes_a_ragged_kernel_and_keeps_to_a_winner),
      cmocka_unit_test(a_merge_is_taken_from_any_bundle),
      cmocka_unit_test(an_unknown_kernel_is_compiled_again_or_explained),
      cmocka_unit_test(damage_is_refused),
      cmocka_unit_test(sealed_nonsense_is_contained),
      cmocka_unit_test(a_bad_build_descriptor_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
