/* The winners that fm_tune has found for a kernel set, in memory and in the disk cache. */
#ifndef FM_RUNTIME_KERNELS_TUNING_H
#define FM_RUNTIME_KERNELS_TUNING_H

#include "runtime/dispatch/dispatch.h"
#include "runtime/kernels/mod.h"

/* A configuration goes by its name, which outlasts changes to the list. */
typedef struct fm_tuning {
  const struct fm_tuning *older;
  uint64_t key; /* fm_choice_key */
  char config_name[FM_CONFIG_NAME_SIZE];
} fm_tuning;

/* These two need the mod's lock, and fail only for want of memory. */
fm_status fm_tuning_add(fm_mod *mod, fm_kernel_set *set, uint64_t key, const char *config_name,
                        fm_fault *fault);
fm_status fm_tunings_load(fm_mod *mod, fm_kernel_set *set, fm_fault *fault);

/* Adds a winner in memory, and on disk if that can be written. */
fm_status fm_tuning_keep(fm_kernel_set *set, uint64_t key, const fm_kernel *winner,
                         fm_fault *fault);

/* The index of the candidate that won last for the key, or -1. */
int fm_tuning_find(const fm_kernel_set *set, uint64_t key, const fm_candidates *candidates);

/* The keys that a kernel is the latest winner for, in rising order. NULL when out of memory. */
const uint64_t *fm_tuning_wins(const fm_kernel_set *set, const fm_kernel *kernel, fm_arena *arena,
                               size_t *count);

#endif
