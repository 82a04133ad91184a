/* cmocka, and an assertion that shows the library's own message. */
#ifndef FM_TESTS_GPU_RIG_EXPECT_H
#define FM_TESTS_GPU_RIG_EXPECT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

/* After the headers above, which it needs. */
#include <cmocka.h>

#include "flashmod.h"

#define EXPECT_OK(call)                                                      \
  do {                                                                       \
    if ((call) != FM_OK) fail_msg("%s: %s", #call, fm_last_error()->report); \
  } while (0)

#endif
