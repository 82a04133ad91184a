/* Gives standalone C the functions of flashmod.h that need no mod and no compiler.
 *
 * A program may hold libflashmod and several standalone files, so none may define the names
 * themselves. The first header renames each to a function of its own file. That calls the library's
 * if the program has it, so that there is one last error, and else the file's own copy. */
#include "runtime/aot/aot.h"

static const struct helper {
  const char *result, *name, *parameters, *arguments;
} HELPERS[] = {
    {"const char *", "version", "void", ""},
    {"const fm_error *", "last_error", "void", ""},
    {"fm_tensor ", "tensor_contiguous",
     "void *data, fm_dtype dtype, int rank, const int64_t *sizes", "data, dtype, rank, sizes"},
    {"size_t ", "dtype_size", "fm_dtype dtype", "dtype"},
    {"const char *", "dtype_name", "fm_dtype dtype", "dtype"},
    {"fm_status ", "floats_narrow", "const float *from, size_t count, fm_dtype dtype, void *to",
     "from, count, dtype, to"},
    {"fm_status ", "floats_widen", "const void *from, size_t count, fm_dtype dtype, float *to",
     "from, count, dtype, to"},
    {"void ", "plan_free", "fm_plan *plan", "plan"},
    {"fm_status ", "device_get_info", "fm_device_info *info", "info"},
    {"fm_status ", "device_alloc", "size_t bytes, void **memory", "bytes, memory"},
    {"void ", "device_free", "void *memory", "memory"},
    {"fm_status ", "device_write", "void *device, const void *host, size_t bytes",
     "device, host, bytes"},
    {"fm_status ", "device_read", "void *host, const void *device, size_t bytes",
     "host, device, bytes"},
    {"fm_status ", "device_synchronize", "void", ""}};

#define HELPERS_END (HELPERS + sizeof HELPERS / sizeof *HELPERS)

static void write_head(const char *name, const struct helper *helper, fm_text *text) {
  fm_text_format(text, "%s%s_fm_%s(%s)", helper->result, name, helper->name, helper->parameters);
}

void fm_aot_declare_helpers(const char *name, fm_text *text) {
  fm_text_add(text, "/* The helpers of flashmod.h, which are called by their usual names. */\n");
  for (const struct helper *helper = HELPERS; helper < HELPERS_END; helper++) {
    write_head(name, helper, text);
    fm_text_add(text, ";\n");
  }
  for (const struct helper *helper = HELPERS; helper < HELPERS_END; helper++) {
    fm_text_format(text, "#ifndef fm_%s\n#define fm_%s %s_fm_%s\n#endif\n", helper->name,
                   helper->name, name, helper->name);
  }
  fm_text_add(text, "\n");
}

void fm_aot_hide_helpers(fm_text *text) {
  for (const struct helper *helper = HELPERS; helper < HELPERS_END; helper++) {
    fm_text_format(text, "#define fm_%s fm_own_%s\n", helper->name, helper->name);
  }
}

void fm_aot_define_helpers(const char *name, fm_text *text) {
  for (const struct helper *helper = HELPERS; helper < HELPERS_END; helper++) {
    const char *own = helper->name;
    fm_text_format(text,
                   "\n#undef fm_%s\n__attribute__((weak, visibility(\"default\"))) %sfm_%s(%s);\n",
                   own, helper->result, own, helper->parameters);
    write_head(name, helper, text);
    fm_text_format(text, " {\n  %s(fm_%s ? fm_%s : fm_own_%s)(%s);\n}\n",
                   strcmp(helper->result, "void ") == 0 ? "" : "return ", own, own, own,
                   helper->arguments);
  }
}
