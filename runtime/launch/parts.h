/* What the launches of every pass are made of. */
#ifndef FM_RUNTIME_LAUNCH_PARTS_H
#define FM_RUNTIME_LAUNCH_PARTS_H

#include "runtime/launch/layout.h"

enum { FM_VECTOR_BYTES = 16 };

/* Whether every row is contiguous, and starts on a multiple of 16 bytes. */
bool fm_has_vectors(const fm_tensor *tensor);

/* A packed tensor's batch size is 1, so its view serves every sequence. */
fm_view fm_view_of(const fm_tensor *tensor);
fm_scales fm_scales_of(const fm_tensor *scales);

/* The call's tensors, sink and dropout, and nothing else. */
fm_forward_args fm_forward_args_of(const fm_call *call);

fm_pages fm_pages_of(const fm_tensor *table, const fm_tensor *pool);
fm_extent_args fm_extent_args_of(const fm_extent *extent, int packed_rows);

fm_status fm_check_workspace(const fm_call *call, size_t needed, fm_fault *fault);

/* All but its tiles. */
fm_problem fm_problem_of(const fm_job *job);

/* What a kernel and its plan have in common. */
typedef struct fm_geometry {
  fm_tiling tiling;
  fm_plan_layout layout;
  fm_problem problem;
} fm_geometry;

fm_status fm_geometry_of(const fm_launch_config *config, const fm_job *job, fm_geometry *geometry,
                         fm_fault *fault);

fm_plan_view fm_plan_view_of(const fm_plan_layout *layout, const void *plan);

/* With a tolerance, finds the bounds that the plan's kernel reads. */
fm_status fm_enqueue_bounds(const fm_loaded *loaded, const fm_launch_config *config,
                            const fm_job *job, const fm_geometry *geometry, void *plan,
                            fm_fault *fault);

/* The launch that fills `plan`. It points to `args`. */
fm_kernel_launch fm_plan_launch(const fm_loaded *loaded, int arch, const fm_job *job,
                                const fm_geometry *geometry, void *plan, fm_plan_args *args);

fm_status fm_enqueue_plan(const fm_loaded *loaded, const fm_launch_config *config,
                          const fm_job *job, const fm_geometry *geometry, void *plan,
                          fm_fault *fault);

fm_index_divisor fm_index_divisor_of(int64_t value);

fm_schedule fm_schedule_of(const fm_device *device, const fm_launch_config *config,
                           const fm_shape *shape, const fm_tiling *tiling);

#endif
