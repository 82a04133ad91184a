/* A backward pass's buffers, reference and comparison. */
#include "tests/gpu/rig/rig_gradients.h"

#include <string.h>

#include "cli/data/accuracy.h"
#include "cli/data/array.h"
#include "cli/data/seeded.h"
#include "tests/gpu/rig/expect.h"
#include "tests/gpu/rig/suite.h"

bool rig_gradients_seed(rig *made, const options *given) {
  const fm_call *call = &made->host.call;
  gradient_set *set = &made->host.gradients;
  if (!gradients_create(call, made->spec.learns ? NULL : &(string_list){0}, made->desc.dtype,
                        set) ||
      !gradients_load_inputs(given, call, set)) {
    return false;
  }
  if (made->spec.deterministic) set->of.flags = FM_GRADIENTS_DETERMINISTIC;
  if (!made->spec.with_dlse) return true;
  if (!array_create("dlse", FM_F32, 3, call->q.sizes, &set->of.dlse)) return false;
  fill_normal(&(uint64_t){1}, 2, &set->of.dlse);
  return true;
}

bool rig_gradients_create_buffers(rig *made) {
  const gpu_case *spec = &made->spec;
  const fm_gradients *host = &made->host.gradients.of;
  rig_gradients *own = &made->gradients;
  bool device = made->q.on_device;
  bool ok = buffer_create(&host->dout, spec->dout_layout, device, &own->dout) &&
            (!spec->with_dlse || buffer_create(&host->dlse, spec->dout_layout, device, &own->dlse));
  for (size_t i = 0; ok && gradients_output(host, i).name; i++) {
    ok = buffer_create(gradients_output(host, i).tensor,
                       i < 3 ? spec->out_layout : (arrangement){0}, device, &own->outputs[i]);
  }
  return ok;
}

void rig_gradients_free(rig *made) {
  rig_gradients *own = &made->gradients;
  buffer_free(&own->dout);
  buffer_free(&own->dlse);
  for (int i = 0; i < MOST_GRADIENTS; i++) buffer_free(&own->outputs[i]);
  gradients_free(&own->reference);
}

bool rig_gradients_compute(rig *made) {
  const fm_call *host = &made->host.call, *exact = &made->reference;
  fm_floats_narrow(exact->out.data, array_count(&exact->out), host->out.dtype, host->out.data);
  if (host->lse.rank) memcpy(host->lse.data, exact->lse.data, array_bytes(&exact->lse));
  gradients_free(&made->gradients.reference);
  fm_call call = *host;
  call.v = exact->v; /* which may be a view of k */
  return gradients_on_cpu(made->host.mod, &call, &made->host.gradients, &made->gradients.reference);
}

void rig_gradients_write(rig *ready) {
  rig_gradients *own = &ready->gradients;
  buffer_write(&ready->out);
  buffer_write(&ready->lse);
  buffer_write(&own->dout);
  if (ready->spec.with_dlse) buffer_write(&own->dlse);
  ready->call.out = ready->out.view;
  ready->call.lse = ready->lse.view;
  ready->call.gradients = &own->of;
}

void rig_run_forward(rig *ready) {
  fm_call forward = ready->call;
  forward.gradients = NULL;
  forward.workspace = NULL;
  forward.workspace_size = 0;
  EXPECT_OK(suite_attention(ready->host.mod, &ready->desc, &forward));
}

void rig_gradients_clear(rig *ready) {
  const fm_gradients *host = &ready->host.gradients.of;
  rig_gradients *own = &ready->gradients;
  for (size_t i = 0; gradients_output(host, i).name; i++) {
    buffer_poison(&own->outputs[i], OUTPUT_POISON);
    if (i >= 3)
      own->learned[i - 3] =
          (fm_binding){.name = gradients_output(host, i).name, .tensor = &own->outputs[i].view};
  }
  own->of = (fm_gradients){sizeof own->of,       own->dout.view,       own->dlse.view,
                           own->outputs[0].view, own->outputs[1].view, own->outputs[2].view,
                           own->learned,         host->learned_count,  host->flags};
}

void rig_gradients_expect(rig *ready, const char *label) {
  const fm_gradients *host = &ready->host.gradients.of;
  for (size_t i = 0; gradients_output(host, i).name; i++) {
    buffer_read(&ready->gradients.outputs[i], OUTPUT_POISON, "a gradient");
  }
  expect_accurate_gradients(host, &ready->gradients.reference.of, label);
}

void expect_accurate_gradients(const fm_gradients *got, const fm_gradients *reference,
                               const char *label) {
  gradient_accuracy found = gradient_accuracy_measure(got, reference, got->dout.dtype);
  if (found.error <= found.tolerance) return;
  fail_msg("%s: the worst error is %.3g, in row %zu of d%s; the tolerance is %.3g", label,
           found.error, found.row, found.name, found.tolerance);
}
