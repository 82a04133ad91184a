/* The kernel of fm_append, run on the host. It is quick enough to take all of the GPU's cases. */
#include "tests/gpu/test_append.c" /* NOLINT(bugprone-suspicious-include) */
