#include "runtime/args/validate_merge.h"

#include "runtime/args/validate.h"

/* Spelt out, since formatting a name would cost more than checking its tensor. */
#define FM_NUMBERED(name)                                                                         \
  name "[0]", name "[1]", name "[2]", name "[3]", name "[4]", name "[5]", name "[6]", name "[7]", \
      name "[8]", name "[9]", name "[10]", name "[11]", name "[12]", name "[13]", name "[14]",    \
      name "[15]"

static const char *const out_names[FM_MAX_MERGED] = {FM_NUMBERED("outs")};
static const char *const lse_names[FM_MAX_MERGED] = {FM_NUMBERED("lses")};

/* Holds a result, or a part of one, to the sizes of desc->out. */
static fm_status check_tensor(const fm_merge_desc *desc, const fm_context *context,
                              const fm_tensor *tensor, const char *name, int rank,
                              fm_fault *fault) {
  if (rank == 4 && tensor->rank == 4 && !fm_dtype_is_float(tensor->dtype)) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "%s is %s; expected bf16, f16 or f32", name,
                   fm_dtype_label(tensor->dtype));
  }
  FM_TRY(fm_validate_result(tensor, name, rank, rank == 4 ? tensor->dtype : FM_F32, desc->out.sizes,
                            tensor == &desc->out || tensor == &desc->lse, fault));
  if (!context || fm_tensor_is_empty(tensor)) return FM_OK;
  return fm_context_check_reach(context, tensor->data, desc->stream, name, fault);
}

fm_status fm_validate_merge(const fm_merge_desc *desc, const fm_context *context, fm_fault *fault) {
  FM_TRY(check_tensor(desc, context, &desc->out, "out", 4, fault));
  if (desc->lse.rank) FM_TRY(check_tensor(desc, context, &desc->lse, "lse", 3, fault));
  if (fm_tensor_clobbers(&desc->lse, &desc->out))
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "lse overlaps out");
  for (size_t i = 0; i < desc->count; i++) {
    FM_TRY(check_tensor(desc, context, &desc->outs[i], out_names[i], 4, fault));
    FM_TRY(check_tensor(desc, context, &desc->lses[i], lse_names[i], 3, fault));
    if (fm_tensor_clobbers(&desc->out, &desc->outs[i]) ||
        fm_tensor_clobbers(&desc->out, &desc->lses[i]) ||
        fm_tensor_clobbers(&desc->lse, &desc->outs[i]) ||
        fm_tensor_clobbers(&desc->lse, &desc->lses[i])) {
      return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                     "the result overlaps part %zu, but has another dtype or other strides", i);
    }
  }
  return FM_OK;
}

fm_status fm_merge_desc_read(const fm_merge_desc *given, fm_merge_desc *desc, fm_fault *fault) {
  FM_TRY(fm_descriptor_read(desc, sizeof *desc, given, "fm_merge_desc", fault));
  if (desc->count < 1 || desc->count > FM_MAX_MERGED) {
    return FM_FAIL(fault, desc->count ? FM_ERROR_LIMIT : FM_ERROR_ARGUMENT,
                   "fm_merge_desc.count is %zu; expected 1 to %d", desc->count, FM_MAX_MERGED);
  }
  if (desc->backend < FM_BACKEND_GPU || desc->backend > FM_BACKEND_CPU) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "fm_merge_desc.backend is %d, which is no fm_backend",
                   desc->backend);
  }
  if (desc->reserved)
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "fm_merge_desc.reserved must be zero");
  FM_REQUIRE(fault, desc->outs);
  FM_REQUIRE(fault, desc->lses);
  return FM_OK;
}
