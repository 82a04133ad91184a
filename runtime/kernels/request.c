/* Reads what a caller asks for, and settles its spec. */
#include "runtime/kernels/request.h"

#include "runtime/args/dtypes.h"
#include "runtime/args/validate.h"

enum { OLDEST_ARCH = 50, NEWEST_ARCH = 999 };

fm_status fm_check_call(const fm_mod *mod, const fm_call *call, fm_needs needs, fm_checked *checked,
                        fm_fault *fault) {
  FM_TRY(fm_validate_shape(call, &checked->storage, &checked->job, fault));
  return fm_bind_call(&mod->interface, needs, &checked->job, &checked->arguments, fault);
}

fm_status fm_check_sizes(const fm_mod *mod, const fm_call *call, fm_checked *checked,
                         fm_fault *fault) {
  static const bool no_tensors[FM_MAX_WORDS];
  return fm_check_call(mod, call, (fm_needs){no_tensors, .parameters_optional = true}, checked,
                       fault);
}

static fm_status check_range(const char *field, int value, int least, int most, fm_fault *fault) {
  if (!value || (value >= least && value <= most)) return FM_OK;
  return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                 "fm_kernel_desc.%s is %d; expected %d to %d, or 0 for the default", field, value,
                 least, most);
}

fm_status fm_kernel_desc_read(const fm_kernel_desc *given, fm_kernel_desc *desc, fm_fault *fault) {
  FM_TRY(fm_descriptor_read(desc, sizeof *desc, given, "fm_kernel_desc", fault));
  FM_TRY(check_range("backend", desc->backend, FM_BACKEND_GPU, FM_BACKEND_CPU, fault));
  FM_TRY(check_range("arch", desc->arch, OLDEST_ARCH, NEWEST_ARCH, fault));
  FM_TRY(check_range("math", desc->math, FM_MATH_FAST, FM_MATH_PRECISE, fault));
  if (desc->config < 0) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "fm_kernel_desc.config is %d; expected 1 or more, or 0 for the default",
                   desc->config);
  }
  if (desc->config && desc->config_name) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "fm_kernel_desc has both config and config_name");
  }
  if (!fm_dtype_is_fp8(desc->dtype))
    FM_TRY(check_range("dtype", desc->dtype, FM_BF16, FM_F32, fault));
  if (!fm_dtype_is_quantised(desc->kv_dtype))
    FM_TRY(check_range("kv_dtype", desc->kv_dtype, FM_BF16, FM_F32, fault));
  FM_TRY(check_range("out_dtype", desc->out_dtype, FM_BF16, FM_F32, fault));
  FM_TRY(check_range("head_dim", desc->head_dim, 1, FM_MAX_LENGTH, fault));
  FM_TRY(check_range("value_dim", desc->value_dim, 1, FM_MAX_LENGTH, fault));
  if (desc->features >= 2 * FM_FEATURE_TOLERANCE) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "fm_kernel_desc.features is 0x%x, which is not made of FM_FEATURE_* flags",
                   desc->features);
  }
  if (desc->learned_count) FM_REQUIRE(fault, desc->learned);
  return FM_OK;
}

/* Takes a field from the descriptor or the call, which must agree. */
static fm_status settle(const char *field, int asked, int *value, fm_fault *fault) {
  if (!asked && !*value) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "fm_kernel_desc.%s must be set when there is no call",
                   field);
  }
  if (asked && *value && asked != *value) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "fm_kernel_desc.%s is %d, but the call's is %d", field,
                   asked, *value);
  }
  if (asked) *value = asked;
  return FM_OK;
}

static fm_status settle_dtypes(const fm_request *request, fm_kernel_spec *spec, fm_fault *fault) {
  const fm_kernel_desc *desc = &request->desc;
  fm_dtypes dtypes = fm_spec_dtypes(spec);
  FM_TRY(settle("dtype", desc->dtype, &dtypes.q, fault));
  FM_TRY(settle("kv_dtype", desc->kv_dtype || dtypes.kv ? desc->kv_dtype : dtypes.q, &dtypes.kv,
                fault));
  FM_TRY(fm_validate_dtypes(dtypes.q, dtypes.kv, desc->features & FM_FEATURE_BACKWARD, fault));
  int out = fm_out_dtype(dtypes.q, desc->out_dtype);
  if (desc->out_dtype && desc->out_dtype != out) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "a kernel cannot write %s beside a q in %s",
                   fm_dtype_label(desc->out_dtype), fm_dtype_label(dtypes.q));
  }
  if (!request->checked || !request->checked->job.call->out.rank) dtypes.out = out;
  FM_TRY(settle("out_dtype", desc->out_dtype, &dtypes.out, fault));
  fm_spec_set_dtypes(spec, dtypes);
  return FM_OK;
}

static fm_status settle_features(const fm_mod *mod, const fm_kernel_desc *desc,
                                 fm_kernel_spec *spec, fm_fault *fault) {
  spec->features |= (int)desc->features;
  if (!spec->kv_dtype) spec->features &= ~FM_FEATURE_TOKEN_SCALES; /* nothing has scales */
  if (!(spec->features & FM_FEATURE_BACKWARD)) {
    spec->features &= ~FM_FEATURE_DETERMINISTIC; /* a forward pass always is */
    if (!desc->learned_count) return FM_OK;
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "fm_kernel_desc.learned needs FM_FEATURE_BACKWARD, or a call with gradients");
  }
  spec->features &= ~FM_FEATURE_MAX_SCORES;
  if (desc->learned_count) spec->learned = (fm_learned){0};
  for (size_t i = 0; i < desc->learned_count; i++) {
    int index = 0;
    FM_TRY(fm_find_learned(&mod->interface, desc->learned[i], &index, fault));
    FM_LEARNED_ADD(spec->learned, index);
  }
  return FM_OK;
}

fm_status fm_request_spec(const fm_mod *mod, const fm_request *request, fm_kernel_spec *spec,
                          fm_fault *fault) {
  const fm_kernel_desc *desc = &request->desc;
  *spec = request->checked ? fm_spec_of_job(&request->checked->job) : (fm_kernel_spec){0};
  int value_dim = desc->value_dim || request->checked ? desc->value_dim : desc->head_dim;
  FM_TRY(settle_dtypes(request, spec, fault));
  FM_TRY(settle("head_dim", desc->head_dim, &spec->head_dim, fault));
  FM_TRY(settle("value_dim", value_dim, &spec->value_dim, fault));
  spec->backend = desc->backend;
  spec->arch = desc->arch ? desc->arch : request->device->arch;
  spec->math = fm_math_for(spec->dtype, desc->math);
  return settle_features(mod, desc, spec, fault);
}
