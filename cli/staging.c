/* Moving a problem to the GPU, and its results back. */
#include "cli/staging.h"

#include <stdlib.h>

#include "cli/array.h"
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

bool staging_create(const problem *host, const fm_kernel_desc *desc, staging *device) {
  const fm_call *from = &host->call;
  fm_call *to = &device->call;
  *device =
      (staging){.call = {.struct_size = sizeof *to, .scale = from->scale, .flags = from->flags}};
  return upload(&from->q, &to->q) && upload(&from->k, &to->k) && upload(&from->v, &to->v) &&
         upload(&from->out, &to->out) && upload(&from->lse, &to->lse) &&
         upload_bindings(from, device) &&
         succeeded(fm_kernel_get(host->mod, desc, to, &device->kernel)) &&
         succeeded(fm_workspace_size(device->kernel, to, &to->workspace_size)) &&
         (!to->workspace_size || succeeded(fm_device_alloc(to->workspace_size, &to->workspace)));
}

bool staging_fetch(const staging *device, const problem *host) {
  return succeeded(fm_device_synchronize()) && download(&device->call.out, &host->call.out) &&
         download(&device->call.lse, &host->call.lse);
}

void staging_free(staging *device) {
  fm_call *call = &device->call;
  void *memory[] = {call->q.data,   call->k.data,   call->v.data,
                    call->out.data, call->lse.data, call->workspace};
  for (size_t i = 0; i < sizeof memory / sizeof *memory; i++) fm_device_free(memory[i]);
  for (size_t i = 0; i < call->binding_count; i++) fm_device_free(device->tensors[i].data);
  free(device->tensors);
  free(device->bindings);
}
