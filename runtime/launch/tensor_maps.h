/* Describes tensors to TMA. */
#ifndef FM_RUNTIME_LAUNCH_TENSOR_MAPS_H
#define FM_RUNTIME_LAUNCH_TENSOR_MAPS_H

#include "runtime/launch/parts.h"

/* Whether TMA can read it. */
bool fm_is_mappable(const fm_tensor *tensor);

/* Fails with FM_ERROR_UNSUPPORTED, and names the tensor, unless that holds for all of a call's. */
fm_status fm_check_mappable(const fm_call *call, fm_fault *fault);

/* Takes a [B, H, L, D] tensor, to be copied in boxes of so many rows of so many heads. */
fm_status fm_encode_map(const fm_driver *driver, const fm_launch_config *config,
                        const fm_tensor *tensor, int rows, int heads, fm_tensor_map *map,
                        fm_fault *fault);

/* The same for the forward pass's k or v, which a decode step reads once from memory. L2 then
 * fetches the largest pieces that a row is made of. */
fm_status fm_encode_cache_map(const fm_driver *driver, const fm_launch_config *config,
                              const fm_tensor *tensor, int rows, fm_tensor_map *map,
                              fm_fault *fault);

#endif
