/* The disk cache under a writer that dies, a full disk, and a folder that it may not write. */
#include <linux/capability.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/api.h"
#include "tests/support/failing_files.h"
#include "tests/support/fake_nvrtc.h"

enum { HEAD_DIM = 16, OTHER_HEAD_DIM = 32, SOME_OTHER_USER = 12345 };

/* Where a new runtime gets a kernel. It asserts nothing, since child processes call it. */
static fm_origin origin_of(const char *folder, int head_dim) {
  fm_runtime *runtime = NULL;
  fm_mod *mod = NULL;
  fm_kernel_desc desc = {sizeof desc, .arch = 80, .dtype = FM_F16, .head_dim = head_dim};
  void *code = NULL;
  fm_runtime_stats stats = {.struct_size = sizeof stats};
  bool failed = fm_runtime_create(&(fm_runtime_desc){sizeof(fm_runtime_desc), .cache_dir = folder},
                                  &runtime) ||
                fm_mod_parse(&(fm_mod_desc){sizeof(fm_mod_desc), "", .runtime = runtime}, &mod) ||
                fm_emit(mod, &desc, FM_FORMAT_CUBIN, &code, NULL) ||
                fm_runtime_get_stats(runtime, &stats);
  fm_free(code);
  fm_mod_free(mod);
  fm_runtime_free(runtime);
  if (failed) return FM_ORIGIN_NONE;
  return stats.disk_hits ? FM_ORIGIN_DISK : FM_ORIGIN_COMPILED;
}

static int status_of(pid_t child) {
  int status = -1;
  assert_int_equal(waitpid(child, &status, 0), child);
  return status;
}

static void expect_whole(void *user, const fm_cache_entry *entry) {
  (void)user;
  assert_non_null(entry->label);
}

/* The folder holds no damaged entry, works as ever, and can be emptied. */
static void expect_recovery(const char *folder) {
  fm_runtime *runtime = api_runtime(folder);
  assert_ok(fm_cache_list(runtime, expect_whole, NULL));
  assert_int_not_equal(origin_of(folder, HEAD_DIM), FM_ORIGIN_NONE);
  assert_int_equal(origin_of(folder, HEAD_DIM), FM_ORIGIN_DISK);
  assert_ok(fm_cache_clear(runtime));
  assert_int_equal(rmdir(folder), 0);
  fm_runtime_free(runtime);
}

static void a_writer_may_die_at_any_point(void **state) {
  const char *folder = api_path(*state, "cache");
  int deaths = 0;
  for (;; deaths++) {
    pid_t child = fork();
    if (child == 0) {
      files_spoil(deaths, FILES_KILL);
      _exit(origin_of(folder, HEAD_DIM) != FM_ORIGIN_COMPILED);
    }
    int status = status_of(child);
    expect_recovery(folder);
    if (status == 0) break;
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
  }
  print_message("the writer died at %d points\n", deaths);
  assert_true(deaths > 10);
}

static void the_disk_may_fill_at_any_point(void **state) {
  const char *folder = api_path(*state, "cache");
  int passing = 0;
  for (bool struck = true; struck; passing++) {
    files_spoil(passing, FILES_FILL_DISK);
    fm_origin origin = origin_of(folder, HEAD_DIM);
    struck = files_were_spoilt();
    files_mend();
    assert_int_equal(origin, FM_ORIGIN_COMPILED);
    /* Either no file is left, not even part of one, or the entry is whole. */
    if (access(folder, F_OK) == 0 && rmdir(folder) != 0) {
      assert_int_equal(origin_of(folder, HEAD_DIM), FM_ORIGIN_DISK);
    }
    expect_recovery(folder);
  }
  assert_true(passing > 10);
}

/* Stops root from writing just anywhere. It may still read, as the build may be another's. */
static bool obey_permissions(void) {
  struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
  if (syscall(SYS_capget, &header, sets)) return false;
  sets[0].effective &= ~CAP_TO_MASK(CAP_DAC_OVERRIDE);
  return syscall(SYS_capset, &header, sets) == 0;
}

static void a_read_only_folder_still_gives_hits(void **state) {
  assert_int_equal(origin_of(*state, HEAD_DIM), FM_ORIGIN_COMPILED);
  assert_int_equal(chmod(*state, S_IRUSR | S_IXUSR), 0);
  pid_t child = fork();
  if (child == 0) {
    _exit(!(obey_permissions() && origin_of(*state, HEAD_DIM) == FM_ORIGIN_DISK &&
            origin_of(*state, OTHER_HEAD_DIM) == FM_ORIGIN_COMPILED &&
            origin_of(*state, OTHER_HEAD_DIM) == FM_ORIGIN_COMPILED));
  }
  int status = status_of(child);
  assert_int_equal(chmod(*state, S_IRWXU), 0);
  assert_int_equal(status, 0);
}

static void expect_refusal(const char *folder) {
  assert_int_equal(origin_of(folder, HEAD_DIM), FM_ORIGIN_COMPILED);
  assert_int_equal(origin_of(folder, OTHER_HEAD_DIM), FM_ORIGIN_COMPILED);
  fm_runtime *runtime = api_runtime(folder);
  assert_null(api_stats(runtime).cache_dir);
  assert_non_null(strstr(api_stats(runtime).cache_problem, "other users can write"));
  assert_refused(fm_cache_clear(runtime), FM_ERROR_IO, "other users can write");
  fm_runtime_free(runtime);
}

static void a_folder_that_others_can_write_is_neither_read_nor_written(void **state) {
  assert_int_equal(origin_of(*state, HEAD_DIM), FM_ORIGIN_COMPILED);
  const mode_t modes[] = {0720, 0702, 01777};
  for (size_t i = 0; i < COUNT_OF(modes); i++) {
    assert_int_equal(chmod(*state, modes[i]), 0);
    expect_refusal(*state);
  }
  assert_int_equal(chmod(*state, 0755), 0);
  if (chown(*state, SOME_OTHER_USER, (gid_t)-1) == 0) { /* only root can */
    expect_refusal(*state);
    assert_int_equal(chown(*state, geteuid(), (gid_t)-1), 0);
  }
  assert_int_equal(origin_of(*state, HEAD_DIM), FM_ORIGIN_DISK);
  assert_int_equal(origin_of(*state, OTHER_HEAD_DIM), FM_ORIGIN_COMPILED);
}

int main(void) {
  (void)fake_nvrtc_install();
  const struct CMUnitTest tests[] = {
      IN_FOLDER(a_writer_may_die_at_any_point),
      IN_FOLDER(the_disk_may_fill_at_any_point),
      IN_FOLDER(a_read_only_folder_still_gives_hits),
      IN_FOLDER(a_folder_that_others_can_write_is_neither_read_nor_written),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
