/* fm_merge: its checks, and its kernel's way to the device. */
#include <stdatomic.h>
#include <stdio.h>

#include "runtime/cpu.h"
#include "runtime/error.h"
#include "runtime/launch_merge.h"
#include "runtime/runtime.h"
#include "runtime/validate.h"

enum { FIRST_ARCH_WITH_BF16 = 80 };

/* Holds a result, or a part of one, to the sizes of desc->out. The context is NULL for the CPU. */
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

/* Each element is read before it is written, but only by the thread that writes it. */
static bool clobbers(const fm_tensor *result, const fm_tensor *part) {
  if (!result->rank || result->data != part->data || fm_tensor_is_empty(part)) return false;
  bool same = result->dtype == part->dtype && result->rank == part->rank;
  for (int i = 0; same && i < part->rank; i++) {
    same = part->sizes[i] == 1 || result->strides[i] == part->strides[i];
  }
  return !same;
}

static fm_status check_tensors(const fm_merge_desc *desc, const fm_context *context,
                               fm_fault *fault) {
#define NUMBERED(name)                                                                          \
  {                                                                                             \
    name "[0]", name "[1]", name "[2]", name "[3]", name "[4]", name "[5]", name "[6]",         \
        name "[7]", name "[8]", name "[9]", name "[10]", name "[11]", name "[12]", name "[13]", \
        name "[14]", name "[15]"                                                                \
  }
  static const char *const outs[FM_MAX_MERGED] = NUMBERED("outs"), *const lses[FM_MAX_MERGED] =
                                                                       NUMBERED("lses");
  FM_TRY(check_tensor(desc, context, &desc->out, "out", 4, fault));
  if (desc->lse.rank) FM_TRY(check_tensor(desc, context, &desc->lse, "lse", 3, fault));
  for (size_t i = 0; i < desc->count; i++) {
    FM_TRY(check_tensor(desc, context, &desc->outs[i], outs[i], 4, fault));
    FM_TRY(check_tensor(desc, context, &desc->lses[i], lses[i], 3, fault));
    if (clobbers(&desc->out, &desc->outs[i]) || clobbers(&desc->lse, &desc->lses[i])) {
      return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                     "the result overlaps part %zu, but has another dtype or other strides", i);
    }
  }
  return FM_OK;
}

static fm_status read_desc(const fm_merge_desc *given, fm_merge_desc *desc, fm_fault *fault) {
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

fm_status fm_merge_binary(fm_runtime *runtime, int arch, fm_dtype dtype, fm_binary **binary,
                          fm_fault *fault) {
  _Atomic(fm_binary *) *slot = fm_runtime_merge_slot(runtime, arch, dtype);
  *binary = slot ? atomic_load(slot) : NULL;
  if (*binary) return FM_OK;
  if (dtype == FM_BF16 && arch < FIRST_ARCH_WITH_BF16) {
    return FM_FAIL(fault, FM_ERROR_UNSUPPORTED, "a bf16 out needs sm_80 or later, not sm_%d", arch);
  }
  char variant[256], label[FM_LABEL_SIZE];
  (void)snprintf(
      variant, sizeof variant,
      "#pragma once\n#include \"mod_basics.h\"\n#define FM_ARCH %d\n#define FM_ELEMENT_BYTES %zu\n"
      "namespace fm::config {\nconstexpr bool kBfloat16 = %d;\n}\n",
      arch, fm_dtype_size(dtype), dtype == FM_BF16);
  (void)snprintf(label, sizeof label, "merge sm_%d %s", arch, fm_dtype_label((int)dtype));
  fm_source source = {"merge_parts.cuh", variant, fm_templates, fm_template_count, arch, false};
  FM_TRY(fm_runtime_binary(runtime, &source, label, binary, fault));
  if (slot) atomic_store(slot, *binary);
  return FM_OK;
}

static fm_status merge(const fm_merge_desc *given, fm_fault *fault) {
  fm_merge_desc desc;
  FM_TRY(read_desc(given, &desc, fault));
  fm_context *context = NULL;
  if (desc.backend != FM_BACKEND_CPU) FM_TRY(fm_context_get(desc.out.data, &context, fault));
  FM_TRY(check_tensors(&desc, context, fault));
  if (fm_tensor_is_empty(&desc.out)) return FM_OK;
  if (!context) {
    fm_cpu_merge(&desc);
    return FM_OK;
  }
  fm_binary *binary = NULL;
  const fm_loaded *loaded = NULL;
  int arch = context->device.arch;
  FM_TRY(fm_runtime_resolve(&desc.runtime, fault));
  FM_TRY(fm_merge_binary(desc.runtime, arch, (fm_dtype)desc.out.dtype, &binary, fault));
  FM_TRY(
      fm_modules_get(&binary->modules, context, binary->compiled.code.bytes, NULL, &loaded, fault));
  return fm_launch_merge_parts(loaded, arch, &desc, fault);
}

fm_status fm_merge(const fm_merge_desc *desc) {
  fm_fault fault;
  return fm_finish(merge(desc, &fault), &fault);
}
