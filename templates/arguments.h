/* Kernel arguments and the layout of a plan. Plain C, shared by the host and the device. */
#ifndef FM_TEMPLATES_ARGUMENTS_H
#define FM_TEMPLATES_ARGUMENTS_H

/* A warp always works on a slab: this many consecutive queries of one head. */
#define FM_SLAB_ROWS 16

#define FM_PLAN_THREADS 512

/* The 32-bit words of mask bits that one thread holds for a tile of this many keys. */
#define FM_MASK_WORDS(tile_kv) (((tile_kv) + 63) / 64)

typedef struct fm_problem {
  int batch, heads, kv_heads, q_len, kv_len;
  float scale;
  int tile_queries; /* a multiple of FM_SLAB_ROWS; packed heads fill the rest of a tile */
  int rows;         /* of tiles, in one head */
} fm_problem;

/* How a tile is masked. A value of 0 or more is the slot of its bits in the plan's pool. */
enum { FM_SLOT_FULL = -1, FM_SLOT_EVALUATE = -2, FM_SLOT_EMPTY = -3 };

/* Neighbouring tiles that are masked alike, or whose slots are neighbours too. */
typedef struct fm_run {
  int first, count, slot;
} fm_run;

typedef struct fm_row_size {
  int tiles, runs;
} fm_row_size;

typedef struct fm_ranked_row {
  int row, runs;
} fm_ranked_row;

/* A plan has one slice for each batch element and head that the mask tells apart. */
typedef struct fm_plan_view {
  unsigned long long *arrivals; /* [slice]: blocks that have finished it */
  fm_row_size *sizes;           /* [slice][row] */
  fm_ranked_row *order;         /* [slice][rank]: longest first */
  fm_run *runs;                 /* [slice][row][runs_per_row] */
  unsigned *pool;               /* [slot][slab][word][lane] */
  int slices, runs_per_row;
} fm_plan_view;

typedef struct fm_plan_args {
  fm_problem problem;
  fm_plan_view plan;
  unsigned *claimed; /* the forward kernel's counter, to be zeroed; may be null */
  int blocks_per_slice;
  int slots_per_block;
} fm_plan_args;

/* Strides are in elements. */
typedef struct fm_view {
  void *data;
  long long batch_stride, head_stride, row_stride, column_stride;
  int vectors; /* whether every row is contiguous, and starts on a multiple of 16 bytes */
  int reserved;
} fm_view;

/* A unit is the heads that one tile packs, and an item is one row of tiles of one unit. Items go
 * key head by key head, which keeps K and V in L2. The last `tail_units` units go together, rank by
 * rank, so that the grid ends on short rows. */
typedef struct fm_schedule {
  unsigned items;
  unsigned units_per_kv_head;
  unsigned tail_first_unit, tail_units;
  int packed_heads;
  int group; /* query heads for each key head */
} fm_schedule;

typedef struct fm_forward_args {
  fm_problem problem;
  fm_schedule schedule;
  fm_plan_view plan;
  unsigned *claimed; /* items taken beyond each block's first */
  fm_view q, k, v, out, lse;
  int use_sink;
  int reserved;
} fm_forward_args;

/* A CUtensorMap. */
typedef struct __attribute__((aligned(64))) fm_tensor_map {
  unsigned long long opaque[16];
} fm_tensor_map;

typedef struct fm_tensor_maps {
  fm_tensor_map q, k, v;
} fm_tensor_maps;

/* TMA moves rows of this many 16-bit elements: the width of the 128-byte swizzle. */
#define FM_TMA_COLUMNS 64

#endif
