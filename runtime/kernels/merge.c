/* fm_merge, and its kernel's way to the device. */
#include "runtime/kernels/merge.h"

#include <stdatomic.h>
#include <stdio.h>

#include "runtime/args/error.h"
#include "runtime/args/validate.h"
#include "runtime/args/validate_merge.h"
#include "runtime/cpu/cpu.h"
#include "runtime/kernels/bundle_lookup.h"
#include "runtime/launch/merge.h"

enum { FIRST_ARCH_WITH_BF16 = 80, VARIANT_SIZE = 256 };

void fm_merge_label(int arch, fm_dtype dtype, char *label) {
  (void)snprintf(label, FM_LABEL_SIZE, "merge sm_%d %s", arch, fm_dtype_label((int)dtype));
}

/* The source points into `variant`, which gets VARIANT_SIZE bytes. */
static fm_jit_source merge_source(int arch, fm_dtype dtype, char *variant) {
  (void)snprintf(variant, VARIANT_SIZE,
                 "#pragma once\n#include \"templates/mod/basics.h\"\n#define FM_ARCH %d\n#define "
                 "FM_ELEMENT_BYTES %zu\n#define FM_PTX_TYPE \"%s\"\n"
                 "namespace fm::config {\nconstexpr bool kBfloat16 = %d;\n}\n",
                 arch, fm_dtype_size(dtype), dtype == FM_BF16 ? "bf16" : "f16", dtype == FM_BF16);
  return (fm_jit_source){"templates/forward/merge_parts.cuh",
                         variant,
                         fm_templates,
                         fm_template_count,
                         arch,
                         false,
                         NULL};
}

fm_status fm_merge_compile(fm_runtime *runtime, int arch, fm_dtype dtype, fm_format format,
                           fm_compiled *compiled, fm_fault *fault) {
  char variant[VARIANT_SIZE], label[FM_LABEL_SIZE];
  fm_jit_source source = merge_source(arch, dtype, variant);
  fm_merge_label(arch, dtype, label);
  return fm_runtime_compile(runtime, &source, label, format, compiled, fault);
}

fm_status fm_merge_binary(fm_runtime *runtime, int arch, fm_dtype dtype, fm_binary **binary,
                          fm_fault *fault) {
  _Atomic(fm_binary *) *slot = fm_runtime_merge_slot(runtime, arch, dtype);
  *binary = slot ? atomic_load(slot) : NULL;
  if (*binary) return FM_OK;
  if (dtype == FM_BF16 && arch < FIRST_ARCH_WITH_BF16) {
    return FM_FAIL(fault, FM_ERROR_UNSUPPORTED, "a bf16 out needs sm_80 or later, not sm_%d", arch);
  }
  char variant[VARIANT_SIZE], label[FM_LABEL_SIZE];
  fm_jit_source source = merge_source(arch, dtype, variant);
  fm_merge_label(arch, dtype, label);
  FM_TRY(fm_runtime_binary(runtime, &source, label, binary, fault));
  if (slot) atomic_store(slot, *binary);
  return FM_OK;
}

static fm_status merge_on_gpu(const fm_merge_desc *desc, const fm_context *context,
                              fm_fault *fault) {
  fm_runtime *runtime = desc->runtime;
  FM_TRY(fm_runtime_resolve(&runtime, fault));
  fm_kernel_sources *sources = fm_runtime_sources(runtime);
  fm_dtype dtype = (fm_dtype)desc->out.dtype;
  int arch = 0;
  fm_binary *binary =
      fm_bundles_find_merge(atomic_load(&sources->bundles), dtype, context->device.arch, &arch);
  if (!binary || (sources->has_jit && arch != context->device.arch)) {
    arch = context->device.arch;
    FM_TRY(fm_merge_binary(runtime, arch, dtype, &binary, fault));
  }
  const fm_loaded *loaded = NULL;
  FM_TRY(fm_binary_load(binary, context, NULL, &loaded, fault));
  return fm_launch_merge_parts(loaded, arch, desc, fault);
}

static fm_status merge(const fm_merge_desc *given, fm_fault *fault) {
  fm_merge_desc desc;
  FM_TRY(fm_merge_desc_read(given, &desc, fault));
  fm_context *context = NULL;
  if (desc.backend != FM_BACKEND_CPU) FM_TRY(fm_context_get(desc.out.data, &context, fault));
  FM_TRY(fm_validate_merge(&desc, context, fault));
  if (fm_tensor_is_empty(&desc.out)) return FM_OK;
  if (context) return merge_on_gpu(&desc, context, fault);
  fm_cpu_merge(&desc);
  return FM_OK;
}

fm_status fm_merge(const fm_merge_desc *desc) {
  fm_fault fault;
  return fm_finish(merge(desc, &fault), &fault);
}
