/* Setting a case up, and checking its launches. */
#include "tests/gpu/rig/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/data/accuracy.h"
#include "cli/data/array.h"
#include "cli/data/files.h"
#include "cli/report.h"
#include "tests/gpu/rig/expect.h"
#include "tests/gpu/rig/rig_gradients.h"
#include "tests/gpu/rig/rig_lists.h"
#include "tests/gpu/rig/rig_sequences.h"

static bool on_device(const rig *made) { return made->desc.backend != FM_BACKEND_CPU; }

bool rig_parse(const gpu_case *spec, fm_runtime *runtime, fm_mod **mod) {
  fm_mod_desc desc = {.struct_size = sizeof desc,
                      .source = spec->source,
                      .file_name = spec->name,
                      .defines = &spec->define,
                      .define_count = spec->define != NULL,
                      .runtime = runtime};
  char *example = NULL;
  if (spec->example) {
    char path[256];
    snprintf(path, sizeof path, "examples/%s.mod", spec->example);
    desc.source = example = file_read(path, SIZE_MAX, &desc.source_size);
    if (!example) return FAIL("cannot read %s; run the tests from the repository's root", path);
  }
  bool ok = succeeded(fm_mod_parse(&desc, mod));
  free(example);
  return ok;
}

static bool seed_inputs(rig *made) {
  gpu_case *spec = &made->spec;
  const int64_t *n = spec->sizes;
  options given = {.given = OPTION(SHAPE) | (spec->max_scores ? OPTION(MAX_SCORES) : 0),
                   .operand = spec->name,
                   .settings = {&spec->setting, spec->setting != NULL},
                   .kernel = made->desc,
                   .scales = spec->scales,
                   .shape = {n[0], n[1], n[2], n[3], n[4], n[5], n[6] ? n[6] : n[5]}};
  made->host.on_cpu = true; /* the rig lays out the GPU's tensors, and any view of k, itself */
  if (!problem_load(&given, &made->host)) return false;
  made->host.call.scale = spec->scale;
  made->host.call.flags = spec->flags;
  made->host.call.warn = NULL;
  if (spec->backward && !rig_gradients_seed(made, &given)) return false;
  if (spec->edit) spec->edit(&made->host);
  return rig_sequences_prepare(made) && rig_lists_prepare(made) &&
         outputs_create(made->host.mod, &made->host.call, out_dtype_of(&made->desc));
}

static bool create_buffers(rig *made) {
  const gpu_case *spec = &made->spec;
  const fm_call *host = &made->host.call;
  bool device = on_device(made), ok = host->binding_count <= MOST_BINDINGS;
  for (size_t i = 0; ok && i < host->binding_count; i++) {
    const fm_tensor *tensor = host->bindings[i].tensor;
    ok = !tensor || buffer_create(tensor, spec->bound_layout, device, &made->bound[i]);
  }
  return ok && buffer_create(&host->q, spec->q_layout, device, &made->q) &&
         buffer_create(&host->k, spec->kv_layout, device, &made->k) &&
         buffer_create(&host->v, spec->kv_layout, device, &made->v) &&
         buffer_create(&host->q_scale, spec->bound_layout, device, &made->scales[0]) &&
         buffer_create(&host->k_scale, spec->bound_layout, device, &made->scales[1]) &&
         buffer_create(&host->v_scale, spec->bound_layout, device, &made->scales[2]) &&
         buffer_create(&host->out, spec->out_layout, device, &made->out) &&
         buffer_create(&host->lse, spec->out_layout, device, &made->lse) &&
         buffer_create(&host->max_scores, spec->out_layout, device, &made->max_scores);
}

static bool compile_kernel(rig *made, fm_kernel_desc desc, int config) {
  if (made->kernel_count == MOST_KERNELS) return FAIL("there are too many configurations");
  desc.config = config;
  return succeeded(
      fm_kernel_get(made->host.mod, &desc, NULL, &made->kernels[made->kernel_count++]));
}

/* Whether the case is for a configuration's kind, which its source tells with no compile. */
static fm_status find_kind(const rig *made, fm_kernel_desc desc, bool *is_wanted) {
  void *source = NULL;
  size_t size = 0;
  fm_status status = fm_emit(made->host.mod, &desc, FM_FORMAT_CUDA, &source, &size);
  *is_wanted = status == FM_OK &&
               !!strstr(source, "kShortSequences = true") == made->spec.for_short_sequences &&
               !!strstr(source, "#define FM_ORDERED 1") == made->spec.ordered &&
               (made->spec.latent || strstr(source, "#define FM_LATENT 0")) &&
               (made->spec.for_few_rows || strstr(source, "#define FM_KEY_WARPS 0"));
  fm_free(source);
  return status;
}

static bool compile_pinned_kernels(rig *made, fm_kernel_desc desc) {
  int seen = 0, last = 0, wanted = made->spec.config;
  for (desc.config = 1; !seen || seen != wanted; desc.config++) {
    bool is_wanted = false;
    fm_status status = find_kind(made, desc, &is_wanted);
    if (status == FM_ERROR_ARGUMENT && seen) break; /* past the last */
    if (!succeeded(status)) return false;
    if (!is_wanted) continue;
    seen++;
    last = desc.config;
    if (!wanted && !compile_kernel(made, desc, last)) return false;
  }
  return !wanted || compile_kernel(made, desc, last);
}

static bool compile_kernels(rig *made) {
  fm_kernel_desc desc = made->desc;
  desc.head_dim = (int32_t)made->host.shape.head_dim;
  desc.value_dim = (int32_t)made->host.shape.value_dim;
  const char *learned[MOST_BINDINGS];
  desc.learned = learned;
  desc.learned_count = made->host.gradients.of.learned_count;
  for (size_t i = 0; i < desc.learned_count; i++) learned[i] = made->host.gradients.learned[i].name;
  desc.features = rig_sequences_features(made) | (made->spec.backward ? FM_FEATURE_BACKWARD : 0) |
                  (made->spec.deterministic ? FM_FEATURE_DETERMINISTIC : 0) |
                  (made->spec.tolerance > 0 ? FM_FEATURE_TOLERANCE : 0) |
                  (made->spec.max_scores ? FM_FEATURE_MAX_SCORES : 0) |
                  (made->spec.lists.entries ? FM_FEATURE_KEY_LISTS : 0) |
                  (made->spec.scales == SCALES_TOKEN ? FM_FEATURE_TOKEN_SCALES : 0);
  bool pinned = on_device(made) && (made->spec.config || !made->spec.once);
  return pinned ? compile_pinned_kernels(made, desc) : compile_kernel(made, desc, 0);
}

static void repeat(const fm_tensor *part, const fm_tensor *whole) {
  size_t bytes = array_bytes(part);
  for (size_t at = 0; at < array_bytes(whole); at += bytes)
    memcpy((char *)whole->data + at, part->data, bytes);
}

/* Rows that no sequence owns keep their poison, in the reference as in the outputs under test. */
static bool compute_whole_reference(rig *made) {
  fm_call *reference = &made->reference;
  if (!outputs_create(made->host.mod, reference, FM_F32)) return false;
  unsigned char bytes[sizeof(float)];
  float poison = 0;
  memset(bytes, OUTPUT_POISON, sizeof bytes);
  fm_floats_widen(bytes, 1, out_dtype_of(&made->desc), &poison);
  for (size_t i = 0; i < array_count(&reference->out); i++)
    ((float *)reference->out.data)[i] = poison;
  if (reference->lse.rank) memset(reference->lse.data, OUTPUT_POISON, array_bytes(&reference->lse));
  if (made->spec.max_scores)
    memset(reference->max_scores.data, OUTPUT_POISON, array_bytes(&reference->max_scores));
  fm_kernel_desc desc = {.struct_size = sizeof desc, .backend = FM_BACKEND_CPU};
  return succeeded(fm_attention(made->host.mod, &desc, reference)) &&
         (!made->spec.backward || rig_gradients_compute(made));
}

static fm_tensor first_columns(fm_tensor tensor, int64_t count) {
  tensor.sizes[3] = count;
  return tensor;
}

static bool compute_reference(rig *made) {
  outputs_free(&made->reference);
  made->reference = made->host.call;
  if (made->spec.latent)
    made->reference.v = first_columns(made->host.call.k, made->host.call.v.sizes[3]);
  if (!made->spec.heads_agree) return compute_whole_reference(made);
  fm_call first = made->host.call;
  first.q.sizes[1] = 1;
  first.out = first.lse = (fm_tensor){0};
  bool ok = outputs_create(made->host.mod, &made->reference, FM_F32) &&
            compute_on_cpu(made->host.mod, &first);
  if (ok) {
    repeat(&first.out, &made->reference.out);
    repeat(&first.lse, &made->reference.lse);
  }
  outputs_free(&first);
  return ok;
}

bool rig_prepare(rig *made) {
  made->desc.dtype = (int32_t)(made->spec.dtype ? made->spec.dtype : FM_F16);
  made->desc.kv_dtype = made->spec.kv_dtype;
  made->desc.out_dtype = made->spec.out_dtype;
  made->desc.math = made->spec.math;
  if (made->spec.backend && on_device(made)) made->desc.backend = made->spec.backend;
  if (made->spec.arch && on_device(made)) {
    made->desc.arch = made->spec.arch;
    made->desc.backend = FM_BACKEND_PORTABLE;
  }
  return rig_parse(&made->spec, made->spec.runtime, &made->host.mod) && seed_inputs(made) &&
         create_buffers(made) && (!made->spec.backward || rig_gradients_create_buffers(made)) &&
         compile_kernels(made) && (made->spec.without_reference || compute_reference(made));
}

void rig_free(rig *made) {
  buffer *buffers[] = {&made->q,   &made->k,          &made->v,         &made->out,
                       &made->lse, &made->max_scores, &made->workspace, NULL};
  for (buffer **each = buffers; *each; each++) buffer_free(*each);
  for (int i = 0; i < MOST_BINDINGS; i++) buffer_free(&made->bound[i]);
  for (int i = 0; i < 3; i++) buffer_free(&made->scales[i]);
  rig_sequences_free(made);
  rig_lists_free(made);
  rig_gradients_free(made);
  free(made->host_workspace.data);
  outputs_free(&made->reference);
  problem_free(&made->host);
}

void rig_write_inputs(rig *ready) {
  fm_call *call = &ready->call;
  const fm_call *host = &ready->host.call;
  buffer_write(&ready->q);
  buffer_write(&ready->k);
  buffer_write(&ready->v);
  for (size_t i = 0; i < host->binding_count; i++) {
    ready->bindings[i] = host->bindings[i];
    if (!host->bindings[i].tensor) continue;
    buffer_write(&ready->bound[i]);
    ready->bindings[i].tensor = &ready->bound[i].view;
  }
  call->struct_size = sizeof *call;
  call->q = ready->q.view;
  call->k = ready->k.view;
  call->v = ready->spec.latent ? first_columns(call->k, host->v.sizes[3]) : ready->v.view;
  fm_tensor *scales[] = {&call->q_scale, &call->k_scale, &call->v_scale};
  for (int i = 0; i < 3; i++) {
    if (!ready->scales[i].view.rank) continue;
    buffer_write(&ready->scales[i]);
    *scales[i] = ready->scales[i].view;
  }
  call->bindings = ready->bindings;
  call->binding_count = host->binding_count;
  call->scale = host->scale;
  call->tolerance = ready->spec.tolerance;
  call->flags = host->flags;
  rig_sequences_write(ready);
  rig_lists_write(ready);
  if (ready->spec.backward) rig_gradients_write(ready);
}

void rig_update_reference(rig *ready) { assert_true(compute_reference(ready)); }

void rig_new_workspace(rig *ready, fm_kernel *kernel, int byte) {
  buffer_free(&ready->workspace);
  free(ready->host_workspace.data);
  ready->workspace = (buffer){0};
  ready->host_workspace.data = NULL;
  EXPECT_OK(fm_workspace_size(kernel, &ready->call, &ready->call.workspace_size));
  int64_t size = (int64_t)ready->call.workspace_size;
  assert_true(array_create("the workspace", FM_U8, 1, &size, &ready->host_workspace));
  assert_true(
      buffer_create(&ready->host_workspace, (arrangement){0}, on_device(ready), &ready->workspace));
  memset(ready->host_workspace.data, byte, (size_t)size);
  buffer_write(&ready->workspace);
  ready->call.workspace = ready->workspace.view.data;
}

void rig_clear_outputs(rig *ready) {
  if (ready->spec.backward) {
    rig_gradients_clear(ready);
    return;
  }
  buffer_poison(&ready->out, OUTPUT_POISON);
  buffer_poison(&ready->lse, OUTPUT_POISON);
  buffer_poison(&ready->max_scores, OUTPUT_POISON);
  ready->call.max_scores = ready->max_scores.view;
  ready->call.out = ready->out.view;
  if (!ready->spec.without_lse && ready->lse.view.rank) ready->call.lse = ready->lse.view;
}

void rig_expect_outputs(rig *ready, const char *label) {
  if (on_device(ready) && fm_device_synchronize() != FM_OK)
    fail_msg("%s: %s", label, fm_last_error()->message);
  buffer_read(&ready->workspace, INPUT_POISON, "the workspace");
  if (ready->spec.backward) {
    rig_gradients_expect(ready, label);
    return;
  }
  buffer_read(&ready->out, OUTPUT_POISON, "out");
  buffer_read(&ready->lse, OUTPUT_POISON, "lse");
  buffer_read(&ready->max_scores, OUTPUT_POISON, "max_scores");
  fm_call got = ready->host.call;
  if (ready->spec.without_lse) got.lse.rank = 0;
  expect_accurate(&got, &ready->reference, ready->spec.gives_nans, label);
  if (ready->spec.gives_nans)
    assert_true(accuracy_measure(&got, &ready->reference, false).wrong_rows);
}

void expect_accurate(const fm_call *got, const fm_call *reference, bool match_nans,
                     const char *label) {
  accuracy found = accuracy_measure(got, reference, match_nans);
  if (!found.wrong_rows) return;
  fail_msg("%s: %zu of %zu rows are wrong, from %s; errors reach %.3g in out and %.3g in lse",
           label, found.wrong_rows, array_count(&reference->out) / (size_t)reference->out.sizes[3],
           sizes_describe(3, found.first_wrong).text, found.row_error, found.lse_error);
}

void rig_check(rig *ready, fm_kernel *kernel) {
  const fm_kernel_info *info = fm_kernel_get_info(kernel);
  char label[160];
  snprintf(label, sizeof label, "%s, configuration %d", info->label, info->config);
  rig_clear_outputs(ready);
  EXPECT_OK(fm_launch(kernel, &ready->call));
  rig_expect_outputs(ready, label);
}

const fm_tensor *rig_host_output(const rig *ready, size_t index) {
  if (ready->spec.backward) return gradients_output(&ready->host.gradients.of, index).tensor;
  const fm_call *host = &ready->host.call;
  const fm_tensor *outputs[] = {&host->out, &host->lse, &host->max_scores};
  for (size_t i = 0; i < sizeof outputs / sizeof(fm_tensor *); i++) {
    if (outputs[i]->rank && !index--) return outputs[i];
  }
  return NULL;
}

void rig_check_repeatable(rig *ready, fm_kernel *kernel) {
  void *first[MOST_GRADIENTS] = {0};
  int back_to_back = ready->out.on_device ? 20 : 0;
  for (int round = 0; round < 4; round++) {
    rig_check(ready, kernel);
    for (size_t i = 0; rig_host_output(ready, i); i++) {
      const fm_tensor *output = rig_host_output(ready, i);
      size_t bytes = array_bytes(output);
      if (!first[i]) first[i] = memcpy(test_malloc(bytes + 1), output->data, bytes);
      if (memcmp(first[i], output->data, bytes) != 0) fail_msg("output %zu changed its bits", i);
    }
    for (int i = 0; i < back_to_back; i++) EXPECT_OK(fm_launch(kernel, &ready->call));
  }
  for (size_t i = 0; rig_host_output(ready, i); i++) test_free(first[i]);
}
