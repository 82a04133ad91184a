// Follows the kernels: calls each with an array of arguments, as the driver does.
#pragma once

#if FM_SPLITS
extern "C" void call_fm_merge_splits(void **arguments) {
  fm_merge_splits(*static_cast<fm_merge_cuts_args *>(arguments[0]));
}
#endif

#if defined(FM_APPEND_THREADS)
extern "C" void call_fm_append_rows(void **arguments) {
  fm_append_rows(*static_cast<fm_append_args *>(arguments[0]));
}
#elif !defined(FM_PLANNED)  // the module of fm_merge has no mod
extern "C" void call_fm_merge_parts(void **arguments) {
  fm_merge_parts(*static_cast<fm_merge_parts_args *>(arguments[0]));
}
#else
template <class Args>
static void call_kernel(void (*kernel)(Args, fm::Words), void **arguments) {
  kernel(*static_cast<Args *>(arguments[0]), *static_cast<fm::Words *>(arguments[1]));
}

template <class Args, class Maps>
static void call_kernel(void (*kernel)(Args, fm::Words, Maps), void **arguments) {
  kernel(*static_cast<Args *>(arguments[0]), *static_cast<fm::Words *>(arguments[1]),
         *static_cast<Maps *>(arguments[2]));
}

#define ENTRY(kernel) \
  extern "C" void call_##kernel(void **arguments) { call_kernel(kernel, arguments); }

#if FM_BACKWARD
ENTRY(fm_backward)
ENTRY(fm_backward_prepare)
ENTRY(fm_backward_sinks)
ENTRY(fm_backward_convert)
#else
ENTRY(fm_forward)
#endif

#if FM_TOLERANCE
ENTRY(fm_bound_tiles)
#endif

#if FM_ORDERED
ENTRY(fm_order_tokens)
#endif

#if FM_GATHERS_ROWS
ENTRY(fm_gather_rows)
#endif

#if FM_PLANNED
ENTRY(fm_plan_mask)
#endif
#endif
