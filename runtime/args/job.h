/* A call once it has been checked. */
#ifndef FM_RUNTIME_ARGS_JOB_H
#define FM_RUNTIME_ARGS_JOB_H

#include "base/fault.h"
#include "templates/abi/launch_config.h"
#include "templates/abi/order_arguments.h"

/* Where sequences differ, the lengths are the longest that the call allows. */
typedef struct fm_shape {
  int batch, heads, kv_heads, q_len, kv_len;
  int packed_queries, packed_keys; /* rows of a packed tensor; else 0 */
  int split_keys;
  /* With key lists: the queries that share one, and the most keys that it names. Else 0. */
  int query_block, listed_keys;
  int is_even; /* set only for a cost model, where no array tells the sequences apart */
} fm_shape;

/* A call that has passed validation, with its defaults and bindings resolved. */
typedef struct fm_job {
  const fm_call *call; /* for its tensors, flags, stream and workspace */
  fm_shape shape;
  float scale;
  const fm_word *words; /* FM_MAX_WORDS of them, of which the kernel reads its own count */
  int features;         /* the FM_FEATURE_* that the call needs */
  /* The Q_LEN and KV_LEN that the mod sees, or FM_DIM_ANY where arrays on the device decide. */
  int global_q_len, global_kv_len;
  /* For a backward pass, by declaration: a learned tensor's gradient, contiguous and in FM_F32, or
   * else NULL. A kernel takes a call only if these are exactly its launch config's learned tensors.
   */
  const fm_tensor *const *learned;
  int declaration_count;
  bool no_softmax;
  const fm_order *order;     /* for an ordered kernel; NULL leaves a grid's tokens in place */
  const fm_tensor *gathered; /* q, k, v and dout in that order, for TMA to read; or NULL */
} fm_job;

/* f32 is always precise. */
static inline int fm_math_for(int dtype, int asked) {
  return dtype == FM_F32 ? FM_MATH_PRECISE : asked;
}

/* Those of a device that the job may fill. */
static inline int fm_job_multiprocessors(const fm_job *job, int of_device) {
  int left = of_device - job->call->spare_multiprocessors;
  return left > 0 ? left : 1;
}

/* The spec that the job asks for, less the back end, the architecture and the math mode. */
fm_kernel_spec fm_spec_of_job(const fm_job *job);

typedef struct fm_features_text {
  char text[96]; /* room for all of them */
} fm_features_text;

/* Such as "+ragged+dropout", in the spelling of the command. */
fm_features_text fm_describe_features(int features, char before_each);

static inline int fm_call_key_block(const fm_call *call) {
  return call->key_lists.key_block ? call->key_lists.key_block : 1;
}

/* Whether the lists lie as packed queries do, and not sequence by sequence. */
static inline bool fm_call_packs_lists(const fm_call *call) {
  return call->queries.starts && call->key_lists.query_block <= 1;
}

static inline bool fm_call_fills_gaps(const fm_call *call) {
  return (call->flags & FM_CALL_FILL_GAPS) && call->queries.starts && !call->gradients;
}

#endif
