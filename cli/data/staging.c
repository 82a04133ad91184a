/* Moving a problem to the GPU, and its results back. */
#include "cli/data/staging.h"

#include <stdlib.h>

#include "cli/data/array.h"
#include "cli/data/inputs.h"
#include "cli/report.h"

static bool upload(const fm_tensor *host, fm_tensor *device) {
  size_t bytes = array_bytes(host);
  *device = *host;
  device->data = NULL;
  return succeeded(fm_device_alloc(bytes ? bytes : 1, &device->data)) &&
         (!bytes || succeeded(fm_device_write(device->data, host->data, bytes)));
}

static bool download(const fm_tensor *device, const fm_tensor *host) {
  size_t bytes = array_bytes(host);
  return !bytes || succeeded(fm_device_read(host->data, device->data, bytes));
}

static bool upload_extent(const fm_extent *host, int64_t batch, fm_extent *device) {
  device->max_length = host->max_length;
  if (!host->lengths) return true;
  fm_tensor lengths = fm_tensor_contiguous((void *)host->lengths, FM_I32, 1, &batch), copy;
  bool ok = upload(&lengths, &copy);
  device->lengths = copy.data;
  return ok;
}

static bool upload_lists(const fm_key_lists *host, fm_key_lists *device) {
  *device = *host;
  return !host->indices.rank || upload(&host->indices, &device->indices);
}

static bool upload_bindings(const fm_call *host, staging *device) {
  device->call.bindings = device->bindings = calloc(host->binding_count + 1, sizeof(fm_binding));
  device->tensors = calloc(host->binding_count + 1, sizeof(fm_tensor));
  if (!device->bindings || !device->tensors) return FAIL("out of memory");
  device->call.binding_count = host->binding_count;
  for (size_t i = 0; i < host->binding_count; i++) {
    device->bindings[i] = host->bindings[i];
    if (!host->bindings[i].tensor) continue;
    device->bindings[i].tensor = &device->tensors[i];
    if (!upload(host->bindings[i].tensor, &device->tensors[i])) return false;
  }
  return true;
}

static bool upload_gradients(const fm_gradients *from, gradient_set *device) {
  fm_gradients *to = &device->of;
  *to = (fm_gradients){.struct_size = sizeof *to, .flags = from->flags};
  to->learned = device->learned = calloc(from->learned_count + 1, sizeof(fm_binding));
  device->tensors = calloc(from->learned_count + 1, sizeof(fm_tensor));
  if (!device->learned || !device->tensors) return FAIL("out of memory");
  to->learned_count = from->learned_count;
  for (size_t i = 0; i < from->learned_count; i++) {
    device->learned[i] = (fm_binding){.name = from->learned[i].name, .tensor = &device->tensors[i]};
    if (!upload(from->learned[i].tensor, &device->tensors[i])) return false;
  }
  return upload(&from->dout, &to->dout) && (!from->dlse.rank || upload(&from->dlse, &to->dlse)) &&
         upload(&from->dq, &to->dq) && upload(&from->dk, &to->dk) && upload(&from->dv, &to->dv);
}

static bool ready_kernel(fm_mod *mod, const fm_kernel_desc *desc, fm_call *call,
                         fm_kernel **kernel) {
  return succeeded(fm_kernel_get(mod, desc, call, kernel)) &&
         succeeded(fm_workspace_size(*kernel, call, &call->workspace_size)) &&
         (!call->workspace_size ||
          succeeded(fm_device_alloc(call->workspace_size, &call->workspace)));
}

bool problem_load_to_time(const options *given, problem *timed) {
  return mod_load(given, &timed->mod) && problem_load(given, timed) &&
         outputs_create(timed->mod, &timed->call, out_dtype_of(&given->kernel)) &&
         (!GIVEN(given, BACKWARD) ||
          (gradients_create(&timed->call, &given->learned, given->kernel.dtype,
                            &timed->gradients) &&
           gradients_load_inputs(given, &timed->call, &timed->gradients)));
}

bool staging_create(const problem *host, const fm_kernel_desc *desc, staging *device) {
  const fm_call *from = &host->call;
  fm_call *to = &device->call;
  *device = (staging){.call = {.struct_size = sizeof *to,
                               .scale = from->scale,
                               .flags = from->flags,
                               .warn = from->warn,
                               .dropout = from->dropout}};
  if (!upload(&from->q, &to->q) || !upload(&from->k, &to->k) || !upload(&from->v, &to->v) ||
      !upload(&from->out, &to->out) || (from->lse.rank && !upload(&from->lse, &to->lse)) ||
      (from->max_scores.rank && !upload(&from->max_scores, &to->max_scores)) ||
      (from->q_scale.rank && !upload(&from->q_scale, &to->q_scale)) ||
      (from->k_scale.rank && !upload(&from->k_scale, &to->k_scale)) ||
      (from->v_scale.rank && !upload(&from->v_scale, &to->v_scale)) ||
      !upload_extent(&from->queries, host->shape.batch, &to->queries) ||
      !upload_extent(&from->keys, host->shape.batch, &to->keys) ||
      (from->page_table.rank && !upload(&from->page_table, &to->page_table)) ||
      !upload_lists(&from->key_lists, &to->key_lists) || !upload_bindings(from, device)) {
    return false;
  }
  if (!host->gradients.of.struct_size) return ready_kernel(host->mod, desc, to, &device->kernel);
  device->backward_call = *to;
  device->backward_call.gradients = &device->gradients.of;
  fm_kernel_desc forward = *desc;
  forward.config = 0; /* it pins the backward kernel */
  forward.config_name = NULL;
  return upload_gradients(&host->gradients.of, &device->gradients) &&
         ready_kernel(host->mod, desc, &device->backward_call, &device->backward_kernel) &&
         ready_kernel(host->mod, &forward, to, &device->kernel);
}

bool staging_launch(const staging *device) {
  return succeeded(fm_launch(device->kernel, &device->call)) &&
         (!device->backward_kernel ||
          succeeded(fm_launch(device->backward_kernel, &device->backward_call)));
}

bool staging_fetch(const staging *device, const problem *host) {
  bool ok = succeeded(fm_device_synchronize()) && download(&device->call.out, &host->call.out) &&
            download(&device->call.lse, &host->call.lse) &&
            download(&device->call.max_scores, &host->call.max_scores);
  const fm_gradients *from = &device->gradients.of;
  for (size_t i = 0; ok && device->backward_kernel && gradients_output(from, i).name; i++) {
    ok =
        download(gradients_output(from, i).tensor, gradients_output(&host->gradients.of, i).tensor);
  }
  return ok;
}

void staging_free(staging *device) {
  fm_call *call = &device->call;
  void *memory[] = {call->q.data,
                    call->k.data,
                    call->v.data,
                    call->out.data,
                    call->lse.data,
                    call->max_scores.data,
                    call->q_scale.data,
                    call->k_scale.data,
                    call->v_scale.data,
                    call->workspace,
                    call->page_table.data,
                    call->key_lists.indices.data,
                    (void *)call->queries.lengths,
                    (void *)call->keys.lengths};
  for (size_t i = 0; i < sizeof memory / sizeof *memory; i++) fm_device_free(memory[i]);
  for (size_t i = 0; i < call->binding_count; i++) fm_device_free(device->tensors[i].data);
  const fm_gradients *of = &device->gradients.of;
  for (size_t i = 0; gradients_output(of, i).name; i++)
    fm_device_free(gradients_output(of, i).tensor->data);
  fm_device_free(of->dout.data);
  fm_device_free(of->dlse.data);
  fm_device_free(device->backward_call.workspace);
  free(device->gradients.tensors);
  free(device->gradients.learned);
  free(device->tensors);
  free(device->bindings);
}
