/* The places where NVRTC gets installed, in order of preference. */
#include "runtime/jit/nvrtc_search.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 15, LAST_MINOR = 15, OWN_COPY_LEVELS = 3 };

/* Formats a path of at most PATH_MAX bytes. One that is longer becomes empty, and so is not found.
 */
__attribute__((format(printf, 2, 3))) static char *make_path(char *path, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int size = vsnprintf(path, PATH_MAX, format, arguments);
  va_end(arguments);
  if (size < 0 || size >= PATH_MAX) path[0] = '\0';
  return path;
}

static void drop_last_name(char *path) {
  char *slash = strrchr(path, '/');
  *(slash ? slash : path) = '\0';
}

static const char *setting(const char *name) {
  const char *value = secure_getenv(name);
  return value && value[0] ? value : NULL;
}

static bool is_folder(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static const char *keep(fm_nvrtc_files *found, const char *path) {
  const char *copy = fm_arena_string(&found->arena, path, strlen(path));
  if (!copy) found->out_of_memory = true;
  return copy;
}

static void find_builtins(fm_nvrtc_files *found, fm_nvrtc_file *file, const char *library) {
  const char *suffix = strstr(strrchr(file->path, '/'), ".so.");
  long major = suffix ? strtol(suffix + strlen(".so."), NULL, 10) : 0;
  if (major < OLDEST_MAJOR || major > NEWEST_MAJOR) return;
  char folder[PATH_MAX], path[PATH_MAX];
  drop_last_name(make_path(folder, "%s", library));
  for (int minor = LAST_MINOR; minor >= 0 && !file->builtins; minor--) {
    if (access(make_path(path, "%s/libnvrtc-builtins.so.%ld.%d", folder, major, minor), R_OK))
      continue;
    file->builtins = keep(found, path);
    file->version = 1000 * (int)major + 10 * minor;
  }
}

static void add_file(fm_nvrtc_files *found, const char *path) {
  struct stat status;
  char resolved[PATH_MAX];
  if (found->count == FM_MAX_NVRTC_FILES || stat(path, &status) || !S_ISREG(status.st_mode) ||
      !realpath(path, resolved)) {
    return;
  }
  for (int i = 0; i < found->count; i++) {
    if (strcmp(found->files[i].path, resolved) == 0) return;
  }
  fm_nvrtc_file file = {.path = keep(found, resolved)};
  if (!file.path) return;
  find_builtins(found, &file, resolved);
  find_builtins(found, &file, path);
  const int64_t stamp[] = {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                           file.version};
  fm_hash_add_string(&file.identity, resolved);
  fm_hash_add(&file.identity, stamp, sizeof stamp);
  found->files[found->count++] = file;
}

typedef void place_visitor(fm_nvrtc_files *found, const char *folder);

static void add_folder(fm_nvrtc_files *found, const char *folder) {
  char path[PATH_MAX];
  if (!is_folder(folder)) return;
  for (int major = NEWEST_MAJOR; major >= OLDEST_MAJOR; major--) {
    add_file(found, make_path(path, "%s/libnvrtc.so.%d", folder, major));
  }
}

/* A toolkit, a conda environment, or a system prefix. */
static void add_prefix(fm_nvrtc_files *found, const char *prefix) {
  static const char *const folders[] = {"lib64", "lib", "lib/x86_64-linux-gnu",
                                        "lib/aarch64-linux-gnu"};
  char path[PATH_MAX];
  for (size_t i = 0; prefix && i < sizeof folders / sizeof *folders; i++) {
    add_folder(found, make_path(path, "%s/%s", prefix, folders[i]));
  }
}

/* A folder that pip installs into. */
static void add_wheels(fm_nvrtc_files *found, const char *packages) {
  char path[PATH_MAX];
  if (!is_folder(make_path(path, "%s/nvidia", packages))) return;
  for (int major = NEWEST_MAJOR; major > OLDEST_MAJOR; major--) {
    add_folder(found, make_path(path, "%s/nvidia/cu%d/lib", packages, major));
  }
  add_folder(found, make_path(path, "%s/nvidia/cuda_nvrtc/lib", packages));
}

/* Visits the matches in reverse, which puts later versions first. */
static void visit_matches(fm_nvrtc_files *found, const char *pattern, place_visitor *visit) {
  glob_t matches = {0};
  int result = glob(pattern, 0, NULL, &matches);
  if (result == GLOB_NOSPACE) found->out_of_memory = true;
  for (size_t i = result ? 0 : matches.gl_pathc; i > 0; i--) visit(found, matches.gl_pathv[i - 1]);
  globfree(&matches);
}

static void visit_list(fm_nvrtc_files *found, const char *list, place_visitor *visit) {
  char folder[PATH_MAX];
  while (list && *list) {
    size_t size = strcspn(list, ":");
    if (size) visit(found, make_path(folder, "%.*s", (int)size, list));
    list += size + (list[size] == ':');
  }
}

static void add_python_prefix(fm_nvrtc_files *found, const char *prefix) {
  char pattern[PATH_MAX];
  if (!prefix) return;
  visit_matches(found, make_path(pattern, "%s/lib/python3*/*-packages", prefix), add_wheels);
}

static void add_python_in(fm_nvrtc_files *found, const char *folder) {
  char path[PATH_MAX];
  /* The system's prefixes are searched anyway. */
  if (folder[0] != '/' || strcmp(folder, "/usr/bin") == 0 || strcmp(folder, "/bin") == 0) return;
  if (access(make_path(path, "%s/python3", folder), X_OK)) return;
  add_python_prefix(found, make_path(path, "%s/..", folder));
}

static int add_if_loaded(struct dl_phdr_info *library, size_t size, void *found) {
  (void)size;
  if (strstr(library->dlpi_name, "/libnvrtc.so")) add_file(found, library->dlpi_name);
  return 0;
}

/* The copy that the build installs, in nvrtc/ beside a binary or a little above it. */
static void add_own_copy(fm_nvrtc_files *found, const char *binary) {
  char folder[PATH_MAX], packages[PATH_MAX];
  struct stat own, copy;
  if (!realpath(binary, folder) || stat(folder, &own)) return;
  for (int level = 0; level < OWN_COPY_LEVELS; level++) {
    drop_last_name(folder);
    /* A folder above may be shared, like /tmp: a stranger's library there must not be loaded. */
    if (lstat(make_path(packages, "%s/nvrtc", folder), &copy) == 0 &&
        (copy.st_uid == own.st_uid || copy.st_uid == geteuid())) {
      add_wheels(found, packages);
    }
  }
}

/* Only loading a library shows where the loader's own cache puts it. */
static void add_from_loader(fm_nvrtc_files *found) {
  char name[PATH_MAX];
  for (int major = NEWEST_MAJOR; major >= OLDEST_MAJOR; major--) {
    (void)dlopen(make_path(name, "libnvrtc.so.%d", major), RTLD_LAZY | RTLD_LOCAL);
  }
  (void)dl_iterate_phdr(add_if_loaded, found);
}

static void add_installed(fm_nvrtc_files *found) {
  char path[PATH_MAX];
  (void)dl_iterate_phdr(add_if_loaded, found);
  add_prefix(found, setting("CUDA_HOME"));
  add_prefix(found, setting("CUDA_PATH"));
  add_prefix(found, "/usr/local/cuda");
  visit_matches(found, "/usr/local/cuda-*", add_prefix);
  add_prefix(found, "/opt/cuda");
  visit_list(found, setting("LD_LIBRARY_PATH"), add_folder);
  add_prefix(found, "/usr");
  add_prefix(found, setting("CONDA_PREFIX"));

  add_python_prefix(found, setting("VIRTUAL_ENV"));
  add_python_prefix(found, setting("CONDA_PREFIX"));
  visit_list(found, setting("PATH"), add_python_in);
  if (setting("HOME")) add_python_prefix(found, make_path(path, "%s/.local", setting("HOME")));
  add_python_prefix(found, "/usr/local");
  add_python_prefix(found, "/usr");

  static const char anchor = 0;
  Dl_info self;
  if (dladdr(&anchor, &self) && strchr(self.dli_fname, '/')) add_own_copy(found, self.dli_fname);
  add_own_copy(found, "/proc/self/exe");
}

static void add_named(fm_nvrtc_files *found, const char *named) {
  add_file(found, named);
  add_folder(found, named);
  add_prefix(found, named);
  add_wheels(found, named);
}

/* From the release notes. The compiler itself has the last word once it is loaded. */
static bool knows_arch(int version, int arch) {
  if (!version || !arch) return true;
  if (arch < 75) return version < 13000;
  if (arch == 110) return version >= 13000;
  if (arch == 103 || arch == 121) return version >= 12090;
  return arch < 100 || version >= 12080;
}

/* Zero for a copy that suits; otherwise, the higher the worse. */
static int drawback(const fm_nvrtc_file *file, int arch, int driver_version) {
  int first = arch / 10 * 10; /* of its generation */
  bool knows = knows_arch(file->version, arch);
  bool compiles = knows || (fm_cubin_runs_on(first, arch) && knows_arch(file->version, first));
  bool loads = !driver_version || fm_driver_loads(driver_version, file->version);
  return 8 * !compiles + 4 * !loads + 2 * !file->builtins + !knows;
}

static void rank_files(fm_nvrtc_files *found, int arch, int driver_version) {
  for (int i = 1; i < found->count; i++) {
    fm_nvrtc_file file = found->files[i];
    int own = drawback(&file, arch, driver_version), at = i;
    for (; at > 0 && drawback(&found->files[at - 1], arch, driver_version) > own; at--) {
      found->files[at] = found->files[at - 1];
    }
    found->files[at] = file;
  }
}

fm_status fm_nvrtc_search(int arch, int driver_version, fm_nvrtc_files *found, fm_fault *fault) {
  *found = (fm_nvrtc_files){0};
  const char *named = setting("FLASHMOD_NVRTC");
  if (named) {
    add_named(found, named);
  } else {
    add_installed(found);
  }
  rank_files(found, arch, driver_version);
  if (!named && (!found->count || drawback(&found->files[0], arch, driver_version))) {
    add_from_loader(found);
    rank_files(found, arch, driver_version);
  }
  if (found->out_of_memory) return FM_FAIL_MEMORY(fault);
  if (found->count) return FM_OK;
  if (named) {
    return FM_FAIL(fault, FM_ERROR_NO_COMPILER,
                   "FLASHMOD_NVRTC is '%s', which is neither libnvrtc nor a folder that holds it",
                   named);
  }
  return FM_FAIL(fault, FM_ERROR_NO_COMPILER,
                 "NVRTC 12.0 or later was not found: install the CUDA toolkit, run 'pip install "
                 "nvidia-cuda-nvrtc-cu12', or set FLASHMOD_NVRTC to the library");
}
