/* The bytes of a bundle. docs/ahead-of-time.md describes the format, which every later release
 * must go on reading. */
#ifndef FM_RUNTIME_KERNELS_BUNDLE_H
#define FM_RUNTIME_KERNELS_BUNDLE_H

#include "base/arena.h"
#include "base/text.h"
#include "runtime/dispatch/prebuilt.h"

typedef struct fm_bundle_contents {
  fm_mod_desc mod;     /* its source, defines and name */
  const char *release; /* that wrote it */
  /* Whether this release can launch its kernels. If not, only their specs mean anything. */
  bool is_current;
  const fm_prebuilt *kernels;
  size_t kernel_count;
} fm_bundle_contents;

/* Ignores `release` and `is_current`. */
void fm_bundle_encode(const fm_bundle_contents *contents, fm_text *bytes);

/* The contents are copied into the arena. */
fm_status fm_bundle_decode(const void *bytes, size_t size, fm_arena *arena,
                           fm_bundle_contents *contents, fm_fault *fault);

#endif
