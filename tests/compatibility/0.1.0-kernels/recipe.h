/* What the host must know about a compiled kernel in order to choose and launch it. */
#ifndef FM_TEMPLATES_RECIPE_H
#define FM_TEMPLATES_RECIPE_H

/* Changes whenever a recipe's meaning, or the layout of a kernel's arguments, does. */
#define FM_RECIPE_VERSION 1

#define FM_MAX_CONFIGS 5 /* of one template, for one target */

#define FM_FORWARD_KERNEL "fm_forward"
#define FM_PLAN_KERNEL "fm_plan_mask"     /* present when fm_recipe_has_plan() */
#define FM_MERGE_KERNEL "fm_merge_splits" /* present when splits is set */

#define FM_BACKWARD_KERNEL "fm_backward" /* with these three, in place of the forward kernel */
#define FM_PREPARE_KERNEL "fm_backward_prepare"
#define FM_SINKS_KERNEL "fm_backward_sinks"
#define FM_CONVERT_KERNEL "fm_backward_convert"

/* A set of declarations. */
typedef struct fm_learned {
  int bits[24]; /* 16 in each */
} fm_learned;

#define FM_LEARNED_HAS(set, declaration) ((set).bits[(declaration) / 16] >> (declaration) % 16 & 1)
#define FM_LEARNED_ADD(set, declaration) ((set).bits[(declaration) / 16] |= 1 << (declaration) % 16)

/* Only ints, so that it can be stored as a list of them. */
typedef struct fm_recipe {
  int backend; /* fm_backend */
  int arch;    /* that it was compiled for */
  int dtype;   /* fm_dtype */
  int head_dim, value_dim;
  int tile_q, tile_kv; /* rows and columns: in a backward kernel, keys and queries */
  int threads, shared_bytes;
  int resident_blocks; /* that a multiprocessor is meant to run at once */
  int has_mask, mask_uses_batch, mask_uses_head;
  int scans_mask; /* whether the kernel finds its own tiles, with no plan */
  int word_count;
  int features; /* FM_FEATURE_* */
  int splits;   /* whether it writes partial results over parts of the keys, for a merge */
  /* Rough multiprocessor cycles, to compare configurations by. */
  int tile_cycles;    /* for each tile visited */
  int row_cycles;     /* for each row of tiles */
  int learns_sink;    /* whether sink_mod reads a learned tensor */
  fm_learned learned; /* the tensors that a backward kernel differentiates */
} fm_recipe;

#endif
