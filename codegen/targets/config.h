/* The small set of configurations that a variant can be built in, and the source of each. */
#ifndef FM_CODEGEN_TARGETS_CONFIG_H
#define FM_CODEGEN_TARGETS_CONFIG_H

#include "codegen/variant.h"
#include "templates/abi/launch_config.h"

/* The part of a signature that the caller fixes. Every field is resolved, with no defaults left. */
typedef struct fm_kernel_spec {
  fm_backend backend; /* FM_BACKEND_HOPPER or FM_BACKEND_PORTABLE */
  int arch;
  fm_dtype dtype;
  int head_dim, value_dim;
  fm_math math;
  int features;       /* FM_FEATURE_* */
  fm_learned learned; /* the tensors that a backward kernel differentiates */
} fm_kernel_spec;

typedef struct fm_config {
  fm_launch_config launch; /* what the host needs in order to choose and launch it */
  /* The rest only shapes the generated source. */
  int kv_stages, q_stages;
  int head_part, value_part; /* the columns that the portable template takes at a time */
  int q_in_registers;
  int early_warp_tiles; /* of a portable warp's: those whose exponentials do not overlap P.V */

  int early_keys; /* of a tile, whose weights are found while the last P.V still runs */
  int producer_registers;
  int bounded_scores;
  int polynomial_weights; /* whether half of the weights spare the special-function unit */
  int long_turns;         /* whether a consumer's turn lasts until its scores are masked */
  int long_score; /* whether the score's code runs in a loop, instead of being copied for each */
  /* Backward kernels. */
  int query_parts; /* warps that share a warp tile of keys */
  int pair_stages; /* buffers for dS */
  int stages_sums; /* whether dQ leaves through shared memory */
  int overlap;     /* 1 if the weights go ahead of V.dO, and 2 if dV does too */
  int cheap_score; /* whether masked tiles get their own copy of the score's code */
} fm_config;

typedef struct fm_config_list {
  int count;
  fm_config items[FM_MAX_CONFIGS]; /* the first suits long rows */
} fm_config_list;

/* Fails with FM_ERROR_UNSUPPORTED, and the reason, when the template cannot take the spec. */
fm_status fm_configs_list(const fm_kernel_spec *spec, const fm_traits *traits, fm_config_list *set,
                          fm_fault *fault);

/* Appends the whole of variant.cuh. */
void fm_config_emit(const fm_kernel_spec *spec, const fm_config *config, const fm_variant *variant,
                    fm_text *text);

/* The file of templates/ to compile. It includes "variant.cuh". */
const char *fm_config_main_file(const fm_kernel_spec *spec);

#endif
