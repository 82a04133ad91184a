/* The search for NVRTC, and the code that fm_emit gives. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/jit/nvrtc.h"
#include "runtime/kernels/runtime.h"
#include "tests/support/api.h"
#include "tests/support/fake_driver.h"

/* A CUDA 11 driver can load nothing that a supported NVRTC compiles. */
enum { OLD_DRIVER = 11080 };

/* Lays out files that only have NVRTC's names. */
static void install(const char *root, const char *folder, int major, int minor) {
  char name[256];
  (void)snprintf(name, sizeof name, "%s/libnvrtc.so.%d", folder, major);
  api_write_file(api_path(root, name), "", 0);
  (void)snprintf(name, sizeof name, "%s/libnvrtc-builtins.so.%d.%d", folder, major, minor);
  api_write_file(api_path(root, name), "", 0);
}

/* The version of the best copy under `root`, or 0. */
static int best_under(const char *root, int arch, int driver) {
  fm_nvrtc_files found;
  fm_fault fault;
  int version = 0;
  if (fm_nvrtc_search(arch, driver, &found, &fault) != FM_OK) found.count = 0;
  for (int i = 0; i < found.count && !version; i++) {
    const char *path = found.files[i].path;
    if (root && strncmp(path, root, strlen(root)) == 0) version = found.files[i].version;
  }
  fm_arena_free(&found.arena);
  return version;
}

static void set_or_unset(const char *name, const char *value) {
  assert_int_equal(value ? setenv(name, value, 1) : unsetenv(name), 0);
}

/* Changes a variable, and gives what to restore. */
static char *change(const char *name, const char *value) {
  const char *before = getenv(name);
  char *copy = before ? strdup(before) : NULL;
  set_or_unset(name, value);
  return copy;
}

static void restore(const char *name, char *before) {
  set_or_unset(name, before);
  free(before);
}

static void each_kind_of_installation_is_found(void **state) {
  static const char *const places[][3] = {
      {"FLASHMOD_NVRTC", "a", "a"},
      {"FLASHMOD_NVRTC", "b/libnvrtc.so.12", "b"},
      {"CUDA_HOME", "c", "c/lib64"},
      {"CUDA_PATH", "d", "d/lib"},
      {"LD_LIBRARY_PATH", "e", "e"},
      {"CONDA_PREFIX", "f", "f/lib"},
      {"CONDA_PREFIX", "g", "g/lib/python3.9/site-packages/nvidia/cuda_nvrtc/lib"},
      {"VIRTUAL_ENV", "h", "h/lib/python3.12/site-packages/nvidia/cu13/lib"},
      {"HOME", "i", "i/.local/lib/python3.11/site-packages/nvidia/cuda_nvrtc/lib"}};
  char *named = change("FLASHMOD_NVRTC", NULL);
  for (int i = 0; i < (int)COUNT_OF(places); i++) {
    install(*state, places[i][2], 12, i);
    assert_int_equal(best_under(*state, 90, 0), 0);
    char *before = change(places[i][0], api_path(*state, places[i][1]));
    assert_int_equal(best_under(*state, 90, 0), 12000 + 10 * i);
    restore(places[i][0], before);
  }
  restore("FLASHMOD_NVRTC", named);
}

static void the_driver_and_the_target_decide_between_copies(void **state) {
  install(*state, "nvidia/cu13/lib", 13, 1);
  install(*state, "nvidia/cuda_nvrtc/lib", 12, 4);
  char *before = change("FLASHMOD_NVRTC", *state);
  assert_int_equal(best_under(*state, 90, 0), 13010);
  assert_int_equal(best_under(*state, 90, 13000), 13010);
  assert_int_equal(best_under(*state, 90, 12020), 12040);
  assert_int_equal(best_under(*state, 70, 13000), 12040);
  assert_int_equal(best_under(*state, 120, 12080), 13010);
  install(*state, "lib", 12, 8);
  assert_int_equal(best_under(*state, 121, 12080), 12080);
  assert_int_equal(best_under(*state, 121, 13000), 13010);

  fm_compiler_info info = {.struct_size = sizeof info};
  assert_refused(fm_compiler_get_info(&info), FM_ERROR_NO_COMPILER, "NVRTC cannot be loaded");
  set_or_unset("FLASHMOD_NVRTC", api_path(*state, "nothing"));
  assert_refused(fm_compiler_get_info(&info), FM_ERROR_NO_COMPILER, "FLASHMOD_NVRTC is");
  restore("FLASHMOD_NVRTC", before);
  assert_ok(fm_compiler_get_info(&info));
  assert_true(info.major >= 12);
  assert_non_null(strstr(info.path, "libnvrtc"));
}

static void includes_are_resolved_once(void **state) {
  (void)state;
  const fm_embedded_file files[] = {
      {"main.cuh", "#include \"a.h\"\n#include \"variant.cuh\"\nlast", 0},
      {"a.h", "#pragma once\nfirst\n", 0}};
  fm_jit_source source = {"main.cuh", "#include \"a.h\"\nsecond\n", files, 2, 90, true, NULL};
  fm_text text = {0};
  fm_fault fault;
  assert_int_equal(fm_source_flatten(&source, &text, &fault), FM_OK);
  assert_string_equal(strstr(text.bytes, "-arch"),
                      "-arch=sm_90a FILE.cu\n\n"
                      "#ifndef FM_FILE_1  // ==== a.h ====\n#define FM_FILE_1\n"
                      "first\n#endif  // ==== end of a.h ====\n"
                      "#ifndef FM_FILE_2  // ==== variant.cuh ====\n#define FM_FILE_2\n"
                      "second\n#endif  // ==== end of variant.cuh ====\nlast\n");
  fm_text_free(&text);
}

static void a_file_that_an_if_left_out_is_included_later(void **state) {
  (void)state;
  const fm_embedded_file files[] = {
      {"main.cuh", "#if 0\n#include \"a.h\"\n#endif\n#include \"a.h\"\n#include \"a.h\"\n", 0},
      {"a.h", "body\n", 0}};
  fm_jit_source source = {"main.cuh", "", files, 2, 90, true, NULL};
  fm_text text = {0};
  fm_fault fault;
  assert_int_equal(fm_source_flatten(&source, &text, &fault), FM_OK);
#define GUARDED                                                                               \
  "#ifndef FM_FILE_1  // ==== a.h ====\n#define FM_FILE_1\nbody\n#endif  // ==== end of a.h " \
  "====\n"
  assert_string_equal(strstr(text.bytes, "#if 0"), "#if 0\n" GUARDED "#endif\n" GUARDED);
  fm_text_free(&text);
}

static fm_status compile_alone(void *code, const fm_nvrtc_file *compiler, fm_fault *fault) {
  const fm_embedded_file file = {"whole.cu", code, strlen(code)};
  fm_jit_source source = {file.name, "", &file, 1, 90, true, NULL};
  fm_compiled compiled = {0};
  fm_status status = fm_nvrtc_run(compiler, &source, FM_FORMAT_CUBIN, &compiled, fault);
  fm_compiled_free(&compiled);
  return status;
}

static bool mentions(const fm_text *text, const char *name) {
  return memmem(text->bytes, text->size, name, strlen(name)) != NULL;
}

static fm_status compile_with_helper(const char *helper, fm_compiled *compiled, fm_fault *fault) {
  const fm_embedded_file files[] = {{"main.cuh",
                                     "#ifndef FM_HELPERS_APART\n#include \"more.cuh\"\n#endif\n"
                                     "__global__ void large_kernel() {}\n",
                                     0},
                                    {"more.cuh", helper, 0}};
  fm_jit_source source = {"main.cuh", "", files, 2, 90, false, "more.cuh"};
  fm_runtime *runtime = api_runtime(NULL);
  fm_status status = fm_runtime_compile(runtime, &source, "", FM_FORMAT_CUBIN, compiled, fault);
  fm_runtime_free(runtime);
  return status;
}

static void helpers_get_a_cubin_of_their_own(void **state) {
  (void)state;
  fm_compiled compiled = {0};
  fm_fault fault;
  assert_int_equal(compile_with_helper("__global__ void small_kernel() {}", &compiled, &fault),
                   FM_OK);
  assert_true(mentions(&compiled.code, "large_kernel") &&
              !mentions(&compiled.code, "small_kernel"));
  assert_true(mentions(&compiled.helpers, "small_kernel"));
  assert_true(mentions(&compiled.log, "large_kernel") && mentions(&compiled.log, "small_kernel"));
  fm_compiled_free(&compiled);

  assert_int_equal(compile_with_helper("int x = misspelt;", &compiled, &fault), FM_ERROR_COMPILE);
  assert_non_null(strstr(fault.message, "misspelt"));
  assert_null(compiled.code.bytes);
}

static const fm_kernel_desc small = {sizeof small, .arch = 90, .dtype = FM_F16, .head_dim = 16};

static void emitted_code_stands_alone_and_needs_no_gpu(void **state) {
  (void)state;
  fm_runtime *runtime = api_runtime(NULL);
  fm_mod *mod = api_parse(runtime, "");
  void *code = NULL;
  size_t size = 0;
  fm_fault fault;
  fake_forget();
  assert_ok(fm_emit(mod, &small, FM_FORMAT_CUDA, &code, &size));
  assert_int_equal(strlen(code), size);
  if (fm_compiler_try_each(90, compile_alone, code, &fault)) fail_msg("%s", fault.message);
  fm_free(code);
  assert_ok(fm_emit(mod, &small, FM_FORMAT_PTX, &code, &size));
  assert_int_equal(strlen(code), size);
  assert_non_null(strstr(code, ".target sm_90a"));
  fm_free(code);
  assert_ok(fm_emit(mod, &small, FM_FORMAT_CUBIN, &code, &size));
  assert_memory_equal(code, "\177ELF", 4);
  fm_free(code);
  assert_int_equal(fake.call_count, 0);

  /* The binary is at hand now, so the call that fails can be found by a first run. */
  fm_kernel *kernel = NULL;
  assert_ok(fm_kernel_get(mod, &small, NULL, &kernel));
  fake_new_context(0, 90);
  fake_forget();
  assert_ok(fm_kernel_get(mod, &small, NULL, &kernel));
  *strstr(fake.calls, "cuModuleLoadData") = '\0';
  int load = 1;
  for (const char *at = fake.calls; *at; at++) load += *at == ' ';
  fake_new_context(0, 90);
  fake_forget();
  fake.fail_at = load;
  assert_refused(fm_kernel_get(mod, &small, NULL, &kernel), FM_ERROR_NO_COMPILER,
                 "the driver supports CUDA 11.8, and cannot load what NVRTC 1");
  fm_mod_free(mod);
  fm_runtime_free(runtime);
}

int main(void) {
  fake_driver_install(OLD_DRIVER);
  const struct CMUnitTest tests[] = {
      IN_FOLDER(each_kind_of_installation_is_found),
      IN_FOLDER(the_driver_and_the_target_decide_between_copies),
      cmocka_unit_test(includes_are_resolved_once),
      cmocka_unit_test(a_file_that_an_if_left_out_is_included_later),
      cmocka_unit_test(helpers_get_a_cubin_of_their_own),
      cmocka_unit_test(emitted_code_stands_alone_and_needs_no_gpu),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
