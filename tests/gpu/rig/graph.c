/* Captures and replays through the Driver API, as a client of the library would. */
#include "tests/gpu/rig/graph.h"

#include "cli/data/array.h"
#include "cli/data/seeded.h"
#include "tests/gpu/rig/client_driver.h"
#include "tests/gpu/rig/rig_sequences.h"
#include "tests/gpu/rig/suite.h"

enum { CAPTURE_MODE_GLOBAL = 0, REPLAYS = 3 };

static void *begin_capture(void *driver) {
  void *stream = NULL;
  DRIVER(driver, cuStreamCreate, (void **, unsigned), &stream, 0);
  DRIVER(driver, cuStreamBeginCapture_v2, (void *, int), stream, CAPTURE_MODE_GLOBAL);
  return stream;
}

/* `status` is the captured call's. */
static void *end_capture(void *driver, void *stream, fm_status status) {
  void *graph = NULL, *executable = NULL;
  DRIVER(driver, cuStreamEndCapture, (void *, void **), stream, &graph);
  EXPECT_OK(status);
  DRIVER(driver, cuGraphInstantiateWithFlags, (void **, void *, unsigned long long), &executable,
         graph, 0);
  DRIVER(driver, cuGraphDestroy, (void *), graph);
  DRIVER(driver, cuStreamDestroy_v2, (void *), stream);
  return executable;
}

static void *capture(void *driver, fm_kernel *kernel, fm_call call) {
  call.stream = begin_capture(driver);
  return end_capture(driver, call.stream, fm_launch(kernel, &call));
}

void graph_launch_pair(const rig *ready, fm_kernel *kernel, fm_call first, fm_call second) {
  void *driver = ready->q.on_device ? open_driver() : NULL;
  if (driver) first.stream = second.stream = begin_capture(driver);
  fm_status status = fm_launch(kernel, &first);
  if (status == FM_OK) status = fm_launch(kernel, &second);
  if (!driver) {
    EXPECT_OK(status);
    return;
  }
  void *executable = end_capture(driver, first.stream, status);
  DRIVER(driver, cuGraphLaunch, (void *, void *), executable, NULL);
  DRIVER(driver, cuGraphExecDestroy, (void *), executable);
  dlclose(driver);
}

void graph_check_first_use(rig *ready, fm_kernel *kernel) {
  void *driver = ready->q.on_device ? open_driver() : NULL;
  if (!driver) {
    skip();
    return;
  }
  fm_runtime *runtime = NULL;
  fm_mod *mod = NULL;
  EXPECT_OK(fm_runtime_create(NULL, &runtime));
  assert_true(rig_parse(&ready->spec, runtime, &mod));
  rig_clear_outputs(ready);
  fm_kernel_desc desc = ready->desc;
  desc.config = fm_kernel_get_info(kernel)->config;
  fm_call call = ready->call;
  call.stream = begin_capture(driver);
  void *executable = end_capture(driver, call.stream, suite_attention(mod, &desc, &call));
  DRIVER(driver, cuGraphLaunch, (void *, void *), executable, NULL);
  rig_expect_outputs(ready, "a replay");
  DRIVER(driver, cuGraphExecDestroy, (void *), executable);
  fm_mod_free(mod);
  fm_runtime_free(runtime);
  dlclose(driver);
}

void graph_check_replays(rig *ready, fm_kernel *kernel,
                         void (*change)(rig *ready, uint64_t *state)) {
  void *driver = ready->q.on_device ? open_driver() : NULL;
  const fm_call captured = ready->call;
  void *executable = driver ? capture(driver, kernel, captured) : NULL;
  uint64_t state = (uint64_t)fm_kernel_get_info(kernel)->config;
  for (int replay = 0; replay < REPLAYS; replay++) {
    if (replay) {
      change(ready, &state);
      rig_update_reference(ready);
      rig_write_inputs(ready);
    }
    rig_clear_outputs(ready);
    if (driver) {
      DRIVER(driver, cuGraphLaunch, (void *, void *), executable, NULL);
    } else {
      EXPECT_OK(fm_launch(kernel, &captured));
    }
    rig_expect_outputs(ready, fm_kernel_get_info(kernel)->label);
  }
  if (!driver) return;
  DRIVER(driver, cuGraphExecDestroy, (void *), executable);
  dlclose(driver);
}

/* The first sequence's values stay above zero, so that no array becomes absent. */
static void change_extent(extent_spec *extent, int sequences, int64_t rows, uint64_t *state) {
  bool packed = extent->starts[sequences], padded = extent->lengths[0],
       placed = extent->positions[0];
  for (int b = 0; b < sequences; b++) {
    if (packed && b)
      extent->starts[b] =
          (int32_t)random_between(state, extent->starts[b - 1], rows * b / sequences);
    if (padded) extent->lengths[b] = (int32_t)random_between(state, !b, rows);
    if (placed) extent->positions[b] = (int32_t)random_between(state, !b, 100);
  }
}

void graph_change_everything(rig *ready, uint64_t *state) {
  gpu_case *spec = &ready->spec;
  int sequences = spec->sequence_count ? spec->sequence_count : (int)spec->sizes[0];
  change_extent(&spec->queries, sequences, spec->sizes[3], state);
  change_extent(&spec->keys, sequences, spec->sizes[4], state);
  if (rig_sequences_features(ready)) rig_sequences_arrange(ready);
  for (size_t i = 0; i < ready->host.call.binding_count; i++) {
    const fm_tensor *tensor = ready->host.bindings[i].tensor;
    if (tensor && dtype_is_float(tensor->dtype)) fill_normal(state, 1, tensor);
  }
}

void graph_check_changes(rig *ready, fm_kernel *kernel) {
  graph_check_replays(ready, kernel, graph_change_everything);
}
