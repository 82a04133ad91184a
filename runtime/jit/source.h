/* A kernel's source: one generated header, and the templates built into the library. */
#ifndef FM_RUNTIME_JIT_SOURCE_H
#define FM_RUNTIME_JIT_SOURCE_H

#include "base/fault.h"
#include "base/hash.h"
#include "base/text.h"
#include "runtime/jit/embedded.h"

#define FM_VARIANT_FILE "variant.cuh"
#define FM_HELPER_FILE "templates/helpers.cuh"

typedef struct fm_jit_source {
  const char *main_file; /* one of the files */
  const char *variant;   /* the text of FM_VARIANT_FILE */
  const fm_embedded_file *files;
  size_t file_count;
  int arch;
  bool arch_specific; /* sm_90a, not sm_90 */
  /* Optional: a file that the main one includes unless FM_HELPERS_APART is defined. A compiler may
   * build it at the same time, into a cubin of its own. */
  const char *helper_file;
} fm_jit_source;

fm_status fm_source_main_text(const fm_jit_source *source, const char **text, fm_fault *fault);

/* Covers every field, and every byte of every file. */
fm_hash fm_source_hash(const fm_jit_source *source);

/* Appends the main file with each quoted include replaced by its text, the first time it is met. */
fm_status fm_source_flatten(const fm_jit_source *source, fm_text *text, fm_fault *fault);

#endif
