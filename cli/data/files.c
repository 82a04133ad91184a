/* Reading and writing whole files. */
#include "cli/data/files.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/report.h"

/* Every file that has been read, so that no output takes its place under any of its names. */
typedef struct input {
  struct input *older;
  dev_t device;
  ino_t inode;
  char path[];
} input;

static input *inputs;

static bool remember_input(FILE *file, const char *path) {
  struct stat status;
  if (fstat(fileno(file), &status) != 0) return false;
  if (!S_ISREG(status.st_mode)) return true;
  input *added = malloc(sizeof *added + strlen(path) + 1);
  if (!added) return false;
  *added = (input){inputs, status.st_dev, status.st_ino};
  memcpy(added->path, path, strlen(path) + 1);
  inputs = added;
  return true;
}

static bool spares_inputs(const char *name, const struct stat *status) {
  for (const input *each = inputs; each; each = each->older) {
    if (each->device != status->st_dev || each->inode != status->st_ino) continue;
    return FAIL("%s is the same file as the input %s, which would be lost; write somewhere else",
                name, each->path);
  }
  return true;
}

bool stdout_spares_inputs(void) {
  struct stat status;
  return fstat(STDOUT_FILENO, &status) != 0 || spares_inputs("standard output", &status);
}

/* Grows as it reads, because a pipe has no size. */
static char *read_stream(FILE *file, size_t limit, size_t *size) {
  char *bytes = NULL;
  *size = 0;
  for (size_t capacity = 65536;; capacity *= 2) {
    char *grown = realloc(bytes, capacity + 1);
    if (!grown) break;
    bytes = grown;
    *size += fread(bytes + *size, 1, capacity - *size, file);
    if (ferror(file)) break;
    if (*size > limit) {
      errno = EFBIG;
      break;
    }
    if (*size < capacity) {
      bytes[*size] = 0;
      return bytes;
    }
  }
  free(bytes);
  return NULL;
}

char *file_read(const char *path, size_t limit, size_t *size) {
  FILE *file = fopen(path, "rb");
  if (!file) return NULL;
  char *bytes = remember_input(file, path) ? read_stream(file, limit, size) : NULL;
  int reason = errno;
  fclose(file);
  errno = reason;
  return bytes;
}

static bool cannot_write(const char *path) {
  return FAIL("cannot write %s: %s", path, strerror(errno));
}

static bool write_to(const char *path, const file_contents *contents) {
  FILE *file = fopen(path, "wb");
  if (!file) return cannot_write(contents->path);
  bool whole = fwrite(contents->bytes, 1, contents->size, file) == contents->size;
  return (fclose(file) == 0 && whole) || cannot_write(contents->path);
}

/* A rename would replace a device, a pipe or a link, where the user meant to write through it. */
static bool is_replaceable(const char *path) {
  struct stat status;
  return lstat(path, &status) != 0 || S_ISREG(status.st_mode);
}

static bool write_draft(const file_contents *contents, char **draft) {
  if (asprintf(draft, "%s.%ld.tmp", contents->path, (long)getpid()) >= 0)
    return write_to(*draft, contents);
  *draft = NULL;
  return FAIL("out of memory");
}

bool files_write(const file_contents *files, size_t count) {
  for (size_t i = 0; i < count; i++) {
    struct stat status;
    if (stat(files[i].path, &status) == 0 && !spares_inputs(files[i].path, &status)) return false;
  }
  char **drafts = (char **)calloc(count + 1, sizeof *drafts);
  if (!drafts) return FAIL("out of memory");
  bool ok = true;
  for (size_t i = 0; ok && i < count; i++) {
    if (is_replaceable(files[i].path)) ok = write_draft(&files[i], &drafts[i]);
  }
  for (size_t i = 0; ok && i < count; i++) {
    if (!drafts[i]) ok = write_to(files[i].path, &files[i]);
  }
  for (size_t i = 0; i < count; i++) {
    if (!drafts[i]) continue;
    ok = ok && (rename(drafts[i], files[i].path) == 0 || cannot_write(files[i].path));
    if (!ok) unlink(drafts[i]);
    free(drafts[i]);
  }
  free((void *)drafts);
  return ok;
}

bool folder_create(const char *path) {
  char *prefix = strdup(path);
  if (!prefix) return FAIL("out of memory");
  bool ok = true;
  for (size_t end = 1, length = strlen(path); ok && end <= length; end++) {
    if (path[end] && path[end] != '/') continue;
    prefix[end] = 0;
    ok = mkdir(prefix, 0777) == 0 || errno == EEXIST ||
         FAIL("cannot create the folder %s: %s", prefix, strerror(errno));
    prefix[end] = path[end];
  }
  free(prefix);
  return ok;
}

char *npy_path(const char *folder, const char *name) {
  char *path = NULL;
  if (asprintf(&path, "%s/%s.npy", folder, name) >= 0) return path;
  report("error", "out of memory");
  return NULL;
}
