#include "runtime/args/validate_append.h"

#include <inttypes.h>

#include "base/integer.h"
#include "runtime/args/dtypes.h"
#include "runtime/args/validate.h"
#include "runtime/args/validate_features.h"

#define REFUSE(...) FM_FAIL(fault, FM_ERROR_ARGUMENT, __VA_ARGS__)
#define SIZES(...) ((const int64_t[]){__VA_ARGS__})

enum { ANY = FM_DIM_ANY };

static fm_status check_options(const fm_append_desc *desc, fm_fault *fault) {
  if (desc->flags & ~(uint32_t)(FM_APPEND_INTERLEAVED | FM_APPEND_AFTER_LENGTHS)) {
    return REFUSE("flags is 0x%x, which is not made of FM_APPEND_* flags", desc->flags);
  }
  if ((desc->flags & FM_APPEND_AFTER_LENGTHS) && !desc->keys.lengths) {
    return REFUSE("FM_APPEND_AFTER_LENGTHS needs keys.lengths");
  }
  if (desc->backend < FM_BACKEND_GPU || desc->backend > FM_BACKEND_CPU) {
    return REFUSE("fm_append_desc.backend is %d, which is no fm_backend", desc->backend);
  }
  if (desc->sequence_count < 0 || desc->sequence_count > FM_MAX_LENGTH) {
    return REFUSE("sequence_count is %d; expected 0 to 2^30", desc->sequence_count);
  }
  FM_TRY(fm_validate_extent(&desc->queries, "queries", fault));
  return fm_validate_extent(&desc->keys, "keys", fault);
}

static fm_status check_float(const fm_tensor *tensor, const char *name, fm_fault *fault) {
  if (!tensor->rank || fm_dtype_is_float(tensor->dtype)) return FM_OK;
  return REFUSE("%s is %s; expected bf16, f16 or f32", name, fm_dtype_label(tensor->dtype));
}

static fm_status check_new_rows(fm_append_job *job, fm_fault *fault) {
  const fm_append_desc *desc = &job->desc;
  const int64_t *k = desc->k.sizes;
  bool is_packed = desc->queries.starts;
  int64_t batch = is_packed ? 1 : desc->sequence_count ? desc->sequence_count : ANY;
  FM_TRY(check_float(&desc->k, "k", fault));
  FM_TRY(fm_validate_operand(&desc->k, "k",
                             is_packed ? "[1, H_KV, all new rows, D]" : "[B, H_KV, new rows, D]", 4,
                             desc->k.dtype, SIZES(batch, ANY, ANY, ANY), false, fault));
  job->sequences = desc->sequence_count ? desc->sequence_count : (int)k[0];
  bool is_cut = is_packed && desc->queries.max_length && desc->queries.max_length < k[2];
  job->most_new = is_cut ? desc->queries.max_length : (int)k[2];
  if (!desc->v.rank != !desc->v_cache.rank) return REFUSE("give both of v and v_cache, or neither");
  if (!desc->v.rank) return FM_OK;
  return fm_validate_operand(&desc->v, "v", "[B, H_KV, new rows, D_V]", 4, desc->k.dtype,
                             SIZES(k[0], k[1], k[2], ANY), false, fault);
}

static fm_status check_cache(fm_append_job *job, fm_fault *fault) {
  const fm_append_desc *desc = &job->desc;
  const int64_t *k = desc->k.sizes, *cache = desc->k_cache.sizes;
  bool is_paged = desc->page_table.rank;
  int64_t batch = is_paged ? ANY : desc->keys.starts ? 1 : job->sequences;
  int stored = desc->k_cache.dtype;
  if (!fm_dtype_is_quantised(stored) && !(desc->k.dtype == FM_F32 && fm_dtype_is_float(stored)))
    stored = desc->k.dtype;
  FM_TRY(fm_validate_operand(&desc->k_cache, "k_cache",
                             is_paged ? "[pool pages, H_KV, page size, D]" : "[B, H_KV, rows, D]",
                             4, stored, SIZES(batch, k[1], ANY, k[3]), true, fault));
  if (desc->v.rank) {
    FM_TRY(fm_validate_operand(&desc->v_cache, "v_cache", "k_cache's sizes, with D_V", 4, stored,
                               SIZES(cache[0], k[1], cache[2], desc->v.sizes[3]), true, fault));
  }
  int64_t capacity = cache[2];
  if (is_paged) {
    if (desc->keys.starts)
      return REFUSE("keys.starts must be NULL with a page_table; give keys.lengths");
    if (!cache[2]) return REFUSE("k_cache.sizes[2], the page size, is 0");
    FM_TRY(fm_validate_operand(&desc->page_table, "page_table", "[B, pages]", 2, FM_I32,
                               SIZES(job->sequences, ANY), false, fault));
    capacity *= desc->page_table.sizes[1];
  }
  bool is_cut = (is_paged || desc->keys.starts) && desc->keys.max_length;
  job->capacity = (int)fm_clamp(capacity, 0, is_cut ? desc->keys.max_length : FM_MAX_LENGTH);
  if (desc->queries.starts || desc->queries.lengths || job->most_new <= job->capacity) return FM_OK;
  return REFUSE("each sequence has %d new rows, but room for only %d", job->most_new,
                job->capacity);
}

static fm_status check_scales(const fm_append_job *job, const fm_tensor *scales, const char *name,
                              const fm_tensor *cache, fm_fault *fault) {
  if (!scales->rank) return FM_OK;
  if (!cache->rank) return REFUSE("%s needs its cache", name);
  FM_TRY(fm_validate_scales(scales, name, cache, job->sequences, fault));
  return fm_validate_operand(scales, name, "the scales of a cache", scales->rank, FM_F32,
                             scales->sizes, scales->rank == 3, fault);
}

static fm_status check_tables(fm_append_job *job, fm_fault *fault) {
  const fm_append_desc *desc = &job->desc;
  const char *layout = "[positions, R / 2]";
  const int64_t *sizes = desc->cos.sizes;
  FM_TRY(check_float(&desc->cos, "cos", fault));
  FM_TRY(fm_validate_operand(&desc->cos, "cos", layout, 2, desc->cos.dtype, SIZES(ANY, ANY), false,
                             fault));
  FM_TRY(fm_validate_operand(&desc->sin, "sin", layout, 2, desc->cos.dtype, sizes, false, fault));
  if (fm_tensor_is_empty(&desc->cos)) return REFUSE("cos and sin are empty");
  if (desc->rotary_start < 0 || desc->rotary_start + 2 * sizes[1] > desc->k.sizes[3]) {
    return REFUSE("cos and sin rotate %" PRId64 " columns from column %d, but k has %" PRId64
                  "; they are %s",
                  2 * sizes[1], desc->rotary_start, desc->k.sizes[3], layout);
  }
  job->rotary_pairs = (int)sizes[1];
  const fm_extent *keys = &desc->keys;
  bool host_knows = !desc->positions.rank && !desc->queries.positions && !keys->positions &&
                    !keys->lengths && !keys->starts;
  int64_t end = (int64_t)desc->queries.position + keys->position + job->capacity;
  if (!host_knows || end <= sizes[0]) return FM_OK;
  return REFUSE("cos and sin have %" PRId64 " positions, but the new rows end at %" PRId64,
                sizes[0], end);
}

static fm_status check_rotary(fm_append_job *job, fm_fault *fault) {
  fm_append_desc *desc = &job->desc;
  const int64_t *k = desc->k.sizes;
  if (desc->q_out.rank && !desc->q.rank) return REFUSE("q_out needs q");
  if (!desc->cos.rank && !desc->sin.rank) {
    bool rotates = desc->q.rank || desc->positions.rank || desc->rotary_start ||
                   (desc->flags & FM_APPEND_INTERLEAVED);
    return rotates ? REFUSE("q, positions, rotary_start and FM_APPEND_INTERLEAVED need cos and sin")
                   : FM_OK;
  }
  FM_TRY(check_tables(job, fault));
  if (desc->positions.rank) {
    FM_TRY(fm_validate_operand(&desc->positions, "positions", "[B, new rows]", 2, FM_I32,
                               SIZES(k[0], k[2]), false, fault));
  }
  if (!desc->q.rank) return FM_OK;
  const char *layout = "[B, H, new rows, D]";
  FM_TRY(fm_validate_operand(&desc->q, "q", layout, 4, desc->k.dtype, SIZES(k[0], ANY, k[2], k[3]),
                             !desc->q_out.rank, fault));
  if (!desc->q_out.rank) desc->q_out = desc->q;
  return fm_validate_operand(&desc->q_out, "q_out", layout, 4, desc->k.dtype, desc->q.sizes, true,
                             fault);
}

enum { TENSOR_COUNT = 12, FIRST_SCALES = 7, FIRST_WRITTEN = 9 };

typedef struct append_tensors {
  struct {
    const char *name;
    const fm_tensor *tensor;
  } all[TENSOR_COUNT];
} append_tensors;

static append_tensors tensors_of(const fm_append_desc *desc) {
#define NAMED(field) \
  { #field, &desc->field }
  return (append_tensors){{NAMED(q), NAMED(k), NAMED(v), NAMED(page_table), NAMED(cos), NAMED(sin),
                           NAMED(positions), NAMED(k_scale), NAMED(v_scale), NAMED(k_cache),
                           NAMED(v_cache), NAMED(q_out)}};
}

static fm_status check_written_apart(const fm_append_desc *desc, fm_fault *fault) {
  append_tensors list = tensors_of(desc);
  for (int i = FIRST_SCALES; i < TENSOR_COUNT; i++) {
    for (int j = 0; j < i; j++) {
      const fm_tensor *written = list.all[i].tensor, *other = list.all[j].tensor;
      if (i < FIRST_WRITTEN && written->rank != 3 && (j < FIRST_SCALES || other->rank != 3))
        continue; /* both are only read */
      bool in_place = written == &desc->q_out && other == &desc->q;
      if (in_place ? fm_tensor_clobbers(written, other) : fm_tensors_collide(written, other)) {
        return REFUSE("%s overlaps %s%s", list.all[i].name, list.all[j].name,
                      written == &desc->v_cache && other == &desc->k_cache
                          ? "; for a latent cache, leave v and v_cache out"
                          : "");
      }
    }
  }
  return FM_OK;
}

fm_status fm_validate_append(const fm_append_desc *given, fm_append_job *job, fm_fault *fault) {
  job->rotary_pairs = 0;
  FM_TRY(fm_descriptor_read(&job->desc, sizeof job->desc, given, "fm_append_desc", fault));
  FM_TRY(check_options(&job->desc, fault));
  FM_TRY(check_new_rows(job, fault));
  FM_TRY(check_cache(job, fault));
  FM_TRY(check_scales(job, &job->desc.k_scale, "k_scale", &job->desc.k_cache, fault));
  FM_TRY(check_scales(job, &job->desc.v_scale, "v_scale", &job->desc.v_cache, fault));
  FM_TRY(check_rotary(job, fault));
  return check_written_apart(&job->desc, fault);
}

fm_status fm_check_append_reach(const fm_context *context, const fm_append_desc *desc,
                                fm_fault *fault) {
  append_tensors list = tensors_of(desc);
  for (int i = 0; i < TENSOR_COUNT; i++) {
    const fm_tensor *tensor = list.all[i].tensor;
    if (!tensor->rank || fm_tensor_is_empty(tensor)) continue;
    FM_TRY(fm_context_check_reach(context, tensor->data, desc->stream, list.all[i].name, fault));
  }
#define CHECK_ARRAY(field) \
  FM_TRY(fm_context_check_reach(context, desc->field, desc->stream, #field, fault))
  CHECK_ARRAY(queries.starts);
  CHECK_ARRAY(queries.lengths);
  CHECK_ARRAY(queries.positions);
  CHECK_ARRAY(keys.starts);
  CHECK_ARRAY(keys.lengths);
  CHECK_ARRAY(keys.positions);
  return FM_OK;
}
