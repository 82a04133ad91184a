/* A test case, set up to run on the back end under test and be compared with the CPU's. */
#ifndef FM_TESTS_GPU_RIG_H
#define FM_TESTS_GPU_RIG_H

#include "cli/problem.h"
#include "tests/gpu/buffer.h"

#define MASK(expression) "def mask_mod(b, h, q, kv): return " expression "\n"
#define SCORE(expression) "def score_mod(score, b, h, q, kv): return " expression "\n"

/* B, H, H_KV, Q_LEN, KV_LEN, D and D_V, which may be left out. */
#define SHAPE(...) .sizes = {__VA_ARGS__}

typedef struct rig rig;

/* Zero is the default of every field. Declared tensors are seeded as `flashmod run` seeds them. */
typedef struct gpu_case {
  char name[64];
  const char *example; /* the stem of a file in examples/; or else, */
  const char *source;
  const char *define, *setting; /* as for -D and --set */
  int64_t sizes[7];
  fm_dtype dtype; /* default: FM_F16, whose tolerance is the tighter */
  fm_math math;
  int arch; /* forces that architecture's portable template */
  float scale;
  uint32_t flags;
  arrangement q_layout, kv_layout, out_layout, bound_layout;
  bool without_lse;
  bool gives_nans;
  bool heads_agree; /* B and H_KV are 1, and the first head's reference serves for all */
  bool once;        /* for the library's own choice alone, instead of for every configuration */
  void (*edit)(problem *host);                  /* changes the seeded inputs */
  void (*check)(rig *ready, fm_kernel *kernel); /* default: rig_check */
} gpu_case;

enum { MOST_BINDINGS = 8, MOST_KERNELS = 16 };

struct rig {
  gpu_case spec;
  fm_kernel_desc desc;
  problem host; /* its out and lse receive the results under test */
  fm_call reference;
  fm_call call; /* over the buffers */
  buffer q, k, v, out, lse, bound[MOST_BINDINGS], workspace;
  fm_tensor host_workspace;
  fm_binding bindings[MOST_BINDINGS];
  fm_kernel *kernels[MOST_KERNELS];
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

/* Waits, and then checks the guard bands and every row. */
void rig_expect_outputs(rig *ready, const char *label);

/* Clears, launches and expects, with the workspace as it stands. */
void rig_check(rig *ready, fm_kernel *kernel);

#endif
