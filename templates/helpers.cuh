// The small kernels that run before and after the main one. A main file includes them, unless
// FM_HELPERS_APART says that they are being compiled beside it.
#pragma once
#include "templates/core/common.cuh"

#if FM_ORDERED
#include "templates/order/tables.cuh"
#endif
#if FM_GATHERS_ROWS
#include "templates/order/gather_rows.cuh"
#endif
#if FM_PLANNED
#include "templates/mask/plan.cuh"
#endif
#if FM_SPLITS
#include "templates/forward/merge.cuh"
#endif
#if FM_BACKWARD
#include "templates/backward/row_kernels.cuh"
#endif
