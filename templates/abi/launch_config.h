/* What the host must know about a compiled kernel in order to choose and launch it. Bundles store
 * it, so it only grows: see "Changing a kernel's interface" in docs/compatibility.md. */
#ifndef FM_TEMPLATES_ABI_LAUNCH_CONFIG_H
#define FM_TEMPLATES_ABI_LAUNCH_CONFIG_H

#include <stdbool.h>

#include "flashmod.h"
#include "templates/abi/block_size.h"

/* Raising this retires the kernels of every bundle. A target's own version retires none. */
#define FM_KERNEL_ABI_VERSION 1

/* A set of declarations. */
typedef struct fm_learned {
  int bits[24]; /* 16 in each */
} fm_learned;

#define FM_LEARNED_HAS(set, declaration) ((set).bits[(declaration) / 16] >> (declaration) % 16 & 1)
#define FM_LEARNED_ADD(set, declaration) ((set).bits[(declaration) / 16] |= 1 << (declaration) % 16)

/* What a kernel is built for, beside its mod. No default is left in it. Only ints. */
typedef struct fm_kernel_spec {
  int backend; /* FM_BACKEND_HOPPER or FM_BACKEND_PORTABLE */
  int arch;
  int dtype; /* fm_dtype: what it computes in, and what it writes unless q_dtype is FM_F32 */
  int head_dim, value_dim;
  int math;              /* fm_math */
  int features;          /* FM_FEATURE_* */
  fm_learned learned;    /* the tensors that a backward kernel differentiates */
  int q_dtype, kv_dtype; /* what the inputs are stored in; 0 where that is `dtype` */
} fm_kernel_spec;

/* Of an element of k or v in memory. */
static inline int fm_spec_kv_bytes(const fm_kernel_spec *spec) {
  return spec->kv_dtype ? 1 : spec->dtype == FM_F32 ? 4 : 2;
}

/* Only ints. A field that a bundle lacks is zero, which must describe that bundle's kernels. */
typedef struct fm_launch_config {
  fm_kernel_spec spec;
  int tile_q, tile_kv; /* rows and columns: in a backward kernel, keys and queries */
  int threads, shared_bytes;
  int resident_blocks; /* that a multiprocessor is meant to run at once */
  int has_mask, mask_uses_batch, mask_uses_head;
  int scans_mask; /* whether the kernel finds its own tiles, with no plan */
  int word_count;
  int splits; /* whether it writes partial results over parts of the keys, for a merge */
  /* Rough multiprocessor cycles, to compare configurations by. */
  int tile_cycles; /* for each tile visited */
  int row_cycles;  /* for each row of tiles */
  int learns_sink; /* whether sink_mod reads a learned tensor */
  /* These four come from the table of targets, as it stood when the kernel was built. */
  int target;             /* its row, from 1; zero means the first for the back end and the pass */
  int version;            /* of that row */
  int forward_args_bytes; /* sizeof(fm_forward_args) */
  int args_bytes;         /* of the row's own arguments */
  int short_sequences; /* whether it skips no tile and, in a backward pass, can finish dQ itself */
  int stream_k;        /* whether it splits by stream-K, and not evenly as in 0.1.0 */
  int pack_gqa;        /* whether heads fill a tile row by row, and not warp tile by warp tile */
  int latent;          /* whether it reads V from the first columns of K */
  int fp8_products;    /* whether q and k go to the tensor cores in e4m3, and are not widened */
  /* Of a backward kernel. */
  int splits_tail;  /* whether it takes an fm_tail_split */
  int orders_dq;    /* whether it is repeatable by adding to dQ in turns, and not in fixed point */
  int owns_dq;      /* whether a block takes all of a key head's keys, and writes dQ itself */
  int learns_score; /* whether score_mod reads a learned tensor */

  int ordered; /* whether it takes tokens in an order that suits the mask; never in a bundle */
  fm_block_size row_blocks, column_blocks; /* of a block mask */
} fm_launch_config;

/* Every field, in the order in which a bundle stores them. A new one goes last. */
#define FM_STORED_FIELDS(X) \
  X(spec.backend)           \
  X(spec.arch)              \
  X(spec.dtype)             \
  X(spec.head_dim)          \
  X(spec.value_dim)         \
  X(tile_q)                 \
  X(tile_kv)                \
  X(threads)                \
  X(shared_bytes)           \
  X(resident_blocks)        \
  X(has_mask)               \
  X(mask_uses_batch)        \
  X(mask_uses_head)         \
  X(scans_mask)             \
  X(word_count)             \
  X(spec.features)          \
  X(splits)                 \
  X(tile_cycles)            \
  X(row_cycles)             \
  X(learns_sink)            \
  X(spec.learned)           \
  X(spec.math)              \
  X(target)                 \
  X(version)                \
  X(forward_args_bytes)     \
  X(args_bytes)             \
  X(short_sequences)        \
  X(stream_k)               \
  X(pack_gqa)               \
  X(latent)                 \
  X(spec.q_dtype)           \
  X(spec.kv_dtype)          \
  X(splits_tail)            \
  X(orders_dq)              \
  X(owns_dq)                \
  X(learns_score)           \
  X(ordered)                \
  X(row_blocks)             \
  X(column_blocks)          \
  X(fp8_products)

static inline bool fm_config_is_backward(const fm_launch_config *config) {
  return config->spec.features & FM_FEATURE_BACKWARD;
}

/* The queries and the keys in a tile, whichever of them are its rows. */
static inline int fm_config_queries(const fm_launch_config *config) {
  return fm_config_is_backward(config) ? config->tile_kv : config->tile_q;
}

static inline int fm_config_keys(const fm_launch_config *config) {
  return fm_config_is_backward(config) ? config->tile_q : config->tile_kv;
}

static inline bool fm_spec_has_lists(const fm_kernel_spec *spec) {
  return spec->features & FM_FEATURE_KEY_LISTS;
}

static inline bool fm_config_widens(const fm_launch_config *config) {
  return config->spec.kv_dtype && !config->fp8_products;
}

/* Whether a plan, which says what tiles to visit, may go before the kernel. */
static inline bool fm_config_has_plan(const fm_launch_config *config) {
  if (fm_spec_has_lists(&config->spec)) return false;
  bool deals_rows = (config->spec.features & FM_FEATURE_RAGGED) && !config->stream_k;
  return (config->has_mask && !config->scans_mask) || deals_rows;
}

/* Whether a backward kernel's additions to each tile of dQ go in the order of the keys. */
static inline bool fm_config_follows_keys(const fm_launch_config *config) {
  return config->orders_dq || config->owns_dq;
}

static inline bool fm_config_has_tolerance(const fm_launch_config *config) {
  return config->spec.features & FM_FEATURE_TOLERANCE;
}

/* Whether its plan holds patterns in place of runs, and no bits of partial tiles. */
static inline bool fm_config_plans_patterns(const fm_launch_config *config) {
  return config->row_blocks.factor && fm_config_has_plan(config) && !config->splits &&
         !config->short_sequences;
}

/* Whether its rows are first copied into their order, since it reads them by TMA. */
static inline bool fm_config_gathers_rows(const fm_launch_config *config) {
  return config->ordered && fm_config_is_backward(config) &&
         config->spec.backend == FM_BACKEND_HOPPER;
}

/* The small kernels of templates/helpers.cuh: the field of fm_loaded, the name, and whether a
 * configuration has it. */
#define FM_HELPER_KERNELS(X, config)                               \
  X(bound, "fm_bound_tiles", fm_config_has_tolerance(config))      \
  X(plan, "fm_plan_mask", fm_config_has_plan(config))              \
  X(order, "fm_order_tokens", (config)->ordered)                   \
  X(gather, "fm_gather_rows", fm_config_gathers_rows(config))      \
  X(merge, "fm_merge_splits", (config)->splits)                    \
  X(prepare, "fm_backward_prepare", fm_config_is_backward(config)) \
  X(sinks, "fm_backward_sinks", fm_config_is_backward(config))     \
  X(convert, "fm_backward_convert", fm_config_is_backward(config))

#endif
