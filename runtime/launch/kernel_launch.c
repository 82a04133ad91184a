#include "runtime/launch/kernel_launch.h"

fm_status fm_enqueue_kernel(const fm_driver *driver, int arch, const fm_kernel_launch *launch,
                            void *stream, fm_fault *fault) {
  fm_cu_launch_attribute overlap = {.id = FM_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                    .value.flag = 1};
  fm_cu_launch_config config = {.grid = {(unsigned)launch->grid.blocks, 1, 1},
                                .block = {(unsigned)launch->grid.threads, 1, 1},
                                .shared_bytes = (unsigned)launch->grid.shared_bytes,
                                .stream = stream,
                                .attributes = &overlap,
                                .attribute_count = fm_arch_overlaps(arch)};
  return FM_CU(driver, fault, cuLaunchKernelEx, &config, launch->function,
               (void **)launch->arguments, NULL);
}
