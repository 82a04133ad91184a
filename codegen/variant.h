/* A program after the optimiser, and its text: the mod's half of variant.cuh. */
#ifndef FM_CODEGEN_VARIANT_H
#define FM_CODEGEN_VARIANT_H

#include "base/text.h"
#include "dsl/ir/eval.h"
#include "dsl/program.h"
#include "templates/abi/block_size.h"

typedef struct fm_variant fm_variant;

/* What the choice of tiles and the launch need to know. */
typedef struct fm_traits {
  bool has_mask; /* false too when the mask folds to True */
  bool mask_uses_batch, mask_uses_head;
  bool mask_is_linear; /* a few comparisons of sums of q, kv, sizes and parameters */
  bool mask_is_rough;  /* whether a linear mask's tiles may be mostly partial */
  fm_block_size row_blocks, column_blocks; /* where a tensor decides the mask block by block */
  bool has_sink;
  bool no_softmax;      /* the score is the weight itself */
  bool sigmoid_weights; /* but for its last step; see templates/abi/scope.h */
  bool backward;
  bool ordered;            /* q and kv are slots; see templates/abi/order_arguments.h */
  int word_count;          /* of the mod's kernel argument; see templates/abi/scope.h */
  int column_words;        /* 32-bit values staged for each key */
  int diagonal_words;      /* and for each kv - q */
  int diagonal_cost;       /* instructions for those of one kv - q */
  int held_registers;      /* for one Head and two Rows */
  int score_registers;     /* live at once while one score is worked out */
  int score_cost;          /* instructions for each score, after hoisting */
  int score_special_ops;   /* those of them that use the special-function unit */
  int score_loads;         /* tensor reads for each score, after staging */
  int mask_registers;      /* live at once while one element is tested, hoisted values included */
  bool bounded_gradients;  /* backward: a finite score has finite derivatives */
  bool unit_dscore;        /* backward: d score_mod / d score is a constant */
  bool additive_reads;     /* backward: and so is the derivative by each learned read */
  int score_param_grads;   /* backward: reads of learned tensors in score_mod */
  int sink_param_grads;    /* and in sink_mod */
  bool learns_pair_bias;   /* whether the only such read is like `+ bias[h, q, kv]` */
  bool learns_by_diagonal; /* whether the first such read is staged for each kv - q */
  float score_bound;       /* |score_mod| never exceeds this, NaN aside; INFINITY when unknown */
  int tiled_read_count;    /* those of score_loads that a template can copy ahead */
  fm_tiled_read tiled_reads[FM_MAX_TILED_READS];
} fm_traits;

/* The program must outlive the variant, which never changes once built. */
fm_status fm_variant_build(const fm_program *program, fm_math math, fm_variant **variant,
                           fm_fault *fault);

/* The same for a kernel that may have FM_FEATURE_TOLERANCE. Unless `learned` is NULL, it has a flag
 * for each declaration, and the variant is a backward kernel's, whose rows are keys: everywhere in
 * this header, q then means the mod's kv and the reverse, lengths included. */
fm_status fm_variant_build_for(const fm_program *program, fm_math math, const bool *learned,
                               bool has_tolerance, fm_variant **built, fm_fault *fault);

/* The variant of an ordered kernel, whose two tables follow the mod's declarations. `learned` is
 * NULL for the forward pass, and otherwise has a false flag for each table too. */
fm_status fm_variant_build_ordered(const fm_program *program, fm_math math, const bool *learned,
                                   fm_variant **variant, fm_fault *fault);

void fm_variant_free(fm_variant *variant);

const fm_traits *fm_variant_traits(const fm_variant *variant);

/* What the optimiser did, a line each. */
const char *fm_variant_notes(const fm_variant *variant);

/* Appends `namespace fm::variant`, as templates/abi/scope.h describes it. */
void fm_variant_emit(const fm_variant *variant, fm_text *text);

/* The tile test for a host that cannot see tensors, which guides the choice of tile sizes: false
 * only if the mask drops every element in the box, whatever the tensors hold. The environment gives
 * b, h, sizes and parameters. `scratch` holds fm_variant_scratch_count() values. */
bool fm_variant_may_keep(const fm_variant *variant, const fm_environment *environment, fm_box box,
                         fm_value *scratch);
/* Likewise, true only if it keeps every element. */
bool fm_variant_keeps_all(const fm_variant *variant, const fm_environment *environment, fm_box box,
                          fm_value *scratch);
size_t fm_variant_scratch_count(const fm_variant *variant);

/* fm_variant_may_keep as C11 over templates/abi/scope.h and mod/ops.h, for ahead-of-time output:
 * static bool NAME(const fm_scope *scope, int q_first, int q_last, int kv_first, int kv_last) */
void fm_variant_emit_may_keep(const fm_variant *variant, const char *name, fm_text *text);

/* A forward variant's computed dimensions, likewise. A length of -1 is one that varies, and a
 * dimension that needs it is -1 too:
 * static long long NAME(const fm_scope *scope, int declaration, int axis) */
void fm_variant_emit_dimensions(const fm_variant *variant, const char *name, fm_text *text);

#endif
