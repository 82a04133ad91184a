/* A CUDA driver whose one GPU is the host. Linking it in is enough to install it. */
#ifndef FM_TESTS_EMULATION_HOST_DRIVER_H
#define FM_TESTS_EMULATION_HOST_DRIVER_H

#include "templates/abi/arguments.h"

/* Small shapes never fill a plan, so a test can take room away from the launches that follow. */
typedef struct plan_limits {
  int slots_per_row, runs_per_row;
} plan_limits;

/* NULL lifts the limits. */
void host_driver_limit_plans(const plan_limits *limits);

/* The arguments of the latest plan kernel. Its pointers are host pointers. */
const fm_plan_args *host_driver_last_plan(void);

/* Whether the latest launch was allowed to overlap the kernel before it. */
int host_driver_last_overlapped(void);

#endif
