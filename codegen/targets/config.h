/* The small set of configurations that a variant can be built in, and the source of each. */
#ifndef FM_CODEGEN_TARGETS_CONFIG_H
#define FM_CODEGEN_TARGETS_CONFIG_H

#include "codegen/targets/targets.h"
#include "codegen/variant.h"

typedef struct fm_config {
  fm_launch_config launch; /* what the host needs in order to choose and launch it */
  /* The rest only shapes the generated source. */
  int kv_stages, q_stages;
  int head_part, value_part; /* the columns that a template takes at a time */
  int any_layout;            /* whether it takes any strides and alignment */
  int q_in_registers;
  int q_register_columns; /* in its place on Hopper, where the rest stay in shared memory */
  int copies_tiles;       /* whether the tiled reads go through shared memory */
  int shared_diagonals;   /* whether a warpgroup stages its diagonals together */
  int early_warp_tiles;   /* of a portable warp's: those whose exponentials do not overlap P.V */

  int early_keys;   /* of a tile, whose weights are found while the last P.V still runs */
  int f16_operands; /* whether P and V are f16, whatever the dtype of out */
  int key_warps;    /* in the decode kernel: the warps that share out a tile's keys */
  int producer_registers;
  int bounded_scores;
  int late_weights;       /* whether even those are exponentiated after the mask, under P.V */
  int polynomial_weights; /* whether some of the weights spare the special-function unit */
  int long_turns;         /* whether a consumer's turn lasts until its scores are masked */
  int long_score; /* whether the score's code runs in a loop, instead of being copied for each */
  /* Backward kernels. */
  int query_parts;     /* warps that share a warp tile of keys */
  int ds_stages;       /* buffers for dS */
  int stages_dq;       /* whether dQ leaves through shared memory */
  int overlap;         /* 1 if the weights go ahead of V.dO, and 2 if dV does too */
  int staggers;        /* whether dQ trails by a step, so that the two consumers can drift apart */
  int adds_bias_apart; /* whether two of the producer's warps add dS to a learned bias */
  int stages_places;   /* whether a learned table's entries are staged with its diagonals */
  int cheap_score;     /* whether masked tiles get their own copy of the score's code */
} fm_config;

/* A zeroed one is empty. The first suits long rows. */
typedef struct fm_config_list {
  fm_config *items;
  int count;
  bool failed; /* for want of memory; sticky */
} fm_config_list;

void fm_config_list_add(fm_config_list *list, const fm_config *config);
void fm_config_list_free(fm_config_list *list);

/* Appends the whole of variant.cuh. */
void fm_config_emit(const fm_config *config, const fm_variant *variant, fm_text *text);

#endif
