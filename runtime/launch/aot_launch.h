/* What the functions of a .c/.h pair do: pick one of its kernels for a call, and launch it. */
#ifndef FM_RUNTIME_LAUNCH_AOT_LAUNCH_H
#define FM_RUNTIME_LAUNCH_AOT_LAUNCH_H

#include "runtime/args/bind.h"
#include "runtime/launch/aot_kernel.h"
#include "runtime/launch/module.h"

/* All that a pair holds. */
typedef struct fm_catalogue {
  fm_interface interface; /* with no defaults */
  const fm_prebuilt *kernels;
  fm_modules *modules; /* for each kernel */
  int kernel_count;
  bool (*may_keep)(const fm_scope *scope, int q_first, int q_last, int kv_first, int kv_last);
} fm_catalogue;

/* There is a binding for each declaration. A failure becomes the thread's last error. */
fm_status fm_catalogue_launch(const fm_catalogue *catalogue, const fm_call *call,
                              const fm_binding *bindings);
fm_status fm_catalogue_workspace_size(const fm_catalogue *catalogue, const fm_call *call,
                                      const fm_binding *bindings, size_t *bytes);
fm_status fm_catalogue_merge(const fm_catalogue *catalogue, const fm_merge_desc *desc);

#endif
