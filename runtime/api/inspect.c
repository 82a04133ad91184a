#include "runtime/api/inspect.h"

#include "runtime/args/validate.h"
#include "runtime/kernels/formulas.h"

fm_status fm_inspect_select(fm_mod *mod, const fm_kernel_desc *desc, const fm_checked *checked,
                            fm_kernel_set **set, fm_kernel **kernel, fm_fault *fault) {
  fm_request request = {.checked = checked};
  FM_TRY(fm_kernel_desc_read(desc, &request.desc, fault));
  if (request.desc.backend == FM_BACKEND_CPU) {
    return FM_FAIL(fault, FM_ERROR_UNSUPPORTED, "the CPU back end has no tiles to analyse");
  }
  fm_device device;
  int ordinal = 0;
  if (fm_context_peek(&ordinal, &device, fault) == FM_OK) {
    request.device = &device;
  } else if (!request.desc.arch) {
    request.desc.arch = FM_ASSUMED_ARCH;
  }
  return fm_select(mod, &request, set, kernel, fault);
}

fm_status fm_inspect_open(fm_strip *strip, const fm_mod *mod, fm_id root, const fm_checked *checked,
                          fm_fault *fault) {
  return fm_inspect_open_graph(strip, mod, &mod->program.graph, root, checked, fault);
}

fm_status fm_inspect_open_graph(fm_strip *strip, const fm_mod *mod, const fm_graph *graph,
                                fm_id root, const fm_checked *checked, fm_fault *fault) {
  fm_value inputs[FM_INPUT_COUNT];
  fm_scope scope = fm_job_scope(&checked->job);
  fm_scope_inputs(&scope, inputs);
  FM_TRY(fm_strip_init(strip, graph, root, inputs, fault));
  fm_bound *bound = FM_ARENA_NEW(&strip->arena, fm_bound, (size_t)mod->interface.count);
  if (!bound) return FM_FAIL_MEMORY(fault);
  fm_mod_bound(mod, &checked->arguments, bound);
  strip->environment.bound = bound;
  return FM_OK;
}

void fm_inspect_set_head(fm_strip *strip, const fm_cpu_sequence *sequence, int64_t h, float score) {
  strip->inputs[FM_INPUT_Q_LEN].i = sequence->queries.global_length;
  strip->inputs[FM_INPUT_KV_LEN].i = sequence->keys.global_length;
  strip->inputs[FM_INPUT_Q_OFFSET].i = sequence->queries.position;
  fm_strip_set_head(strip, sequence->b, h, score);
}

fm_status fm_inspect_check(const fm_job *job, fm_fault *fault) {
  const fm_tensor *lists = &job->call->key_lists.indices;
  return lists->rank ? fm_validate_memory(lists, "key_lists.indices", fault) : FM_OK;
}
