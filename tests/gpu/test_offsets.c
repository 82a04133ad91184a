/* Offsets past 2^31 elements. Only the parts that a kernel should read are ever written. */
#include "cli/data/array.h"
#include "tests/gpu/rig/expect.h"
#include "tests/gpu/rig/suite.h"

/* Counts keys from the end, so that keys put in front change nothing. */
static const char from_the_end[] =
    "bias: f16[H, Q_LEN, KV_LEN]\n" MASK("0 <= q + KV_LEN - Q_LEN - kv < 200")
        SCORE("score + bias[h, q, kv - KV_LEN]");

/* Gives a contiguous tensor whose dimension 2 is `length` long, and ends in the host's values. */
static fm_tensor lengthened(const fm_tensor *host, int64_t length, bool on_device) {
  const int64_t sizes[] = {host->sizes[0], host->sizes[1], length, host->sizes[3]};
  fm_tensor made = fm_tensor_contiguous(NULL, host->dtype, host->rank, sizes);
  assert_true(array_count(&made) >> 31);
  made.data = memory_allocate(on_device, array_bytes(&made));
  size_t runs = (size_t)(sizes[0] * sizes[1]), bytes = array_bytes(host) / runs;
  for (size_t i = 0; i < runs; i++) {
    memory_write(on_device, (char *)made.data + array_bytes(&made) / runs * (i + 1) - bytes,
                 (char *)host->data + i * bytes, bytes);
  }
  return made;
}

static void check_long_keys(rig *ready, fm_kernel *kernel) {
  const int64_t length = (1 << 24) + (1 << 20) + 77;
  bool device = ready->q.on_device;
  fm_tensor bias = lengthened(&ready->host.tensors[0], length, device);
  ready->bindings[0].tensor = &bias;
  ready->call.k = lengthened(&ready->host.call.k, length, device);
  ready->call.v = lengthened(&ready->host.call.v, length, device);
  rig_new_workspace(ready, kernel, INPUT_POISON);
  rig_check(ready, kernel);
  memory_free(device, bias.data);
  memory_free(device, ready->call.k.data);
  memory_free(device, ready->call.v.data);
  rig_write_inputs(ready);
}

static void add_far_slices(const char *name, gpu_case plain) {
  static const char *const dims[] = {"batch", "head", "row"}, *const orders[] = {"0123", "1023",
                                                                                 "2013"};
  for (int i = 0; i < 3; i++) {
    const arrangement far = {.order = orders[i], .far_apart = true};
    gpu_case spec = plain;
    spec.kv_layout = spec.bound_layout = far;
    suite_add(spec, "%s_far_%s_of_keys_and_bias", name, dims[i]);
    spec = plain;
    spec.q_layout = spec.dout_layout = far;
    suite_add(spec, "%s_far_%s_of_queries", name, dims[i]);
    spec = plain;
    spec.out_layout = far;
    suite_add(spec, "%s_far_%s_of_outputs", name, dims[i]);
  }
}

int main(void) {
#define LONG_KEYS .source = from_the_end, .check = check_long_keys, SHAPE(1, 2, 1, 63, 700, 128)
#define FAR .source = from_the_end, .once = true, SHAPE(3, 3, 3, 40, 70, 128)
#define PORTABLE .backend = FM_BACKEND_PORTABLE
  CASE("default_long_keys", LONG_KEYS);
  CASE("portable_long_keys", LONG_KEYS, PORTABLE);
  add_far_slices("default_forward", (gpu_case){FAR});
  add_far_slices("portable_forward", (gpu_case){FAR, PORTABLE});
  add_far_slices("default_backward", (gpu_case){FAR, .backward = true});
  add_far_slices("portable_backward", (gpu_case){FAR, PORTABLE, .backward = true});
  return suite_run("offsets");
}
