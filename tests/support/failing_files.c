#include "tests/support/failing_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_FILES = 128 };

static _Atomic int passing_left = -1;
static _Atomic bool has_struck;
static files_fault chosen;

void files_spoil(int passing, files_fault fault) {
  has_struck = false;
  chosen = fault;
  passing_left = passing;
}

bool files_were_spoilt(void) { return has_struck; }
void files_mend(void) { files_spoil(-1, FILES_FAIL_ONCE); }

int files_open_count(void) {
  int count = 0;
  for (int file = 0; file < MOST_FILES; file++) count += fcntl(file, F_GETFD) >= 0;
  return count;
}

static bool is_spoilt(bool needs_room) {
  bool strikes = passing_left >= 0 && passing_left-- == 0;
  if (strikes) has_struck = true;
  return chosen == FILES_FILL_DISK ? has_struck && needs_room : strikes;
}

static int spoil(void) {
  if (chosen == FILES_KILL) (void)raise(SIGKILL);
  errno = chosen == FILES_FILL_DISK ? ENOSPC : EIO;
  return -1;
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define WRAPPER(type, name, parameters) \
  type __real_##name parameters;        \
  type __wrap_##name parameters;        \
  type __wrap_##name parameters

#define WRAP(type, name, needs_room, failure, parameters, arguments) \
  WRAPPER(type, name, parameters) {                                  \
    if (!is_spoilt(needs_room)) return __real_##name arguments;      \
    (void)spoil();                                                   \
    return failure;                                                  \
  }
/* NOLINTEND(bugprone-macro-parentheses) */

/* tests/runtime/runtime.mk reads the names from these lines. */
/* clang-format off */
WRAP(int, stat, false, -1, (const char *path, struct stat *status), (path, status))
WRAP(int, fstat, false, -1, (int file, struct stat *status), (file, status))
WRAP(int, fstatat, false, -1, (int folder, const char *name, struct stat *status, int flags),
     (folder, name, status, flags))
WRAP(int, access, false, -1, (const char *path, int mode), (path, mode))
WRAP(char *, realpath, false, NULL, (const char *path, char *resolved), (path, resolved))
WRAP(void *, dlopen, false, __real_dlopen("/nonexistent", flags), (const char *path, int flags),
     (path, flags))
WRAP(int, mkdir, true, -1, (const char *path, mode_t mode), (path, mode))
WRAP(ssize_t, read, false, -1, (int file, void *bytes, size_t size), (file, bytes, size))
WRAP(ssize_t, pread, false, -1, (int file, void *bytes, size_t size, off_t at),
     (file, bytes, size, at))
WRAP(ssize_t, pwrite, true, -1, (int file, const void *bytes, size_t size, off_t at),
     (file, bytes, size, at))
WRAP(int, renameat, true, -1, (int from, const char *old, int to, const char *name),
     (from, old, to, name))
WRAP(int, unlinkat, false, -1, (int folder, const char *name, int flags), (folder, name, flags))
WRAP(int, utimensat, false, -1,
     (int folder, const char *name, const struct timespec *times, int flags),
     (folder, name, times, flags))
WRAP(DIR *, fdopendir, false, NULL, (int folder), (folder))
WRAP(struct dirent *, readdir, false, NULL, (DIR *stream), (stream))
WRAP(int, memfd_create, false, -1, (const char *name, unsigned flags), (name, flags))
WRAP(int, pthread_create, false, EAGAIN,
     (pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *user),
     (thread, attributes, run, user))
WRAP(int, posix_spawn, false, EAGAIN,
     (pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
      const posix_spawnattr_t *attributes, char *const *arguments, char *const *variables),
     (child, path, actions, attributes, arguments, variables))
/* clang-format on */

/* The library creates files only with openat. */
WRAPPER(int, open, (const char *path, int flags, ...)) {
  return is_spoilt(false) ? spoil() : __real_open(path, flags);
}

WRAPPER(int, openat, (int folder, const char *name, int flags, ...)) {
  va_list rest;
  va_start(rest, flags);
  mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return is_spoilt(flags & O_CREAT) ? spoil() : __real_openat(folder, name, flags, mode);
}

WRAPPER(ssize_t, write, (int file, const void *bytes, size_t size)) {
  if (!is_spoilt(true)) return __real_write(file, bytes, size);
  ssize_t written = __real_write(file, bytes, size / 2);
  (void)spoil();
  return written;
}

/* It closes the file even as it fails, and may be the first to tell of a full disk. */
WRAPPER(int, close, (int file)) {
  int result = __real_close(file);
  return is_spoilt(true) ? spoil() : result;
}
