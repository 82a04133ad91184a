// The small kernels that run before and after the main one. A main file includes them, unless
// FM_HELPERS_APART says that they are being compiled beside it.
#pragma once
#include "common.cuh"

#if FM_PLANNED
#include "plan.cuh"
#endif
#if FM_SPLITS
#include "merge.cuh"
#endif
#if FM_BACKWARD
#include "row_kernels.cuh"
#endif
