/* The steps of an ahead-of-time build. */
#ifndef FM_RUNTIME_AOT_AOT_H
#define FM_RUNTIME_AOT_AOT_H

#include "runtime/dispatch/prebuilt.h"
#include "runtime/kernels/kernel_list.h"

/* One kernel to compile. */
typedef struct fm_aot_task {
  const fm_listed_kernel *item;
  fm_prebuilt prebuilt; /* as yet without its code */

  fm_format format;
  fm_compiled compiled;
} fm_aot_task;

/* compile.c: runs the tasks side by side, as the descriptor says, until one fails. */
fm_status fm_aot_compile(const fm_build_desc *desc, fm_runtime *runtime, fm_aot_task *tasks,
                         size_t count, fm_fault *fault);

/* What standalone C is made from. */
typedef struct fm_standalone_desc {
  const fm_mod *mod;
  const fm_variant *variant;
  const char *name;
  const fm_prebuilt *kernels;
  size_t kernel_count;
} fm_standalone_desc;

/* standalone.c */
void fm_aot_write_standalone(const fm_standalone_desc *built, fm_text *header, fm_text *source);

/* tables.c */
void fm_aot_write_tables(const fm_standalone_desc *built, fm_text *text);

/* helpers.c: for the header, and for the start and the end of the source. */
void fm_aot_declare_helpers(const char *name, fm_text *text);
void fm_aot_hide_helpers(fm_text *text);
void fm_aot_define_helpers(const char *name, fm_text *text);

/* names.c: identifiers that are safe in C and C++, and in the arena; NULL without memory. */
const char *fm_aot_safe_name(const char *wanted, fm_arena *arena);
const char *const *fm_aot_argument_names(const fm_interface *interface, fm_arena *arena);

#endif
