/* Fails the Nth allocation, file operation, NVRTC call and driver call of some stories, for every
 * N. A step that fails must say why and succeed when repeated. The story must give the results that
 * it gives without a fault, and leave nothing behind. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/hash.h"
#include "tests/support/failing_files.h"
#include "tests/support/failing_heap.h"
#include "tests/support/fake_driver.h"
#include "tests/support/fake_nvrtc.h"
#include "tests/support/full_call.h"

typedef enum fault_kind { ALLOCATION, FILE_OPERATION, NVRTC_CALL, DRIVER_CALL } fault_kind;

static const api_shape small = {2, 2, 1, 5, 7, 16};
static fake_nvrtc *nvrtc;
static const char *cache_folder;

static fault_kind kind;
static _Atomic int calls_left = -1; /* of NVRTC or the driver */
static int refusals;
static fm_hash results;

static bool call_fails(void) { return calls_left >= 0 && calls_left-- == 0; }

static void arm(int passing) {
  nvrtc->fails = kind == NVRTC_CALL ? call_fails : NULL;
  fake.fails = kind == DRIVER_CALL ? call_fails : NULL;
  calls_left = passing;
  allocations_left = kind == ALLOCATION ? passing : -1;
  files_spoil(kind == FILE_OPERATION ? passing : -1, FILES_FAIL_ONCE);
}

static bool has_struck(void) {
  if (kind == FILE_OPERATION) return files_were_spoilt();
  return (kind == ALLOCATION ? allocations_left : calls_left) < 0;
}

/* A fault in the disk cache fails only the calls that are about it. */
static bool suits_kind(fm_status status, const char *step) {
  switch (kind) {
    case ALLOCATION:
      return status == FM_ERROR_MEMORY;
    case FILE_OPERATION:
      return status == (strstr(step, "fm_cache_") ? FM_ERROR_IO : FM_ERROR_NO_COMPILER);
    case NVRTC_CALL:
      return status == FM_ERROR_COMPILE || status == FM_ERROR_NO_COMPILER ||
             status == FM_ERROR_MEMORY;
    default:
      return status == FM_ERROR_DRIVER;
  }
}

static bool is_refused(fm_status status, const char *step) {
  if (status == FM_OK) return false;
  const char *message = fm_last_error()->message;
  if (!has_struck() || !suits_kind(status, step) || !*message) {
    fail_msg("%s gave status %d: %s", step, status, message);
  }
  refusals++;
  return true;
}

#define STEP(call)                                \
  do {                                            \
    if (is_refused(call, #call)) assert_ok(call); \
  } while (0)

static void note(const void *bytes, size_t size) { fm_hash_add(&results, bytes, size); }

typedef struct handles {
  fm_runtime *runtime;
  fm_mod *mod;
} handles;

static handles begin(const char *source, fm_runtime_desc settings) {
  handles made = {0};
  settings.struct_size = sizeof settings;
  if (!settings.cache_dir) settings.flags |= FM_RUNTIME_NO_DISK_CACHE;
  STEP(fm_runtime_create(&settings, &made.runtime));
  fm_mod_desc desc = {sizeof desc, source, .runtime = made.runtime};
  STEP(fm_mod_parse(&desc, &made.mod));
  return made;
}

/* Freeing has no way to report the driver's failure, and would leave the module to its context. */
static void end(handles made) {
  bool (*armed)(void) = fake.fails;
  fake.fails = NULL;
  fm_mod_free(made.mod);
  fm_runtime_free(made.runtime);
  fake.fails = armed;
}

static void attend(fm_mod *mod, const fm_call *call) {
  STEP(fm_attention(mod, NULL, call));
  note(fake.image, strlen(fake.image));
}

static void count_entry(void *count, const fm_cache_entry *entry) {
  *(int *)count += entry->bytes > 0;
}

static void story_of_the_cache(void) {
  fm_call call = api_call(small, FM_F16, fake_memory);
  for (int round = 0; round < 2; round++) {
    handles made = begin("", (fm_runtime_desc){.cache_dir = cache_folder});
    attend(made.mod, &call);
    int count = 0;
    STEP(fm_cache_list(made.runtime, count_entry, &count));
    if (round) STEP(fm_cache_clear(made.runtime));
    end(made);
  }
}

static void story_of_serving(void) {
  handles made = begin(FULL_SOURCE, (fm_runtime_desc){0});
  full_call full;
  fm_kernel *kernel = NULL;
  fm_plan *plan = NULL;
  size_t bytes = 0;
  full_call_make(&full, FULL_PAGED, small);
  STEP(fm_kernel_get(made.mod, NULL, &full.call, &kernel));
  STEP(fm_plan_size(kernel, &full.call, &bytes));
  STEP(fm_plan_create(kernel, &full.call, full_call_spare(0), bytes, &plan));
  full.call.plan = plan;
  attend(made.mod, &full.call);
  fm_plan_free(plan);
  fm_tensor parts[4];
  fm_merge_desc merge = full_call_merge(&full, parts);
  merge.runtime = made.runtime;
  STEP(fm_merge(&merge));
  end(made);
}

static void story_of_training(void) {
  handles made = begin(FULL_SOURCE, (fm_runtime_desc){0});
  full_call full;
  full_call_make(&full, FULL_BACKWARD, small);
  attend(made.mod, &full.call);
  end(made);
}

static void story_of_the_host(void) {
  handles made = begin(FULL_SOURCE, (fm_runtime_desc){0});
  full_call full;
  full_call_make(&full, FULL_BACKWARD, small);
  memset(fake_memory, 0x3c, (size_t)((char *)full_call_spare(0) - fake_memory));
  const fm_kernel_desc on_cpu = {sizeof on_cpu, .backend = FM_BACKEND_CPU};
  fm_call forward = full.call;
  forward.gradients = NULL;
  STEP(fm_attention(made.mod, &on_cpu, &forward));
  STEP(fm_attention(made.mod, &on_cpu, &full.call));
  note(fake_memory, (size_t)((char *)full_call_spare(0) - fake_memory));

  uint8_t kept[4];
  fm_sample_desc sample = {sizeof sample, .q_step = 1,   .q_count = 2,
                           .kv_step = 1,  .kv_count = 2, .kept = kept};
  STEP(fm_mod_sample(made.mod, &forward, &sample));
  note(kept, sizeof kept);
  fm_analysis analysis = {.struct_size = sizeof analysis};
  STEP(fm_mod_analyse(made.mod, &(fm_kernel_desc){sizeof(fm_kernel_desc), .arch = 80}, &forward,
                      &analysis));
  note(&analysis.kept_pairs, sizeof analysis.kept_pairs);
  note(analysis.notes, strlen(analysis.notes));
  end(made);
}

static const fm_kernel_desc small_kernel = {sizeof small_kernel, .backend = FM_BACKEND_PORTABLE,
                                            .arch = 80,          .config = 1,
                                            .dtype = FM_F16,     .head_dim = 16};

static void emit(fm_mod *mod, fm_format format) {
  void *code = NULL;
  size_t size = 0;
  STEP(fm_emit(mod, &small_kernel, format, &code, &size));
  note(code, size);
  fm_free(code);
}

static void story_of_emitting(void) {
  handles made = begin("", (fm_runtime_desc){0});
  for (fm_format format = FM_FORMAT_CUDA; format <= FM_FORMAT_CUBIN; format++)
    emit(made.mod, format);
  fm_compiler_info info = {.struct_size = sizeof info};
  STEP(fm_compiler_get_info(&info));
  end(made);
}

static void story_of_llvm(void) {
  handles made = begin("", (fm_runtime_desc){.compiler = FM_COMPILER_LLVM});
  emit(made.mod, FM_FORMAT_PTX);
  end(made);
}

static void story_of_a_bundle(void) {
  handles made = begin("", (fm_runtime_desc){.flags = FM_RUNTIME_NO_JIT});
  fm_mod_desc mod = {sizeof mod, "w: int = 3\ndef mask_mod(b, h, q, kv): return kv < w",
                     .runtime = made.runtime};
  fm_build_desc desc = {sizeof desc, &mod, .kernels = &small_kernel, .kernel_count = 1, .jobs = 1};
  fm_build *build = NULL;
  STEP(fm_build_create(&desc, &build));
  const fm_build_file *file = NULL;
  for (size_t i = 0; (file = fm_build_get_file(build, i)); i++) note(file->bytes, file->size);
  file = fm_build_get_file(build, 0);
  fm_mod *held = NULL;
  STEP(fm_bundle_load(made.runtime, file->bytes, file->size, &held));
  fm_build_free(build);
  fm_call call = api_call(small, FM_F16, fake_memory);
  attend(held, &call);
  fm_mod_free(held);
  end(made);
}

static void story_of_the_device(void) {
  fm_device_info info = {.struct_size = sizeof info};
  void *memory = NULL;
  char back[4] = "";
  STEP(fm_device_get_info(&info));
  STEP(fm_device_alloc(sizeof back, &memory));
  STEP(fm_device_write(memory, "abc", sizeof back));
  STEP(fm_device_synchronize());
  STEP(fm_device_read(back, memory, sizeof back));
  note(back, sizeof back);
  fake.fails = NULL;
  fm_device_free(memory);
}

/* Gives whether the fault struck. The library keeps one record of each context for good. */
static bool tell(void (*story)(void), int passing) {
  long allocations = allocations_live;
  int files = files_open_count();
  results = (fm_hash){0};
  fake_new_context(0, 90);
  fake.has_context = false;
  fake_forget();
  arm(passing);
  story();
  bool struck = has_struck();
  arm(-1);
  assert_int_equal(allocations_live, allocations + fake.has_context);
  assert_int_equal(files_open_count(), files);
  assert_int_equal(fake.open_count, 0);
  assert_int_equal(fake.module_count, 0);
  assert_int_equal(fake.graph_count, 0);
  assert_int_equal(nvrtc->programs, 0);
  return struck;
}

static void fail_each(fault_kind chosen, const char *name) {
  void (*const stories[])(void) = {story_of_the_cache, story_of_serving,   story_of_training,
                                   story_of_the_host,  story_of_emitting,  story_of_llvm,
                                   story_of_a_bundle,  story_of_the_device};
  kind = chosen;
  refusals = 0;
  int faults = 0;
  for (size_t i = 0; i < COUNT_OF(stories); i++) {
    (void)tell(stories[i], -1);
    fm_hash expected = results;
    for (int passing = 0; tell(stories[i], passing); passing++, faults++) {
      if (!fm_hash_equal(results, expected)) fail_msg("story %zu differs at fault %d", i, passing);
    }
  }
  print_message("%d %s were failed, and %d steps refused\n", faults, name, refusals);
  assert_true(refusals > 0);
}

static void any_allocation_may_fail(void **state) {
  (void)state;
  fail_each(ALLOCATION, "allocations");
}

static void any_file_operation_may_fail(void **state) {
  (void)state;
  fail_each(FILE_OPERATION, "file operations");
}

static void any_nvrtc_call_may_fail(void **state) {
  (void)state;
  fail_each(NVRTC_CALL, "NVRTC calls");
}

static void any_driver_call_may_fail(void **state) {
  (void)state;
  fail_each(DRIVER_CALL, "driver calls");
}

/* It goes first, since the driver starts only once. */
static void a_driver_that_fails_to_start_is_tried_again(void **state) {
  (void)state;
  fake.fail_at = 1;
  assert_refused(fm_device_synchronize(), FM_ERROR_NO_DEVICE, "cuInit");
  assert_ok(fm_device_synchronize());
}

static int set_up(void **state) {
  static const char idle_clang[] = "#!/bin/sh\necho clang version 22\n";
  static char folder[256];
  fake_driver_install(99000);
  nvrtc = fake_nvrtc_install();
  if (api_make_folder(state)) return -1;
  const char *clang = api_path(*state, "clang");
  api_write_file(clang, idle_clang, strlen(idle_clang));
  cache_folder = strncpy(folder, api_path(*state, "cache"), sizeof folder - 1);
  return chmod(clang, S_IRWXU) || setenv("FLASHMOD_CLANG", clang, 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_driver_that_fails_to_start_is_tried_again),
      cmocka_unit_test(any_allocation_may_fail),
      cmocka_unit_test(any_file_operation_may_fail),
      cmocka_unit_test(any_nvrtc_call_may_fail),
      cmocka_unit_test(any_driver_call_may_fail),
  };
  return cmocka_run_group_tests(tests, set_up, api_remove_folder);
}
