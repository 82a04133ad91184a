/* The cache's folder and files. A file appears whole, by a rename, and is checked when read. */
#include "runtime/jit/disk_cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* An entry is named KEY.kernel, and KEY.partial-N while it is being written. */
#define ENTRY_SUFFIX ".kernel"
#define PARTIAL_SUFFIX ".partial-"

enum {
  KEY_DIGITS = 32,
  NAME_SIZE = 64,
  LARGEST_ENTRY = 64 << 20,
  PARTIAL_NAME_TRIES = 64,
  ABANDONED_AFTER_SECONDS = 600
};

fm_status fm_disk_cache_locate(fm_disk_cache *cache, const char *folder, fm_fault *fault) {
  const char *xdg = secure_getenv("XDG_CACHE_HOME"), *home = secure_getenv("HOME"), *below = "";
  if (!folder || !folder[0]) folder = secure_getenv("FLASHMOD_CACHE_DIR");
  if (!folder || !folder[0]) {
    bool has_xdg = xdg && xdg[0] == '/';
    folder = has_xdg ? xdg : home;
    below = has_xdg ? "/flashmod" : "/.cache/flashmod";
  }
  if (!folder || !folder[0]) return FM_OK;
  fm_text path = {0};
  if (folder[0] != '/') {
    char working[PATH_MAX];
    if (!getcwd(working, sizeof working)) return FM_OK;
    fm_text_format(&path, "%s/", working);
  }
  fm_text_format(&path, "%s%s", folder, below);
  if (path.failed) {
    fm_text_free(&path);
    return FM_FAIL_MEMORY(fault);
  }
  cache->folder = path.bytes;
  return FM_OK;
}

static fm_status fail_io(fm_fault *fault, const char *action, const char *path) {
  char buffer[128];
  return FM_FAIL(fault, FM_ERROR_IO, "cannot %s %s: %s", action, path,
                 strerror_r(errno, buffer, sizeof buffer));
}

static fm_status check_private(const fm_disk_cache *cache, int folder, fm_fault *fault) {
  struct stat status;
  if (fstat(folder, &status)) return fail_io(fault, "examine", cache->folder);
  bool has_trusted_owner = status.st_uid == geteuid() || status.st_uid == 0;
  if (has_trusted_owner && !(status.st_mode & (S_IWGRP | S_IWOTH))) return FM_OK;
  return FM_FAIL(fault, FM_ERROR_IO,
                 "the cache folder %s is not used, because other users can write to it",
                 cache->folder);
}

/* Gives -1 where there is no folder yet. Whoever can write to it chooses what code we run, so it
 * is checked once open, and files are then reached through the descriptor. */
static fm_status open_folder(const fm_disk_cache *cache, int *folder, fm_fault *fault) {
  *folder = -1;
  if (!cache->folder) return FM_OK;
  int opened = open(cache->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (opened < 0) return errno == ENOENT ? FM_OK : fail_io(fault, "open", cache->folder);
  fm_status status = check_private(cache, opened, fault);
  if (status == FM_OK) {
    *folder = opened;
  } else {
    (void)close(opened);
  }
  return status;
}

static int try_folder(const fm_disk_cache *cache) {
  fm_fault ignored;
  int folder = -1;
  (void)open_folder(cache, &folder, &ignored);
  return folder;
}

fm_status fm_disk_cache_check(const fm_disk_cache *cache, fm_fault *fault) {
  if (!cache->folder) {
    return FM_FAIL(fault, FM_ERROR_IO, "%s",
                   cache->is_off
                       ? "the runtime was made with FM_RUNTIME_NO_DISK_CACHE"
                       : "no folder is named by FLASHMOD_CACHE_DIR, XDG_CACHE_HOME or HOME");
  }
  int folder = -1;
  FM_TRY(open_folder(cache, &folder, fault));
  if (folder >= 0) (void)close(folder);
  return FM_OK;
}

fm_status fm_disk_cache_check_writable(const fm_disk_cache *cache, fm_fault *fault) {
  char path[PATH_MAX];
  (void)snprintf(path, sizeof path, "%s", cache->folder);
  /* A folder that is missing will be made in the nearest one above it. */
  const char *nearest = path;
  while (faccessat(AT_FDCWD, nearest, W_OK | X_OK, AT_EACCESS)) {
    if (errno != ENOENT || !nearest[1]) return fail_io(fault, "write kernels to", cache->folder);
    nearest = dirname(path);
  }
  return FM_OK;
}

static void make_folders(const char *folder) {
  char path[PATH_MAX];
  size_t size = strlen(folder);
  for (size_t i = 1; i <= size && size < sizeof path; i++) {
    if (folder[i] && folder[i] != '/') continue;
    (void)snprintf(path, sizeof path, "%.*s", (int)i, folder);
    (void)mkdir(path, S_IRWXU);
  }
}

static void name_entry(char *name, fm_hash key) {
  (void)snprintf(name, NAME_SIZE, "%016" PRIx64 "%016" PRIx64 ENTRY_SUFFIX, key.high, key.low);
}

static fm_hash key_of(const char *name) {
  char high[KEY_DIGITS / 2 + 1] = {0};
  memcpy(high, name, KEY_DIGITS / 2);
  return (fm_hash){.low = strtoull(name + KEY_DIGITS / 2, NULL, 16),
                   .high = strtoull(high, NULL, 16)};
}

static bool read_entry(int folder, const char *name, char *label, fm_compiled *compiled) {
  int file = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (file < 0) return false;
  struct stat status;
  bool whole = false;
  if (fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_size <= LARGEST_ENTRY) {
    size_t size = (size_t)status.st_size;
    char *bytes = malloc(size + 1);
    whole = bytes && read(file, bytes, size) == (ssize_t)size &&
            fm_cache_entry_decode(bytes, size, key_of(name), label, compiled);
    free(bytes);
  }
  (void)close(file);
  return whole;
}

bool fm_disk_cache_read(const fm_disk_cache *cache, fm_hash key, fm_compiled *compiled) {
  int folder = try_folder(cache);
  if (folder < 0) return false;
  char name[NAME_SIZE], label[FM_LABEL_SIZE];
  name_entry(name, key);
  bool hit = read_entry(folder, name, label, compiled);
  /* The time of last change stands for the last use, which many file systems do not keep. */
  if (hit) (void)utimensat(folder, name, NULL, AT_SYMLINK_NOFOLLOW);
  (void)close(folder);
  return hit;
}

typedef struct cache_file {
  char name[NAME_SIZE];
  bool is_partial;
  uint64_t bytes;
  struct timespec used;
} cache_file;

typedef struct listing {
  int folder; /* -1 where there is none */
  cache_file *files;
  size_t count, capacity;
} listing;

static int newest_first(const void *left, const void *right) {
  struct timespec a = ((const cache_file *)left)->used, b = ((const cache_file *)right)->used;
  if (a.tv_sec != b.tv_sec) return a.tv_sec < b.tv_sec ? 1 : -1;
  return (a.tv_nsec < b.tv_nsec) - (a.tv_nsec > b.tv_nsec);
}

/* Lists a file only if it is one of ours. Gives 0, or an errno. */
static int note_file(listing *list, const char *name) {
  size_t size = strlen(name);
  if (strspn(name, "0123456789abcdef") != KEY_DIGITS || size >= NAME_SIZE) return 0;
  bool is_partial = strncmp(name + KEY_DIGITS, PARTIAL_SUFFIX, strlen(PARTIAL_SUFFIX)) == 0;
  if (!is_partial && strcmp(name + KEY_DIGITS, ENTRY_SUFFIX) != 0) return 0;
  struct stat status;
  if (fstatat(list->folder, name, &status, AT_SYMLINK_NOFOLLOW)) return errno == ENOENT ? 0 : errno;
  if (!S_ISREG(status.st_mode)) return 0;
  if (list->count == list->capacity) {
    size_t capacity = 2 * list->capacity + 16;
    cache_file *grown = realloc(list->files, capacity * sizeof *grown);
    if (!grown) return ENOMEM;
    list->files = grown;
    list->capacity = capacity;
  }
  cache_file *file = &list->files[list->count++];
  *file = (cache_file){"", is_partial, (uint64_t)status.st_size, status.st_mtim};
  memcpy(file->name, name, size + 1);
  return 0;
}

static int note_files(listing *list, DIR *stream) {
  for (;;) {
    errno = 0;
    const struct dirent *entry = readdir(stream);
    int error = entry ? note_file(list, entry->d_name) : errno;
    if (error || !entry) return error;
  }
}

/* Close the listing whatever the result. */
static fm_status open_listing(const fm_disk_cache *cache, listing *list, fm_fault *fault) {
  *list = (listing){.folder = -1};
  FM_TRY(open_folder(cache, &list->folder, fault));
  if (list->folder < 0) return FM_OK;
  int copy = fcntl(list->folder, F_DUPFD_CLOEXEC, 0);
  DIR *stream = copy < 0 ? NULL : fdopendir(copy);
  if (!stream) {
    fm_status status = fail_io(fault, "list", cache->folder);
    if (copy >= 0) (void)close(copy);
    return status;
  }
  int error = note_files(list, stream);
  (void)closedir(stream);
  if (list->count) qsort(list->files, list->count, sizeof *list->files, newest_first);
  if (error == ENOMEM) return FM_FAIL_MEMORY(fault);
  errno = error;
  return error ? fail_io(fault, "list", cache->folder) : FM_OK;
}

static void close_listing(listing *list) {
  if (list->folder >= 0) (void)close(list->folder);
  free(list->files);
}

static void trim(const fm_disk_cache *cache) {
  fm_fault ignored;
  listing list;
  bool listed = open_listing(cache, &list, &ignored) == FM_OK;
  uint64_t total = 0;
  for (size_t i = 0; listed && i < list.count; i++) {
    const cache_file *file = &list.files[i];
    if (!file->is_partial) total += file->bytes;
    if (file->is_partial ? time(NULL) - file->used.tv_sec > ABANDONED_AFTER_SECONDS
                         : total > cache->limit) {
      (void)unlinkat(list.folder, file->name, 0);
    }
  }
  close_listing(&list);
}

static void write_entry(int folder, fm_hash key, const fm_text *bytes) {
  char name[NAME_SIZE], partial[NAME_SIZE];
  name_entry(name, key);
  int file = -1;
  for (int i = 0; file < 0; i++) {
    (void)snprintf(partial, sizeof partial, "%.*s" PARTIAL_SUFFIX "%d", KEY_DIGITS, name, i);
    file = openat(folder, partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0 && (errno != EEXIST || i == PARTIAL_NAME_TRIES)) return;
  }
  bool written = write(file, bytes->bytes, bytes->size) == (ssize_t)bytes->size;
  if (close(file) || !written || renameat(folder, partial, folder, name)) {
    (void)unlinkat(folder, partial, 0);
  }
}

/* Writing past the process's own limit on file size would raise a fatal signal. */
static bool may_write(const fm_disk_cache *cache, size_t size) {
  struct rlimit allowed;
  return size <= cache->limit && size <= LARGEST_ENTRY && getrlimit(RLIMIT_FSIZE, &allowed) == 0 &&
         size <= allowed.rlim_cur;
}

void fm_disk_cache_write(const fm_disk_cache *cache, fm_hash key, const char *label,
                         const fm_compiled *compiled) {
  if (!cache->folder) return;
  make_folders(cache->folder);
  int folder = try_folder(cache);
  if (folder < 0) return;
  fm_text bytes = {0};
  fm_cache_entry_encode(key, label, compiled, &bytes);
  if (!bytes.failed && may_write(cache, bytes.size)) write_entry(folder, key, &bytes);
  fm_text_free(&bytes);
  (void)close(folder);
  trim(cache);
}

fm_status fm_disk_cache_list(const fm_disk_cache *cache, fm_cache_visitor *visit, void *user,
                             fm_fault *fault) {
  listing list;
  fm_status status = open_listing(cache, &list, fault);
  for (size_t i = 0; status == FM_OK && i < list.count; i++) {
    const cache_file *file = &list.files[i];
    if (file->is_partial) continue;
    char path[PATH_MAX + NAME_SIZE], label[FM_LABEL_SIZE];
    (void)snprintf(path, sizeof path, "%s/%s", cache->folder, file->name);
    fm_compiled compiled = {0};
    bool whole = read_entry(list.folder, file->name, label, &compiled);
    fm_compiled_free(&compiled);
    visit(user, &(fm_cache_entry){path, whole ? label : NULL, file->bytes, file->used.tv_sec});
  }
  close_listing(&list);
  return status;
}

fm_status fm_disk_cache_clear(const fm_disk_cache *cache, fm_fault *fault) {
  listing list;
  fm_status status = open_listing(cache, &list, fault);
  for (size_t i = 0; status == FM_OK && i < list.count; i++) {
    if (unlinkat(list.folder, list.files[i].name, 0) && errno != ENOENT) {
      status = fail_io(fault, "remove a kernel from", cache->folder);
    }
  }
  close_listing(&list);
  return status;
}
