#include "runtime/launch/kernel_launch.h"

fm_status fm_enqueue_step(const fm_driver *driver, int arch, const fm_step *step, void *stream,
                          fm_fault *fault) {
  fm_cu_launch_attribute overlap = {.id = FM_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                    .value.flag = 1};
  fm_cu_launch_config config = {.grid = {(unsigned)step->grid.blocks, 1, 1},
                                .block = {(unsigned)step->grid.threads, 1, 1},
                                .shared_bytes = (unsigned)step->grid.shared_bytes,
                                .stream = stream,
                                .attributes = &overlap,
                                .attribute_count = fm_arch_overlaps(arch)};
  return FM_CU(driver, fault, cuLaunchKernelEx, &config, step->function, (void **)step->arguments,
               NULL);
}
