/* Times a call: on the device by replays of a graph, and on the host in short bursts. */
#include "runtime/api/measure.h"

#include <stdlib.h>

#include "base/clock.h"
#include "runtime/args/error.h"
#include "runtime/args/validate.h"
#include "runtime/kernels/kernel.h"

enum {
  LAUNCHES_PER_REPLAY = 4,
  REPLAYS = 9,
  /* Back-to-back replays hit the power limit, and favour whatever is timed first. */
  REST_NANOSECONDS = 30 * 1000 * 1000,
  /* Far too few to fill the driver's queue, which would make the host wait for the device. */
  LAUNCHES_PER_BURST = 32,
  MOST_BURSTS = 51,
  FEWEST_BURSTS = 3,
  BURSTS_MICROSECONDS = 50 * 1000
};

typedef struct timing_rig {
  const fm_driver *driver;
  fm_kernel *kernel;
  fm_call call;
  void *own_stream; /* for the graph, since the default stream cannot be captured */
  uint64_t own_workspace;
  void *graph, *executable, *start, *end;
} timing_rig;

static int ascending(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

static double median(double *values, int count) {
  qsort(values, (size_t)count, sizeof *values, ascending);
  return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

/* Goes through the public call, since that is what is being timed. */
static fm_status launch_times(fm_kernel *kernel, const fm_call *call, int count, fm_fault *fault) {
  for (int i = 0; i < count; i++) {
    fm_status status = fm_launch(kernel, call);
    if (status != FM_OK) return FM_FAIL(fault, status, "%s", fm_last_error()->message);
  }
  return FM_OK;
}

static fm_status set_up(timing_rig *rig, fm_fault *fault) {
  const fm_driver *driver = rig->driver;
  FM_TRY(FM_CU(driver, fault, cuStreamCreate, &rig->own_stream, FM_CU_STREAM_NON_BLOCKING));
  FM_TRY(FM_CU(driver, fault, cuEventCreate, &rig->start, 0));
  FM_TRY(FM_CU(driver, fault, cuEventCreate, &rig->end, 0));
  if (!rig->call.workspace) {
    size_t *bytes = &rig->call.workspace_size;
    fm_status status = fm_workspace_size(rig->kernel, &rig->call, bytes);
    if (status != FM_OK) return FM_FAIL(fault, status, "%s", fm_last_error()->message);
    if (*bytes) FM_TRY(FM_CU(driver, fault, cuMemAlloc_v2, &rig->own_workspace, *bytes));
    rig->call.workspace = fm_device_pointer(rig->own_workspace);
  }
  FM_TRY(launch_times(rig->kernel, &rig->call, 2, fault));
  return FM_CU(driver, fault, cuStreamSynchronize, rig->call.stream);
}

static fm_status capture(timing_rig *rig, fm_fault *fault) {
  const fm_driver *driver = rig->driver;
  fm_call captured = rig->call;
  captured.stream = rig->own_stream;
  FM_TRY(FM_CU(driver, fault, cuStreamBeginCapture_v2, rig->own_stream,
               FM_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  fm_status status = launch_times(rig->kernel, &captured, LAUNCHES_PER_REPLAY, fault);
  fm_cu_result ended = driver->cuStreamEndCapture(rig->own_stream, &rig->graph);
  FM_TRY(status);
  FM_TRY(fm_driver_check(driver, ended, "cuStreamEndCapture", fault));
  return FM_CU(driver, fault, cuGraphInstantiateWithFlags, &rig->executable, rig->graph, 0);
}

static fm_status time_replay(const timing_rig *rig, double *microseconds, fm_fault *fault) {
  const fm_driver *driver = rig->driver;
  void *stream = rig->own_stream;
  float milliseconds = 0;
  (void)nanosleep(&(struct timespec){.tv_nsec = REST_NANOSECONDS}, NULL);
  /* The first replay keeps the device busy while the timed one is enqueued. */
  FM_TRY(FM_CU(driver, fault, cuGraphLaunch, rig->executable, stream));
  FM_TRY(FM_CU(driver, fault, cuEventRecord, rig->start, stream));
  FM_TRY(FM_CU(driver, fault, cuGraphLaunch, rig->executable, stream));
  FM_TRY(FM_CU(driver, fault, cuEventRecord, rig->end, stream));
  FM_TRY(FM_CU(driver, fault, cuEventSynchronize, rig->end));
  FM_TRY(FM_CU(driver, fault, cuEventElapsedTime, &milliseconds, rig->start, rig->end));
  *microseconds = 1e3 * milliseconds / LAUNCHES_PER_REPLAY;
  return FM_OK;
}

static fm_status time_burst(const timing_rig *rig, double *microseconds, fm_fault *fault) {
  double start = fm_clock_seconds();
  FM_TRY(launch_times(rig->kernel, &rig->call, LAUNCHES_PER_BURST, fault));
  *microseconds = 1e6 * (fm_clock_seconds() - start) / LAUNCHES_PER_BURST;
  return FM_CU(rig->driver, fault, cuStreamSynchronize, rig->call.stream);
}

static fm_status take_times(timing_rig *rig, bool times_host, fm_timing *timing, fm_fault *fault) {
  double replays[REPLAYS], bursts[MOST_BURSTS];
  FM_TRY(capture(rig, fault));
  for (int i = 0; i < REPLAYS; i++) FM_TRY(time_replay(rig, &replays[i], fault));
  timing->device_microseconds = median(replays, REPLAYS);
  if (!times_host) return FM_OK;

  double each_burst = timing->device_microseconds * LAUNCHES_PER_BURST;
  int count = 0;
  while (count < FEWEST_BURSTS ||
         (count < MOST_BURSTS && count * each_burst < BURSTS_MICROSECONDS)) {
    FM_TRY(time_burst(rig, &bursts[count++], fault));
  }
  timing->host_microseconds = median(bursts, count);
  return FM_OK;
}

static void tear_down(const timing_rig *rig) {
  const fm_driver *driver = rig->driver;
  (void)driver->cuStreamSynchronize(rig->call.stream);
  if (rig->own_stream) (void)driver->cuStreamSynchronize(rig->own_stream);
  if (rig->executable) (void)driver->cuGraphExecDestroy(rig->executable);
  if (rig->graph) (void)driver->cuGraphDestroy(rig->graph);
  if (rig->start) (void)driver->cuEventDestroy_v2(rig->start);
  if (rig->end) (void)driver->cuEventDestroy_v2(rig->end);
  if (rig->own_workspace) (void)driver->cuMemFree_v2(rig->own_workspace);
  if (rig->own_stream) (void)driver->cuStreamDestroy_v2(rig->own_stream);
}

fm_status fm_time_kernel(fm_kernel *kernel, const fm_call *call, bool times_host, fm_timing *timing,
                         fm_fault *fault) {
  timing_rig rig = {.kernel = kernel};
  fm_context *context = NULL;
  FM_TRY(fm_descriptor_read(&rig.call, sizeof rig.call, call, "fm_call", fault));
  FM_TRY(fm_context_get(rig.call.q.data, &context, fault));
  rig.driver = context->driver;
  rig.call.struct_size = sizeof rig.call;
  fm_status status = set_up(&rig, fault);
  if (status == FM_OK) status = take_times(&rig, times_host, timing, fault);
  tear_down(&rig);
  return status;
}

static fm_status measure(fm_kernel *kernel, const fm_call *call, fm_timing *timing,
                         fm_fault *fault) {
  FM_REQUIRE(fault, kernel);
  FM_REQUIRE(fault, call);
  FM_REQUIRE(fault, timing);
  if (fm_kernel_is_cpu(kernel)) {
    return FM_FAIL(fault, FM_ERROR_UNSUPPORTED, "only a GPU kernel can be timed");
  }
  fm_timing ours = {0};
  FM_TRY(fm_time_kernel(kernel, call, true, &ours, fault));
  return fm_descriptor_write(timing, &ours, sizeof ours, "fm_timing", fault);
}

fm_status fm_measure(fm_kernel *kernel, const fm_call *call, fm_timing *timing) {
  fm_fault fault;
  return fm_finish(measure(kernel, call, timing, &fault), &fault);
}
