/* flashmod build: compiles a mod ahead of time, for every combination of the listed targets. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/data/files.h"
#include "cli/data/inputs.h"
#include "cli/report.h"

enum { FIRST_ARCH_WITH_BF16 = 80 };

/* The rest of a list's length is taken off the index. An empty list stands for its default. */
static int32_t next_item(const number_list *list, int32_t otherwise, size_t *index) {
  if (!list->count) return otherwise;
  int32_t item = list->items[*index % list->count];
  *index /= list->count;
  return item;
}

static size_t length_of(const number_list *list) { return list->count ? list->count : 1; }

static fm_kernel_desc combination(const options *given, size_t index) {
  fm_kernel_desc desc = given->kernel;
  desc.features = (uint32_t)next_item(&given->features, 0, &index);
  desc.value_dim = next_item(&given->value_dims, 0, &(size_t){index});
  desc.head_dim = next_item(&given->head_dims, DEFAULT_HEAD_DIM, &index);
  desc.dtype = next_item(&given->dtypes, FM_BF16, &index);
  desc.kv_dtype = next_item(&given->kv_dtypes, 0, &index);
  desc.arch = next_item(&given->archs, 0, &index);
  if (desc.features & FM_FEATURE_BACKWARD) {
    desc.learned = given->learned.items;
    desc.learned_count = given->learned.count;
  }
  return desc;
}

/* Whether bf16 can be left out for old architectures, and every item of each list still be built.
 */
static bool can_skip_old_bf16(const options *given) {
  bool has_new_arch = false, has_other_dtype = false;
  for (size_t i = 0; i < given->archs.count; i++) {
    has_new_arch |= given->archs.items[i] >= FIRST_ARCH_WITH_BF16;
  }
  for (size_t i = 0; i < given->dtypes.count; i++) {
    has_other_dtype |= given->dtypes.items[i] != FM_BF16;
  }
  return has_new_arch && has_other_dtype;
}

static fm_kernel_desc *list_kernels(const options *given, size_t *count) {
  size_t total = length_of(&given->archs) * length_of(&given->dtypes) *
                 length_of(&given->kv_dtypes) * length_of(&given->head_dims) *
                 length_of(&given->features);
  fm_kernel_desc *kernels = calloc(total, sizeof *kernels);
  for (size_t i = 0; kernels && i < total; i++) {
    fm_kernel_desc desc = combination(given, i);
    if (desc.dtype != FM_BF16 || desc.arch >= FIRST_ARCH_WITH_BF16 || !can_skip_old_bf16(given)) {
      kernels[(*count)++] = desc;
    }
  }
  if (kernels && *count < total) NOTE("bf16 is built only for sm_80 and later");
  return kernels;
}

static void show_progress(void *user, size_t done, size_t total, const char *label) {
  (void)user;
  fprintf(stderr, "[%zu/%zu] %s\n", done, total, label);
}

static bool save(const char *folder, const fm_build *built) {
  size_t count = 0;
  while (fm_build_get_file(built, count)) count++;
  file_contents *files = calloc(count + 1, sizeof *files);
  if (!files) return FAIL("out of memory");
  bool ok = true;
  for (size_t i = 0; ok && i < count; i++) {
    const fm_build_file *file = fm_build_get_file(built, i);
    char *path = NULL;
    ok = asprintf(&path, "%s/%s", folder, file->name) >= 0 || FAIL("out of memory");
    if (ok) files[i] = (file_contents){path, file->bytes, file->size};
  }
  ok = ok && folder_create(folder) && files_write(files, count);
  if (ok && count == 3)
    printf("wrote %s, %s and %s\n", files[0].path, files[1].path, files[2].path);
  if (ok && count > 3) {
    printf("wrote %s, %s, %s and %zu files of kernels\n", files[0].path, files[1].path,
           files[2].path, count - 3);
  }
  for (size_t i = 0; i < count; i++) free((void *)files[i].path);
  free(files);
  return ok;
}

/* "window" for "mods/window.mod". */
static char *stem_of(const char *path) {
  const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
  const char *dot = strrchr(name, '.');
  return strndup(name, dot ? (size_t)(dot - name) : strlen(name));
}

static bool build_from(const options *given, const fm_mod_desc *mod) {
  fm_build_desc desc = {.struct_size = sizeof desc,
                        .mod = mod,
                        .flags = (GIVEN(given, PTX_ONLY) ? FM_BUILD_PTX_ONLY : 0) |
                                 (GIVEN(given, NO_KERNEL_FILES) ? FM_BUILD_NO_KERNEL_FILES : 0),
                        .jobs = given->jobs,
                        .progress = show_progress};
  fm_kernel_desc *kernels = list_kernels(given, &desc.kernel_count);
  char *stem = stem_of(given->operand);
  desc.kernels = kernels;
  desc.name = given->name ? given->name : stem;
  fm_build *built = NULL;
  bool ok = ((kernels && stem) || FAIL("out of memory")) &&
            succeeded(fm_build_create(&desc, &built)) && save(given->output, built);
  fm_build_free(built);
  free(stem);
  free(kernels);
  return ok;
}

static bool build(const options *given) {
  fm_mod_desc desc;
  char *source = mod_read(given, &desc);
  fm_mod *mod = NULL;
  bool ok = source && mod_parse(&desc, &mod);
  fm_mod_free(mod);
  ok = ok && build_from(given, &desc);
  free(source);
  return ok;
}

static const char *misuse(const options *given) {
  if (!given->archs.count) return "give the architectures, such as --arch sm_80,sm_90";
  if (!given->output) return "give the folder to write to, with -o DIR";
  bool has_backward = false;
  for (size_t i = 0; i < given->features.count; i++) {
    int32_t features = given->features.items[i];
    if (features & FM_FEATURE_BACKWARD) {
      has_backward = true;
    } else if (features & FM_FEATURE_DETERMINISTIC) {
      return "deterministic goes with backward, as in --features backward+deterministic";
    }
  }
  return given->learned.count && !has_backward ? "--learn needs backward among --features" : NULL;
}

const command build_command = {
    .name = "build",
    .operand = "F.mod",
    .summary = "Compile ahead of time, to a bundle and standalone C; needs no GPU",
    .accepted = OPTION(DEFINE) | OPTION(ARCHS) | OPTION(DTYPES) | OPTION(KV_DTYPES) |
                OPTION(OUT_DTYPE) | OPTION(HEAD_DIMS) | OPTION(FEATURES) | OPTION(LEARN) |
                OPTION(TEMPLATE) | OPTION(CONFIG) | OPTION(MATH) | OPTION(COMPILER) |
                OPTION(PTX_ONLY) | OPTION(NO_KERNEL_FILES) | OPTION(NAME) | OPTION(JOBS) |
                OPTION(FOLDER),
    .misuse = misuse,
    .run = build,
};
