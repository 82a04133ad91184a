/* Making, loading and computing gradients on the host. */
#include "cli/data/gradients.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/data/array.h"
#include "cli/data/files.h"
#include "cli/data/inputs.h"
#include "cli/data/seeded.h"
#include "cli/report.h"

static bool is_learnable(const fm_binding *binding) {
  return binding->tensor && dtype_is_float(binding->tensor->dtype);
}

static bool is_listed(const string_list *names, const char *name) {
  for (size_t i = 0; i < names->count; i++) {
    if (strcmp(names->items[i], name) == 0) return true;
  }
  return false;
}

static bool check_learned(const fm_call *call, const char *name) {
  for (size_t i = 0; i < call->binding_count; i++) {
    if (is_learnable(&call->bindings[i]) && strcmp(call->bindings[i].name, name) == 0) return true;
  }
  return FAIL("--learn %s: the mod declares no float tensor of that name", name);
}

static bool create_common(const fm_call *call, fm_dtype dtype, gradient_set *made) {
  made->of.struct_size = sizeof made->of;
  made->of.learned = made->learned = calloc(call->binding_count + 1, sizeof *made->learned);
  made->tensors = calloc(call->binding_count + 1, sizeof *made->tensors);
  if (!made->learned || !made->tensors) return FAIL("out of memory");
  return array_create("dq", dtype, 4, call->q.sizes, &made->of.dq) &&
         array_create("dk", dtype, 4, call->k.sizes, &made->of.dk) &&
         array_create("dv", dtype, 4, call->v.sizes, &made->of.dv);
}

static bool add_learned(const fm_binding *like, gradient_set *made) {
  size_t index = made->of.learned_count++;
  made->learned[index] = (fm_binding){.name = like->name, .tensor = &made->tensors[index]};
  return array_create(like->name, FM_F32, like->tensor->rank, like->tensor->sizes,
                      &made->tensors[index]);
}

bool gradients_create(const fm_call *call, const string_list *names, fm_dtype dtype,
                      gradient_set *made) {
  bool ok = create_common(call, dtype, made);
  for (size_t i = 0; ok && names && i < names->count; i++)
    ok = check_learned(call, names->items[i]);
  for (size_t i = 0; ok && i < call->binding_count; i++) {
    const fm_binding *binding = &call->bindings[i];
    if (is_learnable(binding) && (!names || is_listed(names, binding->name)))
      ok = add_learned(binding, made);
  }
  return ok;
}

static bool has_file(const char *folder, const char *name) {
  char *path = npy_path(folder, name);
  bool exists = !path || access(path, F_OK) == 0;
  free(path);
  return exists;
}

bool gradients_load_inputs(const options *given, const fm_call *call, gradient_set *made) {
  const int64_t *q = call->q.sizes;
  fm_declaration expected = {.name = "dout",
                             .dtype = call->q.dtype,
                             .rank = 4,
                             .dims = {q[0], q[1], q[2], call->v.sizes[3]}};
  if (GIVEN(given, DETERMINISTIC)) made->of.flags = FM_GRADIENTS_DETERMINISTIC;
  if (GIVEN(given, SHAPE)) {
    uint64_t state = (uint64_t)given->seed ^ UINT64_C(1) << 63; /* apart from the other inputs' */
    if (!array_create("dout", expected.dtype, 4, expected.dims, &made->of.dout)) return false;
    fill_normal(&state, 1, &made->of.dout);
    return true;
  }
  for (size_t i = 0; i < call->binding_count; i++) {
    const char *name = call->bindings[i].name;
    if (!call->bindings[i].tensor || (strcmp(name, "dout") != 0 && strcmp(name, "dlse") != 0))
      continue;
    return FAIL("the tensor '%s' of %s clashes with the input %s.npy; rename it", name,
                given->operand, name);
  }
  if (!tensor_load(given->inputs, &expected, "[B, H, Q_LEN, D_V]", &made->of.dout)) return false;
  expected =
      (fm_declaration){.name = "dlse", .dtype = FM_F32, .rank = 3, .dims = {q[0], q[1], q[2]}};
  return !has_file(given->inputs, "dlse") ||
         tensor_load(given->inputs, &expected, "[B, H, Q_LEN]", &made->of.dlse);
}

bool gradients_compute_on_cpu(fm_mod *mod, const fm_call *forward, const fm_gradients *gradients) {
  fm_call backward = *forward;
  backward.gradients = gradients;
  backward.warn = NULL; /* the forward pass has warned of the same reads */
  fm_kernel_desc desc = {.struct_size = sizeof desc, .backend = FM_BACKEND_CPU};
  return succeeded(fm_attention(mod, &desc, &backward));
}

bool gradients_on_cpu(fm_mod *mod, const fm_call *call, const gradient_set *like,
                      gradient_set *made) {
  bool ok = create_common(call, FM_F32, made);
  for (size_t i = 0; ok && i < like->of.learned_count; i++)
    ok = add_learned(&like->learned[i], made);
  fm_gradients gradients = made->of;
  gradients.dout = like->of.dout;
  gradients.dlse = like->of.dlse;
  return ok && gradients_compute_on_cpu(mod, call, &gradients);
}

void gradients_free(gradient_set *made) {
  const fm_gradients *of = &made->of;
  void *memory[] = {of->dout.data, of->dlse.data, of->dq.data, of->dk.data, of->dv.data};
  for (size_t i = 0; i < sizeof memory / sizeof *memory; i++) free(memory[i]);
  for (size_t i = 0; i < of->learned_count; i++) free(made->tensors[i].data);
  free(made->tensors);
  free(made->learned);
  *made = (gradient_set){0};
}

fm_binding gradients_output(const fm_gradients *gradients, size_t index) {
  const fm_binding common[] = {{.name = "q", .tensor = &gradients->dq},
                               {.name = "k", .tensor = &gradients->dk},
                               {.name = "v", .tensor = &gradients->dv}};
  if (index < 3) return common[index];
  return index - 3 < gradients->learned_count ? gradients->learned[index - 3] : (fm_binding){0};
}
