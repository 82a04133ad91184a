#include "runtime/kernels/utilities.h"

#include <stdatomic.h>
#include <stdio.h>

#include "runtime/args/validate.h"
#include "runtime/kernels/bundle_lookup.h"

enum { FIRST_ARCH_WITH_BF16 = 80, VARIANT_SIZE = 256 };

void fm_utility_label(fm_utility_key key, char *label) {
  (void)snprintf(label, FM_LABEL_SIZE, "%s sm_%d %s", fm_utility_of(key.kind)->name, key.arch,
                 fm_dtype_label(key.dtype));
}

/* The source points into `variant`, which gets VARIANT_SIZE bytes. */
static fm_jit_source source_of(fm_utility_key key, char *variant) {
  int arch = key.arch;
  fm_dtype dtype = (fm_dtype)key.dtype;
  (void)snprintf(
      variant, VARIANT_SIZE,
      "#pragma once\n#include \"templates/mod/basics.h\"\n#define FM_ARCH %d\n#define "
      "FM_ELEMENT_BYTES %zu\nnamespace fm::config {\nconstexpr bool kBfloat16 = %d;\n}\n",
      arch, fm_dtype_size(dtype), dtype == FM_BF16);
  return (fm_jit_source){.main_file = fm_utility_of(key.kind)->main_file,
                         .variant = variant,
                         .files = fm_templates,
                         .file_count = fm_template_count,
                         .arch = arch};
}

fm_status fm_utility_compile(fm_runtime *runtime, fm_utility_key key, fm_format format,
                             fm_compiled *compiled, fm_fault *fault) {
  char variant[VARIANT_SIZE], label[FM_LABEL_SIZE];
  fm_jit_source source = source_of(key, variant);
  fm_utility_label(key, label);
  return fm_runtime_compile(runtime, &source, label, format, compiled, fault);
}

fm_status fm_utility_binary(fm_runtime *runtime, fm_utility_key key, fm_binary **binary,
                            fm_fault *fault) {
  _Atomic(fm_binary *) *slot = fm_runtime_utility_slot(runtime, key);
  *binary = slot ? atomic_load(slot) : NULL;
  if (*binary) return FM_OK;
  if (key.dtype == FM_BF16 && key.arch < FIRST_ARCH_WITH_BF16) {
    return FM_FAIL(fault, FM_ERROR_UNSUPPORTED, "a bf16 %s needs sm_80 or later, not sm_%d",
                   key.kind == FM_UTILITY_MERGE ? "out" : "cache", key.arch);
  }
  char variant[VARIANT_SIZE], label[FM_LABEL_SIZE];
  fm_jit_source source = source_of(key, variant);
  fm_utility_label(key, label);
  FM_TRY(fm_runtime_binary(runtime, &source, label, binary, fault));
  if (slot) atomic_store(slot, *binary);
  return FM_OK;
}

fm_status fm_utility_find(fm_runtime *runtime, fm_utility_key *key, fm_binary **binary,
                          fm_fault *fault) {
  fm_kernel_sources *sources = fm_runtime_sources(runtime);
  int built_for = 0;
  *binary = fm_bundles_find_utility(atomic_load(&sources->bundles), *key, &built_for);
  if (!*binary || (sources->has_jit && built_for != key->arch))
    return fm_utility_binary(runtime, *key, binary, fault);
  key->arch = built_for;
  return FM_OK;
}

fm_status fm_utility_load(const void *user, const fm_context *context, fm_utility_key *key,
                          const fm_loaded **loaded, fm_fault *fault) {
  fm_runtime *runtime = (fm_runtime *)user;
  fm_binary *binary = NULL;
  FM_TRY(fm_runtime_resolve(&runtime, fault));
  FM_TRY(fm_utility_find(runtime, key, &binary, fault));
  fm_images images = fm_binary_images(binary);
  images.utility_name = fm_utility_of(key->kind)->kernel_name;
  return fm_modules_get(&binary->modules, context, images, NULL, loaded, fault);
}
