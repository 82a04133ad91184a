/* Refuses a bad call before anything runs, and names the argument at fault. */
#include "runtime/args/validate.h"

#include <inttypes.h>
#include <math.h>

#include "runtime/args/dtypes.h"
#include "runtime/args/validate_features.h"

enum {
  KNOWN_CALL_FLAGS =
      FM_CALL_NO_SINK | FM_CALL_LITERAL_SCALE | FM_CALL_QUERIES_AT_END | FM_CALL_FILL_GAPS
};

const char *fm_dtype_label(int dtype) {
  const char *name = fm_dtype_name((fm_dtype)dtype);
  return name ? name : "an unknown dtype";
}

bool fm_tensor_is_empty(const fm_tensor *tensor) {
  for (int i = 0; i < tensor->rank; i++) {
    if (!tensor->sizes[i]) return true;
  }
  return false;
}

bool fm_tensor_clobbers(const fm_tensor *result, const fm_tensor *part) {
  if (!fm_tensors_collide(result, part)) return false;
  bool same = result->dtype == part->dtype && result->rank == part->rank;
  for (int i = 0; same && i < part->rank; i++) {
    same = part->sizes[i] == 1 || result->strides[i] == part->strides[i];
  }
  return !same;
}

static uint64_t stride_length(int64_t stride) {
  return stride < 0 ? -(uint64_t)stride : (uint64_t)stride;
}

fm_status fm_validate_memory(const fm_tensor *tensor, const char *name, fm_fault *fault) {
  const uint64_t largest_reach = UINT64_C(1) << 56;
  bool too_far = false;
  for (int i = 0; i < tensor->rank; i++) {
    if (tensor->sizes[i] < 0) {
      return FM_FAIL(fault, FM_ERROR_ARGUMENT, "%s.sizes[%d] is %" PRId64 "; expected 0 or more",
                     name, i, tensor->sizes[i]);
    }
    uint64_t reach = 0;
    too_far |= __builtin_mul_overflow((uint64_t)tensor->sizes[i] - 1,
                                      stride_length(tensor->strides[i]), &reach);
    too_far |= reach > largest_reach;
  }
  if (fm_tensor_is_empty(tensor)) return FM_OK;
  if (too_far) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "%s.strides reach past any address space", name);
  }
  if (!tensor->data) return FM_FAIL(fault, FM_ERROR_ARGUMENT, "%s.data is NULL", name);
  size_t alignment = fm_dtype_size((fm_dtype)tensor->dtype);
  if ((uintptr_t)tensor->data & (alignment - 1)) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "%s.data is not aligned to %zu bytes, the size of %s",
                   name, alignment, fm_dtype_label(tensor->dtype));
  }
  return FM_OK;
}

/* How a tensor of a call is described in messages. */
typedef struct tensor_role {
  const char *name;
  int rank;
  const char *layout;
} tensor_role;

static const tensor_role q_role = {"q", 4, "[B, H, Q_LEN, D]"};
static const tensor_role k_role = {"k", 4, "[B, H_KV, KV_LEN, D]"};
static const tensor_role v_role = {"v", 4, "[B, H_KV, KV_LEN, D_V]"};

/* Holds a tensor to a dtype, and to each expected size that is not FM_DIM_ANY. */
static fm_status check_role(const fm_tensor *tensor, const tensor_role *role, int dtype,
                            const int64_t *expected, fm_fault *fault) {
  if (tensor->rank != role->rank) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "%s has rank %d; expected %d, as %s", role->name,
                   tensor->rank, role->rank, role->layout);
  }
  if (tensor->dtype != dtype) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "%s is %s; expected %s", role->name,
                   fm_dtype_label(tensor->dtype), fm_dtype_label(dtype));
  }
  for (int i = 0; i < role->rank; i++) {
    int64_t size = tensor->sizes[i];
    if (expected[i] != FM_DIM_ANY && size != expected[i]) {
      return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                     "%s.sizes[%d] is %" PRId64 "; expected %" PRId64 ", as %s is %s", role->name,
                     i, size, expected[i], role->name, role->layout);
    }
    int least = i == 3 ? 1 : 0;
    if (size < least || size > FM_MAX_LENGTH) {
      fm_status status = size < least ? FM_ERROR_ARGUMENT : FM_ERROR_LIMIT;
      return FM_FAIL(fault, status, "%s.sizes[%d] is %" PRId64 "; expected %d to 2^30", role->name,
                     i, size, least);
    }
  }
  return FM_OK;
}

static fm_status check_inputs(const fm_call *call, fm_fault *fault) {
  const int64_t any = FM_DIM_ANY, *q = call->q.sizes, *k = call->k.sizes;
  int dtype = call->q.dtype;
  FM_TRY(check_role(&call->q, &q_role, dtype, (const int64_t[]){any, any, any, any}, fault));
  int kv_dtype = call->k.rank == 4 ? call->k.dtype : dtype;
  FM_TRY(fm_validate_dtypes(dtype, kv_dtype, call->gradients != NULL, fault));
  bool is_plain = !call->queries.starts && !call->keys.starts && !call->page_table.rank;
  FM_TRY(check_role(&call->k, &k_role, kv_dtype,
                    (const int64_t[]){is_plain ? q[0] : any, any, any, q[3]}, fault));
  FM_TRY(check_role(&call->v, &v_role, kv_dtype, (const int64_t[]){k[0], k[1], k[2], any}, fault));
  int heads = (int)q[1], kv_heads = (int)k[1];
  if (kv_heads ? heads % kv_heads : heads) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "q has %d heads, which is not a multiple of the %d of k and v", heads, kv_heads);
  }
  return FM_OK;
}

fm_status fm_validate_shape(const fm_call *call, fm_call_copy *storage, fm_job *job,
                            fm_fault *fault) {
  FM_REQUIRE(fault, call);
  FM_TRY(fm_call_read(&call, storage, fault));
  if (call->flags & ~(uint32_t)KNOWN_CALL_FLAGS) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "flags is 0x%x, which is not made of FM_CALL_* flags",
                   call->flags);
  }
  if (!isfinite(call->scale)) return FM_FAIL(fault, FM_ERROR_ARGUMENT, "scale is not finite");
  FM_TRY(check_inputs(call, fault));
  const int64_t *q = call->q.sizes, *k = call->k.sizes;
  bool has_scale = call->scale != 0 || (call->flags & FM_CALL_LITERAL_SCALE);
  *job = (fm_job){.call = call,
                  .shape = {.batch = (int)q[0],
                            .heads = (int)q[1],
                            .kv_heads = (int)k[1],
                            .q_len = (int)q[2],
                            .kv_len = (int)k[2]},
                  .scale = has_scale ? call->scale : (float)(1 / sqrt((double)q[3])),
                  .global_q_len = (int)q[2],
                  .global_kv_len = (int)k[2]};
  return fm_validate_features(job, fault);
}

/* Each dimension must step over all that the finer ones span. */
static bool overlaps_itself(const fm_tensor *tensor) {
  for (int i = 0; i < tensor->rank; i++) {
    if (tensor->sizes[i] < 2) continue;
    uint64_t step = stride_length(tensor->strides[i]), finer_span = 0;
    for (int j = 0; j < tensor->rank; j++) {
      uint64_t other = stride_length(tensor->strides[j]);
      if (j != i && other <= step) finer_span += other * (uint64_t)(tensor->sizes[j] - 1);
    }
    if (step <= finer_span) return true;
  }
  return false;
}

static fm_status check_operand(const fm_tensor *tensor, const tensor_role *role, int dtype,
                               const int64_t *sizes, bool is_written, fm_fault *fault) {
  FM_TRY(check_role(tensor, role, dtype, sizes, fault));
  FM_TRY(fm_validate_memory(tensor, role->name, fault));
  if (!is_written || fm_tensor_is_empty(tensor) || !overlaps_itself(tensor)) return FM_OK;
  return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                 "%s overlaps itself: each stride must step over the dimensions inside it",
                 role->name);
}

fm_status fm_validate_operand(const fm_tensor *tensor, const char *name, const char *layout,
                              int rank, int dtype, const int64_t *sizes, bool is_written,
                              fm_fault *fault) {
  return check_operand(tensor, &(tensor_role){name, rank, layout}, dtype, sizes, is_written, fault);
}

fm_status fm_validate_result(const fm_tensor *tensor, const char *name, int rank, int dtype,
                             const int64_t *sizes, bool is_written, fm_fault *fault) {
  tensor_role role = {name, rank, rank == 4 ? "[B, H, Q_LEN, D_V]" : "[B, H, Q_LEN]"};
  return check_operand(tensor, &role, dtype, sizes, is_written, fault);
}

typedef struct named_tensor {
  const char *name;
  const fm_tensor *tensor;
} named_tensor;

const char *fm_output_at(const fm_call *call, const fm_tensor *tensor) {
  const fm_gradients *gradients = call->gradients;
  if (!gradients) {
    if (fm_tensors_collide(&call->out, tensor)) return "out";
    if (fm_tensors_collide(&call->max_scores, tensor)) return "max_scores";
    return fm_tensors_collide(&call->lse, tensor) ? "lse" : NULL;
  }
  if (fm_tensors_collide(&gradients->dq, tensor)) return "dq";
  if (fm_tensors_collide(&gradients->dk, tensor)) return "dk";
  return fm_tensors_collide(&gradients->dv, tensor) ? "dv" : NULL;
}

static fm_status check_apart(const named_tensor *tensors, int first_written, int count,
                             fm_fault *fault) {
  for (int i = first_written; i < count; i++) {
    for (int j = 0; j < i; j++) {
      if (fm_tensors_collide(tensors[i].tensor, tensors[j].tensor)) {
        return FM_FAIL(fault, FM_ERROR_ARGUMENT, "%s overlaps %s", tensors[i].name,
                       tensors[j].name);
      }
    }
  }
  return FM_OK;
}

static int dtype_for(const fm_tensor *tensor, const fm_call *call, bool allow_f32) {
  return allow_f32 && tensor->dtype == FM_F32 ? FM_F32 : fm_out_dtype(call->q.dtype, tensor->dtype);
}

static fm_status check_gradients(const fm_call *call, bool allow_f32, fm_fault *fault) {
  const fm_gradients *given = call->gradients;
  const int64_t *sizes = call->out.sizes;
  FM_TRY(fm_validate_result(&given->dout, "dout", 4, dtype_for(&given->dout, call, allow_f32),
                            sizes, false, fault));
  if (given->dlse.rank) {
    FM_TRY(fm_validate_result(&given->dlse, "dlse", 3, FM_F32, sizes, false, fault));
  }
  const named_tensor all[] = {{"q", &call->q},        {"k", &call->k},     {"v", &call->v},
                              {"out", &call->out},    {"lse", &call->lse}, {"dout", &given->dout},
                              {"dlse", &given->dlse}, {"dq", &given->dq},  {"dk", &given->dk},
                              {"dv", &given->dv}};
  const tensor_role *roles[] = {&q_role, &k_role, &v_role};
  enum { COUNT = sizeof all / sizeof *all, FIRST_WRITTEN = COUNT - 3 };
  for (int i = 0; i < 3; i++) {
    named_tensor gradient = all[FIRST_WRITTEN + i];
    tensor_role role = {gradient.name, 4, roles[i]->layout};
    FM_TRY(check_operand(gradient.tensor, &role, dtype_for(gradient.tensor, call, allow_f32),
                         all[i].tensor->sizes, true, fault));
  }
  return check_apart(all, FIRST_WRITTEN, COUNT, fault);
}

fm_status fm_validate_tensors(const fm_job *job, bool allow_f32_out, fm_fault *fault) {
  const fm_call *call = job->call;
  FM_TRY(fm_validate_memory(&call->q, "q", fault));
  FM_TRY(fm_validate_memory(&call->k, "k", fault));
  FM_TRY(fm_validate_memory(&call->v, "v", fault));
  if (call->page_table.rank) FM_TRY(fm_validate_memory(&call->page_table, "page_table", fault));
  if (call->q_scale.rank) FM_TRY(fm_validate_memory(&call->q_scale, "q_scale", fault));
  if (call->k_scale.rank) FM_TRY(fm_validate_memory(&call->k_scale, "k_scale", fault));
  if (call->v_scale.rank) FM_TRY(fm_validate_memory(&call->v_scale, "v_scale", fault));
  const fm_tensor *lists = &call->key_lists.indices;
  if (lists->rank) FM_TRY(fm_validate_memory(lists, "key_lists.indices", fault));
  const char *on_lists = lists->rank ? fm_output_at(call, lists) : NULL;
  if (on_lists) return FM_FAIL(fault, FM_ERROR_ARGUMENT, "%s overlaps key_lists.indices", on_lists);
  const int64_t *q = call->q.sizes, sizes[] = {q[0], q[1], q[2], call->v.sizes[3]};
  bool is_forward = !call->gradients;
  FM_TRY(fm_validate_result(&call->out, "out", 4, dtype_for(&call->out, call, allow_f32_out), sizes,
                            is_forward, fault));
  if (call->lse.rank) {
    FM_TRY(fm_validate_result(&call->lse, "lse", 3, FM_F32, sizes, is_forward, fault));
  } else if (!is_forward && !job->no_softmax) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "a backward pass needs the lse of its forward pass");
  }
  if (!is_forward) return check_gradients(call, allow_f32_out, fault);
  if (call->max_scores.rank) {
    FM_TRY(fm_validate_result(&call->max_scores, "max_scores", 3, FM_F32, sizes, true, fault));
  }
  const named_tensor all[] = {{"q", &call->q},
                              {"k", &call->k},
                              {"v", &call->v},
                              {"q_scale", &call->q_scale},
                              {"k_scale", &call->k_scale},
                              {"v_scale", &call->v_scale},
                              {"out", &call->out},
                              {"lse", &call->lse},
                              {"max_scores", &call->max_scores}};
  return check_apart(all, 6, sizeof all / sizeof *all, fault);
}
