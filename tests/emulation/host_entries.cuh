// Follows the kernels: calls each with an array of arguments, as the driver does.
#pragma once

template <class Args>
static void call_kernel(void (*kernel)(Args, fm::Words), void **arguments) {
  kernel(*static_cast<Args *>(arguments[0]), *static_cast<fm::Words *>(arguments[1]));
}

extern "C" void call_fm_forward(void **arguments) { call_kernel(fm_forward, arguments); }

#if FM_PLANNED
extern "C" void call_fm_plan_mask(void **arguments) { call_kernel(fm_plan_mask, arguments); }
#endif
