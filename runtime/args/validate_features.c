/* Refuses bad extents, pages, key lists, dropout or gradients, and works out what the good ones
 * imply. */
#include "runtime/args/validate_features.h"

#include <inttypes.h>
#include <string.h>

#include "base/integer.h"
#include "runtime/args/dtypes.h"
#include "runtime/args/validate.h"

static fm_status check_count(const char *owner, const char *field, int value, fm_fault *fault) {
  if (value >= 0 && value <= FM_MAX_LENGTH) return FM_OK;
  return FM_FAIL(fault, value < 0 ? FM_ERROR_ARGUMENT : FM_ERROR_LIMIT,
                 "%s.%s is %d; expected 0 to 2^30", owner, field, value);
}

static fm_status check_aligned(const char *owner, const char *field, const void *address,
                               size_t bytes, fm_fault *fault) {
  if ((uintptr_t)address % bytes == 0) return FM_OK;
  return FM_FAIL(fault, FM_ERROR_ARGUMENT, "%s.%s is not aligned to %zu bytes", owner, field,
                 bytes);
}

fm_status fm_validate_extent(const fm_extent *extent, const char *name, fm_fault *fault) {
  FM_TRY(check_aligned(name, "starts", extent->starts, sizeof(int32_t), fault));
  FM_TRY(check_aligned(name, "lengths", extent->lengths, sizeof(int32_t), fault));
  FM_TRY(check_aligned(name, "positions", extent->positions, sizeof(int32_t), fault));
  FM_TRY(check_aligned(name, "global_lengths", extent->global_lengths, sizeof(int32_t), fault));
  FM_TRY(check_count(name, "max_length", extent->max_length, fault));
  FM_TRY(check_count(name, "position", extent->position, fault));
  FM_TRY(check_count(name, "global_length", extent->global_length, fault));
  if (!extent->reserved) return FM_OK;
  return FM_FAIL(fault, FM_ERROR_ARGUMENT, "%s.reserved must be zero", name);
}

static fm_status check_batch(const char *name, const fm_tensor *tensor, int expected,
                             const char *reason, fm_fault *fault) {
  if (tensor->sizes[0] == expected) return FM_OK;
  return FM_FAIL(fault, FM_ERROR_ARGUMENT, "%s.sizes[0] is %" PRId64 "; expected %d, %s", name,
                 tensor->sizes[0], expected, reason);
}

static int64_t longest_allowed(const fm_extent *extent, int64_t capacity) {
  return extent->max_length && extent->max_length < capacity ? extent->max_length : capacity;
}

static fm_status settle_queries(const fm_call *call, fm_shape *shape, fm_fault *fault) {
  FM_TRY(fm_validate_extent(&call->queries, "queries", fault));
  FM_TRY(check_count("fm_call", "sequence_count", call->sequence_count, fault));
  if (call->sequence_count) shape->batch = call->sequence_count;
  if (!call->queries.starts) {
    return check_batch("q", &call->q, shape->batch, "the sequence_count, as queries.starts is NULL",
                       fault);
  }
  shape->packed_queries = shape->q_len;
  shape->q_len = (int)longest_allowed(&call->queries, shape->q_len);
  return check_batch("q", &call->q, 1, "as queries.starts packs it", fault);
}

static fm_status settle_pages(const fm_call *call, fm_shape *shape, fm_fault *fault) {
  const fm_tensor *table = &call->page_table;
  if (table->rank != 2 || table->dtype != FM_I32) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "page_table is %s of rank %d; expected i32, as [B, pages]",
                   fm_dtype_label(table->dtype), table->rank);
  }
  if (call->keys.starts) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "keys.starts must be NULL with a page_table; give keys.lengths");
  }
  if (call->gradients) {
    return FM_FAIL(fault, FM_ERROR_UNSUPPORTED, "a backward pass takes no page_table");
  }
  FM_TRY(check_batch("page_table", table, shape->batch, "the number of sequences", fault));
  int64_t pages = table->sizes[1], page_size = call->k.sizes[2];
  if (pages < 0 || pages > FM_MAX_LENGTH) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "page_table.sizes[1] is %" PRId64 "; expected 0 to 2^30", pages);
  }
  if (!page_size) return FM_FAIL(fault, FM_ERROR_ARGUMENT, "k.sizes[2], the page size, is 0");
  int64_t longest = longest_allowed(&call->keys, pages * page_size);
  if (longest > FM_MAX_LENGTH) {
    return FM_FAIL(fault, FM_ERROR_LIMIT,
                   "page_table spans %" PRId64 " keys; set keys.max_length to 2^30 or less",
                   longest);
  }
  shape->kv_len = (int)longest;
  return FM_OK;
}

static fm_status settle_keys(const fm_call *call, fm_shape *shape, fm_fault *fault) {
  FM_TRY(fm_validate_extent(&call->keys, "keys", fault));
  if (call->page_table.rank) return settle_pages(call, shape, fault);
  if (!call->keys.starts) {
    return check_batch("k", &call->k, shape->batch, "the number of sequences", fault);
  }
  shape->packed_keys = shape->kv_len;
  shape->kv_len = (int)longest_allowed(&call->keys, shape->kv_len);
  return check_batch("k", &call->k, 1, "as keys.starts packs it", fault);
}

static bool ends_vary(const fm_extent *extent) {
  return extent->starts || extent->lengths || extent->positions;
}

/* `end` is the position past the last row, where it is the same for all sequences. */
static fm_status settle_global(const fm_extent *extent, const char *name, bool varies, int64_t end,
                               int *global, fm_fault *fault) {
  if (!varies && end > FM_MAX_LENGTH) {
    return FM_FAIL(fault, FM_ERROR_LIMIT, "%s.position puts the last row past 2^30", name);
  }
  *global = varies ? FM_DIM_ANY : (int)end;
  if (extent->global_length) *global = extent->global_length;
  if (extent->global_lengths) *global = FM_DIM_ANY;
  return FM_OK;
}

static fm_status settle_sequences(fm_job *job, fm_fault *fault) {
  const fm_call *call = job->call;
  fm_shape *shape = &job->shape;
  FM_TRY(settle_queries(call, shape, fault));
  FM_TRY(settle_keys(call, shape, fault));
  bool at_end = call->flags & FM_CALL_QUERIES_AT_END, keys_vary = ends_vary(&call->keys);
  int64_t key_end = (int64_t)call->keys.position + shape->kv_len;
  int64_t query_end =
      call->queries.position + (at_end && key_end > shape->q_len ? key_end : shape->q_len);
  FM_TRY(settle_global(&call->keys, "keys", keys_vary, key_end, &job->global_kv_len, fault));
  return settle_global(&call->queries, "queries",
                       ends_vary(&call->queries) || (at_end && keys_vary), query_end,
                       &job->global_q_len, fault);
}

static fm_status check_dropout(const fm_dropout *dropout, fm_fault *fault) {
  if (!(dropout->probability >= 0 && dropout->probability <= 1)) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "dropout.probability must be from 0 to 1");
  }
  FM_TRY(check_aligned("dropout", "device_seed", dropout->device_seed, sizeof(uint64_t), fault));
  return check_aligned("dropout", "device_offset", dropout->device_offset, sizeof(uint64_t), fault);
}

static fm_status check_list_sizes(const fm_job *job, fm_fault *fault) {
  const fm_shape *shape = &job->shape;
  const int64_t *sizes = job->call->key_lists.indices.sizes;
  bool is_packed = fm_call_packs_lists(job->call);
  int64_t lists =
      is_packed ? shape->packed_queries : fm_divide_up(shape->q_len, shape->query_block);
  int batch = is_packed ? 1 : shape->batch;
  /* The lists may be sized for q, where max_length says that no sequence fills it. */
  bool has_enough = sizes[2] == lists || (job->call->queries.max_length && sizes[2] > lists);
  if ((sizes[0] == 1 || sizes[0] == batch) && (sizes[1] == 1 || sizes[1] == shape->kv_heads) &&
      has_enough && sizes[3] >= 0) {
    return FM_OK;
  }
  return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                 "key_lists.indices is [%" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64
                 "]; expected [%d or 1, %d or 1, %" PRId64
                 ", entries], as [B, H_KV, lists, entries] with a query_block of %d",
                 sizes[0], sizes[1], sizes[2], sizes[3], batch, shape->kv_heads, lists,
                 shape->query_block);
}

static fm_status settle_key_lists(fm_job *job, fm_fault *fault) {
  const fm_key_lists *lists = &job->call->key_lists;
  const fm_tensor *indices = &lists->indices;
  if (!indices->rank && !lists->query_block && !lists->key_block) return FM_OK;
  if (indices->rank != 4 || (indices->dtype != FM_I32 && indices->dtype != FM_I64)) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "key_lists.indices is %s of rank %d; expected i32 or i64, as "
                   "[B, H_KV, lists, entries]",
                   fm_dtype_label(indices->dtype), indices->rank);
  }
  FM_TRY(check_count("key_lists", "query_block", lists->query_block, fault));
  FM_TRY(check_count("key_lists", "key_block", lists->key_block, fault));
  if (job->call->plan) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "a call with key_lists takes no plan");
  }
  job->shape.query_block = lists->query_block ? lists->query_block : 1;
  FM_TRY(check_list_sizes(job, fault));
  if (indices->sizes[3] > FM_MAX_LENGTH / fm_call_key_block(job->call)) {
    return FM_FAIL(fault, FM_ERROR_LIMIT, "each of key_lists names more than 2^30 keys");
  }
  job->shape.listed_keys = (int)indices->sizes[3] * fm_call_key_block(job->call);
  job->features |= FM_FEATURE_KEY_LISTS;
  return FM_OK;
}

static bool is_set(const fm_extent *extent) {
  static const fm_extent whole;
  return memcmp(extent, &whole, sizeof whole) != 0;
}

static fm_status settle_scales(fm_job *job, fm_fault *fault) {
  const fm_call *call = job->call;
  FM_TRY(fm_validate_scales(&call->q_scale, "q_scale", &call->q, job->shape.batch, fault));
  FM_TRY(fm_validate_scales(&call->k_scale, "k_scale", &call->k, job->shape.batch, fault));
  FM_TRY(fm_validate_scales(&call->v_scale, "v_scale", &call->v, job->shape.batch, fault));
  if (call->q_scale.rank == 3 || call->k_scale.rank == 3 || call->v_scale.rank == 3)
    job->features |= FM_FEATURE_TOKEN_SCALES;
  return FM_OK;
}

/* A tolerance allows tiles to be skipped, and does not demand it. For few queries the keys' norms
 * would cost as much as the attention, and with split_keys the bits must not depend on the tiles.
 */
static fm_status settle_tolerance(fm_job *job, fm_fault *fault) {
  enum { LEAST_QUERIES = 64, MOST_HEAD_DIM = 512 };
  const fm_call *call = job->call;
  if (!(call->tolerance >= 0 && call->tolerance < 1))
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "tolerance must be at least 0 and less than 1");
  bool has_plain_keys = call->q.dtype == call->k.dtype && !fm_dtype_is_quantised(call->k.dtype) &&
                        call->q.sizes[3] <= MOST_HEAD_DIM && !call->key_lists.indices.rank;
  if (call->tolerance > 0 && job->shape.q_len >= LEAST_QUERIES && !call->split_keys &&
      has_plain_keys)
    job->features |= FM_FEATURE_TOLERANCE;
  return FM_OK;
}

fm_status fm_validate_features(fm_job *job, fm_fault *fault) {
  const fm_call *call = job->call;
  if (is_set(&call->queries) || is_set(&call->keys) || call->page_table.rank ||
      (call->flags & FM_CALL_QUERIES_AT_END)) {
    job->features |= FM_FEATURE_RAGGED;
  }
  if (job->features || call->sequence_count) FM_TRY(settle_sequences(job, fault));
  FM_TRY(settle_scales(job, fault));
  FM_TRY(settle_key_lists(job, fault));
  if (call->dropout.probability != 0) {
    FM_TRY(check_dropout(&call->dropout, fault));
    job->features |= FM_FEATURE_DROPOUT;
  }
  FM_TRY(check_count("fm_call", "spare_multiprocessors", call->spare_multiprocessors, fault));
  FM_TRY(settle_tolerance(job, fault));
  FM_TRY(check_count("fm_call", "split_keys", call->split_keys, fault));
  if (!call->gradients) {
    job->shape.split_keys = call->split_keys;
    if (call->max_scores.rank) job->features |= FM_FEATURE_MAX_SCORES;
    return FM_OK;
  }
  if (call->gradients->flags & ~(uint64_t)FM_GRADIENTS_DETERMINISTIC) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "gradients.flags is not made of FM_GRADIENTS_* flags");
  }
  job->features |= FM_FEATURE_BACKWARD;
  if (call->gradients->flags & FM_GRADIENTS_DETERMINISTIC)
    job->features |= FM_FEATURE_DETERMINISTIC;
  return FM_OK;
}
