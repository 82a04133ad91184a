/* A test case, set up to run on the back end under test and be compared with the CPU's. */
#ifndef FM_TESTS_GPU_RIG_RIG_H
#define FM_TESTS_GPU_RIG_RIG_H

#include "cli/data/problem.h"
#include "tests/gpu/rig/buffer.h"

#define MASK(expression) "def mask_mod(b, h, q, kv): return " expression "\n"
#define SCORE(expression) "def score_mod(score, b, h, q, kv): return " expression "\n"

/* B, H, H_KV, Q_LEN, KV_LEN, D and D_V, which may be left out. */
#define SHAPE(...) .sizes = {__VA_ARGS__}

typedef struct rig rig;

enum { MOST_SEQUENCES = 40 };

/* An fm_extent, with its arrays in place. One that is all zero is absent. */
typedef struct extent_spec {
  int32_t starts[MOST_SEQUENCES + 1], lengths[MOST_SEQUENCES + 1];
  int32_t positions[MOST_SEQUENCES + 1], global_lengths[MOST_SEQUENCES + 1];
  int32_t max_length, position, global_length;
} extent_spec;

/* Seeded key lists, which have repeats, entries out of range, long gaps and lists with no key. */
typedef struct lists_spec {
  int entries; /* 0 for a case without lists */
  int query_block, key_block;
  bool is_wide, is_shared; /* in FM_I64; by all sequences and heads */
} lists_spec;

/* Zero is the default of every field. Declared tensors are seeded as `flashmod run` seeds them. */
typedef struct gpu_case {
  char name[64];
  const char *example; /* the stem of a file in examples/; or else, */
  const char *source;
  fm_runtime *runtime;
  const char *define, *setting; /* as for -D and --set */
  int64_t sizes[7];
  fm_dtype dtype;     /* default: FM_F16, whose tolerance is the tighter */
  fm_dtype kv_dtype;  /* default: dtype */
  fm_dtype out_dtype; /* beside an 8-bit q; default: FM_BF16 */
  scale_kind scales;  /* of the 8-bit tensors; those of rows that are left out are NaN */
  fm_math math;
  fm_backend backend;
  int arch; /* forces that architecture's portable template */
  float scale, tolerance;
  uint32_t flags;
  arrangement q_layout, kv_layout, out_layout, bound_layout;
  int config; /* runs that configuration alone, or the last if there are fewer */
  bool without_lse;
  bool max_scores;
  bool gives_nans;
  bool heads_agree; /* B and H_KV are 1, and the first head's reference serves for all */
  bool once;        /* for the library's own choice alone, instead of for every configuration */
  bool for_short_sequences; /* for those configurations, which are otherwise left out */
  bool ordered;             /* likewise */
  bool for_few_rows;        /* adds Hopper's decode kernel, as the last configuration */
  bool without_reference;   /* too large for the CPU; its check takes samples */
  bool latent;              /* v is a view of the first columns of k */
  bool has_stray_pages;     /* some valid keys' pages are outside the pool */

  extent_spec queries, keys; /* rows that they leave out are NaN */
  lists_spec lists;
  int sequence_count, split_keys;
  int page_size; /* deals the keys to shuffled pages of a pool, whose other rows are NaN */

  /* Tests the backward pass, given the reference's out and lse. */
  bool backward, deterministic, with_dlse;
  bool learns; /* every float tensor */
  arrangement dout_layout;
  double dropout; /* half of its seed and offset are on the device */

  void (*edit)(problem *host);                  /* changes the seeded inputs */
  void (*check)(rig *ready, fm_kernel *kernel); /* default: rig_check */
} gpu_case;

enum { MOST_BINDINGS = 8, MOST_KERNELS = 16, LAST_CONFIG = MOST_KERNELS };

/* What a call's extents and dropout point to. */
typedef struct rig_values {
  extent_spec queries, keys;
  uint64_t seed, offset;
} rig_values;

typedef struct rig_sequences {
  fm_tensor seeded[4]; /* q, k, v and dout before padding and paging */
  fm_tensor seeded_scales[3];
  rig_values values;
  fm_tensor values_view, table;
  buffer values_buffer, table_buffer;
  uint64_t shuffle; /* the random state that deals pages */
} rig_sequences;

enum { MOST_GRADIENTS = 3 + MOST_BINDINGS };

typedef struct rig_gradients {
  gradient_set reference;
  fm_gradients of; /* over the buffers */
  buffer dout, dlse, outputs[MOST_GRADIENTS];
  fm_binding learned[MOST_BINDINGS];
} rig_gradients;

struct rig {
  gpu_case spec;
  fm_kernel_desc desc;
  problem host; /* its out and lse receive the results under test */
  fm_call reference;
  fm_call call; /* over the buffers */
  buffer q, k, v, out, lse, max_scores, lists, scales[3], bound[MOST_BINDINGS], workspace;
  fm_tensor host_workspace;
  fm_binding bindings[MOST_BINDINGS];
  fm_kernel *kernels[MOST_KERNELS];
  rig_sequences sequences;
  rig_gradients gradients;
  int kernel_count;
  bool prepared;
};

/* Parses the case's mod. */
bool rig_parse(const gpu_case *spec, fm_runtime *runtime, fm_mod **mod);

/* The slow part, for any thread: seeds inputs, compiles kernels and computes the reference. */
bool rig_prepare(rig *made);
void rig_free(rig *made);

/* The rest fail the running test. */

/* Copies the host's inputs to the back end. */
void rig_write_inputs(rig *ready);

/* Computes the reference again, after a change to the host's inputs. */
void rig_update_reference(rig *ready);

/* Gives the call a workspace of just the size that it needs, filled with this byte. */
void rig_new_workspace(rig *ready, fm_kernel *kernel, int byte);

/* Poisons the outputs. */
void rig_clear_outputs(rig *ready);

/* Compares contiguous host outputs. */
void expect_accurate(const fm_call *got, const fm_call *reference, bool match_nans,
                     const char *label);
void expect_accurate_gradients(const fm_gradients *got, const fm_gradients *reference,
                               const char *label);

/* Gives a backward case the out and lse of the forward kernel, as training does. */
void rig_run_forward(rig *ready);

/* Waits, and then checks the guard bands and every row. */
void rig_expect_outputs(rig *ready, const char *label);

/* out, lse and max_scores, or the gradients, as last read back; NULL past the last. */
const fm_tensor *rig_host_output(const rig *ready, size_t index);

/* Checks many launches, and expects the same bits from each. */
void rig_check_repeatable(rig *ready, fm_kernel *kernel);

/* Clears, launches and expects, with the workspace as it stands. */
void rig_check(rig *ready, fm_kernel *kernel);

#endif
