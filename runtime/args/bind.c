/* Matches bindings to declarations, checks each, and packs them into words. */
#include "runtime/args/bind.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/spelling.h"
#include "runtime/args/validate.h"

static fm_status refuse_name(const fm_interface *interface, const char *name, fm_fault *fault) {
  fm_spelling spelling = {.typed = name};
  for (int i = 0; i < interface->count; i++) {
    fm_spelling_offer(&spelling, interface->declarations[i].name);
  }
  if (spelling.best) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "the mod declares no parameter or tensor '%s'; did you mean '%s'?", name,
                   spelling.best);
  }
  return FM_FAIL(fault, FM_ERROR_ARGUMENT, "the mod declares no parameter or tensor '%s'", name);
}

/* Starts after the last match, so that bindings in declared order cost one comparison each. */
static int find_declaration(const fm_interface *interface, const char *name, int start) {
  for (int i = 0; i < interface->count; i++) {
    int index = start + i < interface->count ? start + i : start + i - interface->count;
    if (strcmp(interface->declarations[index].name, name) == 0) return index;
  }
  return -1;
}

static fm_status match_names(const fm_interface *interface, const fm_call *call,
                             const fm_binding **matched, fm_fault *fault) {
  for (int i = 0; i < interface->count; i++) matched[i] = NULL;
  if (call->binding_count && !call->bindings) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "bindings is NULL, but binding_count is %zu",
                   call->binding_count);
  }
  int index = -1;
  for (size_t i = 0; i < call->binding_count; i++) {
    const char *name = call->bindings[i].name;
    if (!name) return FM_FAIL(fault, FM_ERROR_ARGUMENT, "bindings[%zu].name is NULL", i);
    index = find_declaration(interface, name, index + 1);
    if (index < 0) return refuse_name(interface, name, fault);
    if (matched[index]) return FM_FAIL(fault, FM_ERROR_ARGUMENT, "'%s' is bound twice", name);
    matched[index] = &call->bindings[i];
  }
  return FM_OK;
}

static fm_status pack_parameter(const fm_declaration *declared, const fm_binding *binding,
                                fm_word *word, fm_fault *fault) {
  double value = binding->value;
  const char *expected = NULL;
  if (binding->tensor) {
    expected = "a value, not a tensor";
  } else if (declared->dtype == FM_F32) {
    word->f = (float)value;
    if (isinf(word->f) && !isinf(value)) expected = "a number within the range of a 32-bit float";
  } else if (declared->dtype == FM_BOOL) {
    word->i = value == 1;
    if (value != 0 && value != 1) expected = "0 or 1, as it is a bool";
  } else {
    if (value >= INT32_MIN && value <= INT32_MAX) word->i = (long long)value;
    if ((double)word->i != value) expected = "a whole number that fits 32 bits";
  }
  if (!expected) return FM_OK;
  return FM_FAIL(fault, FM_ERROR_ARGUMENT, "parameter '%s' must be %s", declared->name, expected);
}

fm_scope fm_job_scope(const fm_job *job) {
  const fm_shape *shape = &job->shape;
  return (fm_scope){job->words,
                    shape->batch,
                    shape->heads,
                    shape->kv_heads,
                    job->global_q_len == FM_DIM_ANY ? shape->q_len : job->global_q_len,
                    job->global_kv_len == FM_DIM_ANY ? shape->kv_len : job->global_kv_len,
                    .head_dim = (int)job->call->q.sizes[3]};
}

static fm_status pack_default(const fm_interface *interface, int index, const fm_job *job,
                              fm_word *word, fm_fault *fault) {
  const fm_declaration *declared = &interface->declarations[index];
  if (!declared->has_default) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "parameter '%s' is not bound, and has no default",
                   declared->name);
  }
  fm_scope scope = fm_job_scope(job);
  FM_TRY(interface->formula(interface->user, index, FM_THE_DEFAULT, &scope, word, fault));
  if (declared->dtype == FM_I32 && (word->i < INT32_MIN || word->i > INT32_MAX)) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "the default of parameter '%s' is %lld here, which does not fit 32 bits",
                   declared->name, word->i);
  }
  return FM_OK;
}

fm_status fm_expected_size(const fm_interface *interface, int index, int axis, const fm_job *job,
                           const fm_arguments *arguments, int64_t *size, fm_fault *fault) {
  const fm_shape *shape = &job->shape;
  int64_t dim = interface->declarations[index].dims[axis];
  /* In the order of FM_DIM_ANY to FM_DIM_COMPUTED. */
  const int sizes[] = {FM_DIM_ANY,        shape->batch,       shape->heads, shape->kv_heads,
                       job->global_q_len, job->global_kv_len, FM_DIM_ANY};
  *size = dim >= 0 ? dim : sizes[FM_DIM_ANY - dim];
  if (dim != FM_DIM_COMPUTED || arguments->first_lacking < index) return FM_OK;
  fm_scope scope = fm_job_scope(job);
  scope.q_len = job->global_q_len;
  scope.kv_len = job->global_kv_len;
  fm_word word = {0};
  FM_TRY(interface->formula(interface->user, index, axis, &scope, &word, fault));
  *size = word.i;
  return FM_OK;
}

static fm_status check_dimension(const fm_declaration *declared, int i, int64_t size,
                                 int64_t expected, fm_fault *fault) {
  if (size == expected || expected == FM_DIM_ANY) return FM_OK;
  /* In the order of FM_DIM_B to FM_DIM_COMPUTED. */
  static const char *const names[] = {
      "B = ", "H = ", "H_KV = ", "Q_LEN = ", "KV_LEN = ", "its formula's "};
  int64_t dim = declared->dims[i];
  return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                 "dimension %d of tensor '%s' has size %" PRId64 "; expected %s%" PRId64, i,
                 declared->name, size, dim >= 0 ? "" : names[FM_DIM_B - dim], expected);
}

static fm_status pack_tensor(const fm_interface *interface, int index, const fm_job *job,
                             const fm_arguments *arguments, fm_word *words, fm_fault *fault) {
  const fm_declaration *declared = &interface->declarations[index];
  const fm_tensor *tensor = arguments->tensors[index];
  const char *name = declared->name;
  if (!tensor) return FM_FAIL(fault, FM_ERROR_ARGUMENT, "tensor '%s' is not bound", name);
  if (tensor->dtype != declared->dtype) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "tensor '%s' is %s; expected %s", name,
                   fm_dtype_label(tensor->dtype), fm_dtype_label(declared->dtype));
  }
  if (tensor->rank != declared->rank) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "tensor '%s' has rank %d; expected %d", name,
                   tensor->rank, declared->rank);
  }
  words[0].address = tensor->data;
  for (int i = 0; i < tensor->rank; i++) {
    int64_t expected = 0;
    FM_TRY(fm_expected_size(interface, index, i, job, arguments, &expected, fault));
    FM_TRY(check_dimension(declared, i, tensor->sizes[i], expected, fault));
    words[1 + i].i = tensor->sizes[i];
    words[1 + tensor->rank + i].i = tensor->strides[i];
  }
  return fm_validate_memory(tensor, name, fault);
}

fm_status fm_find_learned(const fm_interface *interface, const char *name, int *index,
                          fm_fault *fault) {
  if (!name) return FM_FAIL(fault, FM_ERROR_ARGUMENT, "a name in learned is NULL");
  *index = find_declaration(interface, name, 0);
  if (*index < 0) return refuse_name(interface, name, fault);
  const fm_declaration *declared = &interface->declarations[*index];
  if (declared->rank && fm_dtype_is_float(declared->dtype)) return FM_OK;
  return FM_FAIL(
      fault, FM_ERROR_ARGUMENT,
      "'%s' has no gradient, as it is not a float tensor; declare a learned scalar as f32[1]",
      name);
}

/* `bound` is NULL where the use reads no memory. */
static fm_status check_gradient(const fm_declaration *declared, const fm_tensor *gradient,
                                const fm_tensor *bound, fm_fault *fault) {
  bool fits = gradient && gradient->dtype == FM_F32 && gradient->rank == declared->rank;
  int64_t stride = 1;
  for (int i = declared->rank - 1; fits && i >= 0; i--) {
    int64_t size = gradient->sizes[i];
    fits = size >= 0 && (!bound || size == bound->sizes[i]) &&
           (size == 1 || gradient->strides[i] == stride || fm_tensor_is_empty(gradient)) &&
           !__builtin_mul_overflow(stride, size, &stride);
  }
  if (!fits) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "the gradient of '%s' must be a contiguous f32 tensor with its sizes",
                   declared->name);
  }
  if (!bound || fm_tensor_is_empty(gradient)) return FM_OK;
  if (gradient->data && (uintptr_t)gradient->data % sizeof(float) == 0) {
    return fm_validate_memory(gradient, declared->name, fault);
  }
  return FM_FAIL(fault, FM_ERROR_ARGUMENT, "the gradient of '%s' needs memory, aligned to 4 bytes",
                 declared->name);
}

static fm_status bind_learned(const fm_interface *interface, fm_job *job, fm_arguments *arguments,
                              fm_fault *fault) {
  const fm_gradients *gradients = job->call->gradients;
  if (gradients->learned_count) FM_REQUIRE(fault, gradients->learned);
  for (int i = 0; i < interface->count; i++) arguments->learned[i] = NULL;
  job->learned = arguments->learned;
  for (size_t i = 0; i < gradients->learned_count; i++) {
    const fm_binding *wanted = &gradients->learned[i];
    int index = 0;
    FM_TRY(fm_find_learned(interface, wanted->name, &index, fault));
    if (arguments->learned[index]) {
      return FM_FAIL(fault, FM_ERROR_ARGUMENT, "'%s' is learned twice", wanted->name);
    }
    FM_TRY(check_gradient(&interface->declarations[index], wanted->tensor,
                          arguments->tensors[index], fault));
    arguments->learned[index] = wanted->tensor;
  }
  return FM_OK;
}

static fm_status check_needs_no_softmax(const fm_call *call, fm_fault *fault) {
  const char *name = NULL;
  if (call->gradients && call->gradients->dlse.rank) name = "dlse";
  if (call->tolerance != 0) name = "tolerance";
  if (call->max_scores.rank) name = "max_scores";
  if (call->lse.rank) name = "lse";
  if (!name) return FM_OK;
  return FM_FAIL(fault, FM_ERROR_ARGUMENT, "a mod with weight_mod has no softmax, and so no %s",
                 name);
}

fm_status fm_bind_call(const fm_interface *interface, fm_needs needs, fm_job *job,
                       fm_arguments *arguments, fm_fault *fault) {
  const fm_binding *matched[FM_MAX_WORDS];
  FM_TRY(match_names(interface, job->call, matched, fault));
  if (interface->no_softmax) FM_TRY(check_needs_no_softmax(job->call, fault));
  job->no_softmax = interface->no_softmax;
  arguments->lacks_parameter = false;
  arguments->first_lacking = interface->count;
  job->words = arguments->words;
  job->declaration_count = interface->count;
  fm_word *word = arguments->words;
  for (int i = 0; i < interface->count; i++) {
    const fm_declaration *declared = &interface->declarations[i];
    arguments->tensors[i] = NULL;
    word->i = 0;
    bool ignored = (needs.tensors && !needs.tensors[i]) || (needs.tensors_optional && !matched[i]);
    if (declared->rank && ignored) {
      if (i < arguments->first_lacking) arguments->first_lacking = i;
      memset(word, 0, (size_t)fm_declaration_words(declared) * sizeof *word);
    } else if (declared->rank) {
      arguments->tensors[i] = matched[i] ? matched[i]->tensor : NULL;
      FM_TRY(pack_tensor(interface, i, job, arguments, word, fault));
    } else if (matched[i]) {
      FM_TRY(pack_parameter(declared, matched[i], word, fault));
    } else if (declared->has_default || !needs.parameters_optional) {
      FM_TRY(pack_default(interface, i, job, word, fault));
    } else {
      arguments->lacks_parameter = true;
      if (i < arguments->first_lacking) arguments->first_lacking = i;
    }
    word += fm_declaration_words(declared);
  }
  return job->call->gradients ? bind_learned(interface, job, arguments, fault) : FM_OK;
}

static bool gradient_collides(const fm_job *job, const fm_arguments *arguments, int index) {
  const fm_call *call = job->call;
  const fm_tensor *gradient = job->learned[index];
  const fm_tensor *const inputs[] = {&call->q,
                                     &call->k,
                                     &call->v,
                                     &call->out,
                                     &call->lse,
                                     &call->gradients->dout,
                                     &call->gradients->dlse};
  bool collides = fm_output_at(call, gradient) != NULL;
  for (size_t i = 0; i < sizeof inputs / sizeof(void *); i++) {
    collides |= fm_tensors_collide(gradient, inputs[i]);
  }
  for (int i = 0; i < job->declaration_count; i++) {
    collides |= arguments->tensors[i] && fm_tensors_collide(gradient, arguments->tensors[i]);
    collides |= i != index && job->learned[i] && fm_tensors_collide(gradient, job->learned[i]);
  }
  return collides;
}

fm_status fm_check_bound_apart(const fm_interface *interface, const fm_job *job,
                               const fm_arguments *arguments, fm_fault *fault) {
  for (int i = 0; i < interface->count; i++) {
    if (!arguments->tensors[i]) continue;
    const char *name = interface->declarations[i].name;
    const char *output = fm_output_at(job->call, arguments->tensors[i]);
    if (output) return FM_FAIL(fault, FM_ERROR_ARGUMENT, "%s overlaps tensor '%s'", output, name);
    if (job->learned && job->learned[i] && gradient_collides(job, arguments, i)) {
      return FM_FAIL(fault, FM_ERROR_ARGUMENT, "the gradient of '%s' needs memory of its own",
                     name);
    }
  }
  return FM_OK;
}
