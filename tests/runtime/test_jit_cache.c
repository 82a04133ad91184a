/* The memory and disk caches, with kernels small enough to compile in a moment. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/kernels/runtime.h"
#include "tests/support/api.h"

static const char tiny_text[] =
    "#include \"variant.cuh\"\nextern \"C\" __global__ void store(int *out) { *out = kValue; }\n";
static const fm_embedded_file tiny_file = {"tiny.cuh", tiny_text, sizeof tiny_text - 1};
static const char *const variants[] = {"const int kValue = 1;", "const int kValue = 2;"};

static fm_jit_source tiny_source(const char *variant) {
  return (fm_jit_source){"tiny.cuh", variant, &tiny_file, 1, 90, false, NULL};
}

/* NULL on failure. It asserts nothing, since threads and child processes call it. */
static fm_binary *get(fm_runtime *runtime, const char *variant) {
  fm_fault fault;
  fm_binary *binary = NULL;
  fm_jit_source source = tiny_source(variant);
  return fm_runtime_binary(runtime, &source, "tiny", &binary, &fault) == FM_OK ? binary : NULL;
}

static fm_origin origin_in_new_runtime(const char *folder) {
  fm_runtime *runtime = NULL;
  if (fm_runtime_create(&(fm_runtime_desc){sizeof(fm_runtime_desc), .cache_dir = folder},
                        &runtime)) {
    return FM_ORIGIN_NONE;
  }
  const fm_binary *binary = get(runtime, variants[0]);
  bool is_cubin = binary && memcmp(binary->compiled.code.bytes, "\177ELF", 4) == 0 &&
                  strstr(binary->compiled.log.bytes, "registers");
  fm_origin origin = is_cubin ? binary->origin : FM_ORIGIN_NONE;
  fm_runtime_free(runtime);
  return origin;
}

typedef struct contents {
  int count, damaged;
  char newest[PATH_MAX];
} contents;

static void note_entry(void *user, const fm_cache_entry *entry) {
  contents *seen = user;
  if (!seen->count++) (void)snprintf(seen->newest, sizeof seen->newest, "%s", entry->path);
  seen->damaged += !entry->label;
}

static contents list(const char *folder) {
  contents seen = {0};
  fm_runtime *runtime = api_runtime(folder);
  assert_ok(fm_cache_list(runtime, note_entry, &seen));
  fm_runtime_free(runtime);
  return seen;
}

typedef struct getter {
  pthread_t thread;
  fm_runtime *runtime;
  const char *variant;
  fm_binary *binary;
} getter;

static void *get_in_thread(void *user) {
  getter *own = user;
  own->binary = get(own->runtime, own->variant);
  return NULL;
}

static void threads_share_one_compile_for_each_kernel(void **state) {
  (void)state;
  fm_runtime *runtime = api_runtime(NULL);
  getter getters[8];
  for (size_t i = 0; i < COUNT_OF(getters); i++) {
    getters[i] = (getter){.runtime = runtime, .variant = variants[i % 2]};
    assert_int_equal(pthread_create(&getters[i].thread, NULL, get_in_thread, &getters[i]), 0);
  }
  for (size_t i = 0; i < COUNT_OF(getters); i++) pthread_join(getters[i].thread, NULL);
  for (size_t i = 0; i < COUNT_OF(getters); i++) {
    assert_non_null(getters[i].binary);
    assert_ptr_equal(getters[i].binary, getters[i % 2].binary);
  }
  assert_int_equal(api_stats(runtime).compiles, 2);
  assert_null(api_stats(runtime).cache_dir);
  assert_non_null(strstr(api_stats(runtime).cache_problem, "FM_RUNTIME_NO_DISK_CACHE"));
  fm_runtime_free(runtime);
}

static void a_failed_compile_gives_its_log_and_is_not_kept(void **state) {
  fm_runtime *runtime = api_runtime(*state);
  fm_jit_source source = tiny_source("const int kOther = 1;");
  for (int i = 0; i < 2; i++) {
    fm_fault fault;
    fm_binary *binary = NULL;
    assert_int_equal(fm_runtime_binary(runtime, &source, "", &binary, &fault), FM_ERROR_COMPILE);
    assert_non_null(strstr(fault.message, "kValue"));
  }
  assert_int_equal(list(*state).count, 0);
  fm_runtime_free(runtime);
}

static void processes_may_race_from_cold(void **state) {
  const char *folder = api_path(*state, "not/yet/made");
  pid_t children[16];
  for (size_t i = 0; i < COUNT_OF(children); i++) {
    children[i] = fork();
    if (children[i] == 0) _exit(origin_in_new_runtime(folder) == FM_ORIGIN_NONE);
  }
  for (size_t i = 0; i < COUNT_OF(children); i++) {
    int status = -1;
    assert_int_equal(waitpid(children[i], &status, 0), children[i]);
    assert_int_equal(status, 0);
  }
  assert_int_equal(list(folder).count, 1);
  assert_int_equal(origin_in_new_runtime(folder), FM_ORIGIN_DISK);
  struct stat status;
  assert_int_equal(stat(folder, &status), 0);
  assert_int_equal(status.st_mode & 0777, 0700);
}

static void a_damaged_entry_is_replaced(void **state) {
  assert_int_equal(origin_in_new_runtime(*state), FM_ORIGIN_COMPILED);
  assert_int_equal(truncate(list(*state).newest, 1000), 0);
  assert_int_equal(list(*state).damaged, 1);
  assert_int_equal(origin_in_new_runtime(*state), FM_ORIGIN_COMPILED);
  assert_int_equal(origin_in_new_runtime(*state), FM_ORIGIN_DISK);
}

static const fm_compiled sample = {.code = {"code", 4, 5, false},
                                   .helpers = {"helpers", 7, 8, false},
                                   .log = {"log", 3, 4, false},
                                   .compiler_version = 12040};

static bool decodes(const fm_text *bytes, size_t size, fm_hash key) {
  char label[FM_LABEL_SIZE];
  fm_compiled compiled = {0};
  bool whole = fm_cache_entry_decode(bytes->bytes, size, key, label, &compiled);
  if (whole) {
    assert_string_equal(compiled.code.bytes, "code");
    assert_string_equal(compiled.helpers.bytes, "helpers");
  }
  fm_compiled_free(&compiled);
  return whole;
}

static void every_flip_and_truncation_is_noticed(void **state) {
  (void)state;
  const fm_hash key = {1, 2};
  fm_text bytes = {0};
  fm_cache_entry_encode(key, "label", &sample, &bytes);
  assert_true(decodes(&bytes, bytes.size, key));
  assert_false(decodes(&bytes, bytes.size, (fm_hash){1, 3}));
  for (size_t size = 0; size < bytes.size; size++) assert_false(decodes(&bytes, size, key));
  for (size_t bit = 0; bit < 8 * bytes.size; bit++) {
    unsigned char *byte = (unsigned char *)&bytes.bytes[bit / 8];
    *byte ^= 1U << bit % 8;
    assert_false(decodes(&bytes, bytes.size, key));
    *byte ^= 1U << bit % 8;
  }
  fm_text_free(&bytes);
}

static void a_cache_that_cannot_be_written_fails_no_call(void **state) {
  api_write_file(api_path(*state, "file"), "", 0);
  assert_int_equal(origin_in_new_runtime(api_path(*state, "file/below")), FM_ORIGIN_COMPILED);
  struct rlimit before;
  assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
  assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, before.rlim_max}), 0);
  fm_origin origin = origin_in_new_runtime(*state);
  assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
  assert_int_equal(origin, FM_ORIGIN_COMPILED);
  assert_int_equal(list(*state).count, 0);
}

static bool holds(const fm_disk_cache *cache, uint64_t key) {
  fm_compiled compiled = {0};
  bool hit = fm_disk_cache_read(cache, (fm_hash){key, 0}, &compiled);
  fm_compiled_free(&compiled);
  return hit;
}

static void the_cap_drops_what_was_used_longest_ago_and_no_other_file(void **state) {
  fm_disk_cache cache = {*state, .limit = 400}; /* two entries, but not three */
  const char *mine = api_path(*state, "notes.kernel");
  const char *abandoned = api_path(*state, "00000000000000000000000000000001.partial-0");
  api_write_file(mine, "", 0);
  api_write_file(abandoned, "half", 4);
  api_set_time(abandoned, 1);
  for (uint64_t key = 1; key <= 2; key++) {
    fm_disk_cache_write(&cache, (fm_hash){key, 0}, "", &sample);
    api_set_time(list(*state).newest, (time_t)key);
  }
  assert_true(holds(&cache, 1));
  fm_disk_cache_write(&cache, (fm_hash){3, 0}, "", &sample);
  assert_true(holds(&cache, 1) && !holds(&cache, 2) && holds(&cache, 3));
  assert_int_not_equal(access(abandoned, F_OK), 0);

  fm_runtime *runtime = api_runtime(*state);
  assert_ok(fm_cache_clear(runtime));
  fm_runtime_free(runtime);
  assert_int_equal(list(*state).count, 0);
  assert_int_equal(access(mine, F_OK), 0);
}

static void the_folder_follows_the_environment(void **state) {
  (void)state;
  static const char *const rows[][3] = {{"HOME", "", NULL},
                                        {"HOME", "/h", "/h/.cache/flashmod"},
                                        {"XDG_CACHE_HOME", "relative", "/h/.cache/flashmod"},
                                        {"XDG_CACHE_HOME", "/x", "/x/flashmod"},
                                        {"FLASHMOD_CACHE_DIR", "/f", "/f"}};
  for (size_t i = 0; i < COUNT_OF(rows); i++) unsetenv(rows[i][0]);
  assert_int_equal(origin_in_new_runtime(NULL), FM_ORIGIN_COMPILED);
  for (size_t i = 0; i < COUNT_OF(rows); i++) {
    fm_fault fault;
    fm_disk_cache cache = {0};
    setenv(rows[i][0], rows[i][1], 1);
    assert_int_equal(fm_disk_cache_locate(&cache, NULL, &fault), FM_OK);
    assert_string_equal(cache.folder ? cache.folder : "none", rows[i][2] ? rows[i][2] : "none");
    free(cache.folder);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(threads_share_one_compile_for_each_kernel),
      IN_FOLDER(a_failed_compile_gives_its_log_and_is_not_kept),
      IN_FOLDER(processes_may_race_from_cold),
      IN_FOLDER(a_damaged_entry_is_replaced),
      cmocka_unit_test(every_flip_and_truncation_is_noticed),
      IN_FOLDER(a_cache_that_cannot_be_written_fails_no_call),
      IN_FOLDER(the_cap_drops_what_was_used_longest_ago_and_no_other_file),
      cmocka_unit_test(the_folder_follows_the_environment),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
