/* A child's streams are files in memory, so that no pipe can fill or raise SIGPIPE. */
#include "runtime/jit/subprocess.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STREAM_COUNT = 3 };

static bool is_program(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

bool fm_subprocess_find(const char *name, char *path) {
  if (strchr(name, '/')) return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX && is_program(path);
  const char *folders = secure_getenv("PATH");
  for (const char *at = folders ? folders : "/usr/bin"; *at; at += *at == ':') {
    int size = (int)strcspn(at, ":");
    /* A relative entry would run whatever lies in the working folder. */
    if (*at == '/' && snprintf(path, PATH_MAX, "%.*s/%s", size, at, name) < PATH_MAX &&
        is_program(path)) {
      return true;
    }
    at += size;
  }
  return false;
}

/* Above the standard streams' numbers, which a host program may have left free. */
static int open_stream(void) {
  int low = memfd_create("flashmod", MFD_CLOEXEC);
  if (low < 0 || low >= STREAM_COUNT) return low;
  int high = fcntl(low, F_DUPFD_CLOEXEC, STREAM_COUNT);
  close(low);
  return high;
}

/* These three return 0, or an errno. */
static int fill_stream(int stream, const fm_text *text) {
  for (size_t at = 0; text && at < text->size;) {
    ssize_t written = pwrite(stream, text->bytes + at, text->size - at, (off_t)at);
    if (written < 0 && errno != EINTR) return errno;
    if (written > 0) at += (size_t)written;
  }
  return 0;
}

static int drain_stream(int stream, fm_text *text) {
  char buffer[1 << 14];
  while (!text->failed) {
    ssize_t size = pread(stream, buffer, sizeof buffer, (off_t)text->size);
    if (!size) return 0;
    if (size < 0 && errno != EINTR) return errno;
    if (size > 0) fm_text_append(text, buffer, (size_t)size);
  }
  return ENOMEM;
}

static int spawn_and_wait(const char *const *arguments, const int *streams, bool *failed) {
  posix_spawn_file_actions_t actions;
  int error = posix_spawn_file_actions_init(&actions);
  if (error) return error;
  for (int i = 0; !error && i < STREAM_COUNT; i++) {
    error = posix_spawn_file_actions_adddup2(&actions, streams[i], i);
  }
  pid_t child = 0;
  if (!error) {
    error = posix_spawn(&child, arguments[0], &actions, NULL, (char *const *)arguments, environ);
  }
  posix_spawn_file_actions_destroy(&actions);
  if (error) return error;
  /* Where the host program reaps children itself, this fails once the child has ended, and only
   * its output tells how it went. */
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  *failed = status != 0;
  return 0;
}

fm_status fm_subprocess_run(const char *const *arguments, const fm_text *input, fm_outcome *outcome,
                            fm_fault *fault) {
  int streams[STREAM_COUNT], error = 0;
  for (int i = 0; i < STREAM_COUNT; i++) {
    streams[i] = open_stream();
    if (streams[i] < 0) error = errno;
  }
  if (!error) error = fill_stream(streams[STDIN_FILENO], input);
  if (!error) error = spawn_and_wait(arguments, streams, &outcome->failed);
  if (!error) error = drain_stream(streams[STDOUT_FILENO], &outcome->output);
  if (!error) error = drain_stream(streams[STDERR_FILENO], &outcome->errors);
  for (int i = 0; i < STREAM_COUNT; i++) {
    if (streams[i] >= 0) close(streams[i]);
  }
  if (!error) return FM_OK;
  if (error == ENOMEM) return FM_FAIL_MEMORY(fault);
  char reason[128];
  return FM_FAIL(fault, FM_ERROR_NO_COMPILER, "cannot run %s: %s", arguments[0],
                 strerror_r(error, reason, sizeof reason));
}

void fm_outcome_free(fm_outcome *outcome) {
  fm_text_free(&outcome->output);
  fm_text_free(&outcome->errors);
}
