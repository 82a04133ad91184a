/* What a plan was made for, and whether it fits a call. */
#ifndef FM_RUNTIME_KERNELS_PLAN_H
#define FM_RUNTIME_KERNELS_PLAN_H

#include "runtime/kernels/mod.h"

struct fm_plan {
  const void *memory; /* NULL where there was nothing to analyse */
  int ordinal;        /* of the device that holds it */
  fm_hash mask_hash;
  fm_shape shape;
  int tile_queries, tile_kv; /* zero without memory */
  bool is_ragged;            /* the kernel that made it */
  fm_extent queries, keys;
  bool queries_at_end;
  int word_count;
  fm_word words[]; /* of the declarations that the mask reads, in order */
};

/* Zero where there is nothing to analyse: no mask, no queries, or the CPU back end. */
size_t fm_plan_bytes(const fm_launch_config *config, const fm_shape *shape);

/* A record of the job, as yet without memory; NULL when out of host memory. */
fm_plan *fm_plan_record(const fm_kernel *kernel, const fm_job *job);

bool fm_plan_has_tiles(const fm_plan *plan, const fm_launch_config *config, const fm_shape *shape);

/* Fails, and says what differs, unless the job's plan fits it. The context is NULL for the CPU. */
fm_status fm_plan_check(const fm_kernel *kernel, const fm_job *job, const fm_context *context,
                        fm_fault *fault);

#endif
