/* Loading .mod and .npy files, with errors that say what was expected. */
#include "cli/data/inputs.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/data/array.h"
#include "cli/data/files.h"
#include "cli/data/npy.h"
#include "cli/report.h"

char *mod_read(const options *given, fm_mod_desc *desc) {
  const size_t limit = (size_t)64 << 20; /* far past the library's own; this stops endless input */
  *desc = (fm_mod_desc){.struct_size = sizeof *desc,
                        .file_name = given->operand,
                        .defines = given->defines.items,
                        .define_count = given->defines.count,
                        .runtime = given->runtime};
  char *source = file_read(given->operand, limit, &desc->source_size);
  if (!source) report("error", "cannot read %s: %s", given->operand, strerror(errno));
  if (source && !stdout_spares_inputs()) {
    free(source);
    return NULL;
  }
  desc->source = source;
  return source;
}

bool mod_parse(const fm_mod_desc *desc, fm_mod **mod) {
  if (!succeeded(fm_mod_parse(desc, mod))) return false;
  if (fm_mod_warning(*mod)) fprintf(stderr, "%s\n", fm_mod_warning(*mod));
  return true;
}

bool mod_load(const options *given, fm_mod **mod) {
  fm_mod_desc desc;
  char *source = mod_read(given, &desc);
  bool ok = source && mod_parse(&desc, mod);
  free(source);
  return ok;
}

static bool has_shape(const npy *file, const fm_declaration *expected) {
  if (file->rank != expected->rank) return false;
  for (int i = 0; i < file->rank; i++) {
    if (expected->dims[i] != FM_DIM_ANY && expected->dims[i] != file->sizes[i]) return false;
  }
  return true;
}

static bool convert(const char *path, const npy *file, const fm_declaration *expected,
                    fm_tensor *array) {
  if (!array_create(expected->name, expected->dtype, file->rank, file->sizes, array)) return false;
  for (size_t index = 0, count = array_count(array); index < count; index++) {
    long double value = npy_element(file, index);
    if (array_store(array, index, value)) continue;
    int64_t at[FM_MAX_RANK];
    for (int i = 0; i < array->rank; i++)
      at[i] = (int64_t)index / array->strides[i] % array->sizes[i];
    return FAIL("%s: %s%s is %.20Lg, which does not fit its dtype, %s", path, expected->name,
                sizes_describe(array->rank, at).text, value, fm_dtype_name(expected->dtype));
  }
  return true;
}

bool tensor_load(const char *folder, const fm_declaration *expected, const char *layout,
                 fm_tensor *array) {
  char *path = npy_path(folder, expected->name);
  if (!path) return false;
  size_t size = 0;
  npy file = {0};
  char misshapen[sizeof(sizes_text) + 32];
  char *bytes = file_read(path, SIZE_MAX, &size);
  const char *fault = bytes ? npy_parse(bytes, size, &file) : strerror(errno);
  if (!fault && !has_shape(&file, expected)) {
    snprintf(misshapen, sizeof misshapen, "its shape is %s",
             sizes_describe(file.rank, file.sizes).text);
    fault = misshapen;
  }
  bool ok = fault ? FAIL("%s: %s; expected %s, shaped %s%s%s", path, fault, expected->name,
                         layout ? layout : "", layout ? " = " : "",
                         sizes_describe(expected->rank, expected->dims).text)
                  : convert(path, &file, expected, array);
  free(bytes);
  free(path);
  return ok;
}
