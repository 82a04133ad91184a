/* flashmod emit: writes a kernel's code, or lists its configurations. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands/commands.h"
#include "cli/data/files.h"
#include "cli/data/inputs.h"
#include "cli/data/problem.h"
#include "cli/kernel_sources.h"
#include "cli/report.h"

/* Compiles the kernel, and under --verbose prints what the compiler said. */
static const fm_kernel_info *compile(const options *given, fm_mod *mod,
                                     const fm_kernel_desc *desc) {
  fm_kernel *kernel = NULL;
  if (!succeeded(fm_kernel_get(mod, desc, NULL, &kernel))) return NULL;
  const fm_kernel_info *info = fm_kernel_get_info(kernel);
  if (GIVEN(given, VERBOSE)) {
    NOTE("%s, %s in %.3f s\n%s", info->label, origin_phrase(info), info->seconds,
         info->log ? info->log : "");
  }
  return info;
}

static bool list_configs(const options *given, fm_mod *mod, fm_kernel_desc desc) {
  desc.config = 1;
  for (int count = 1; desc.config <= count; desc.config++) {
    const fm_kernel_info *info = compile(given, mod, &desc);
    if (!info) return false;
    count = info->config_count;
    printf("%d: %s, %d threads, %d bytes of shared memory, named %s\n", info->config, info->label,
           info->threads, info->shared_bytes, info->config_name);
  }
  return true;
}

static bool write_code(const options *given, fm_mod *mod, const fm_kernel_desc *desc) {
  void *code = NULL;
  size_t size = 0;
  if (GIVEN(given, VERBOSE) && !compile(given, mod, desc)) return false;
  if (!succeeded(fm_emit(mod, desc, given->format, &code, &size))) return false;
  bool ok = true;
  if (given->output && strcmp(given->output, "-") != 0) {
    ok = files_write(&(file_contents){given->output, code, size}, 1);
  } else {
    fwrite(code, 1, size, stdout); /* main checks the stream */
  }
  fm_free(code);
  return ok;
}

static bool emit(const options *given) {
  fm_mod *mod = NULL;
  if (!mod_load(given, &mod)) return false;
  fm_kernel_desc desc = kernel_for_any_machine(given);
  if (!desc.head_dim) desc.head_dim = DEFAULT_HEAD_DIM;
  desc.features |= (given->dropout > 0 ? FM_FEATURE_DROPOUT : 0) |
                   (given->tolerance > 0 ? FM_FEATURE_TOLERANCE : 0) |
                   (GIVEN(given, BACKWARD) ? FM_FEATURE_BACKWARD : 0) |
                   (GIVEN(given, DETERMINISTIC) ? FM_FEATURE_DETERMINISTIC : 0) |
                   (GIVEN(given, MAX_SCORES) ? FM_FEATURE_MAX_SCORES : 0) |
                   (GIVEN(given, KEY_LISTS) ? FM_FEATURE_KEY_LISTS : 0) |
                   (GIVEN(given, RAGGED) ? FM_FEATURE_RAGGED : 0);
  desc.learned = given->learned.items;
  desc.learned_count = given->learned.count;
  bool ok =
      GIVEN(given, LIST_CONFIGS) ? list_configs(given, mod, desc) : write_code(given, mod, &desc);
  fm_mod_free(mod);
  return ok;
}

static const char *misuse(const options *given) {
  if (GIVEN(given, LIST_CONFIGS) &&
      (given->given & (OPTION(OUTPUT) | OPTION(FORMAT) | OPTION(CONFIG)))) {
    return "--list-configs does not go with -o, --format or --config";
  }
  if (given->format == FM_FORMAT_CUBIN && !given->output && isatty(STDOUT_FILENO)) {
    return "a cubin is binary; give -o FILE";
  }
  return training_misuse(given);
}

const command emit_command = {
    .name = "emit",
    .operand = "F.mod",
    .summary = "Write the kernel as CUDA, PTX or a cubin; needs no GPU",
    .accepted = KERNEL_OPTIONS | TRAINING_OPTIONS | OPTION(RAGGED) | OPTION(KEY_LISTS) |
                OPTION(COMPILER) | OPTION(HEAD_DIM) | OPTION(FORMAT) | OPTION(OUTPUT) |
                OPTION(LIST_CONFIGS) | OPTION(VERBOSE),
    .misuse = misuse,
    .run = emit,
};
