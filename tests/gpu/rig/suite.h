/* Runs a table of cases as cmocka tests, from the repository's root. The environment may set:
 *   FLASHMOD_TEST_BACKEND  gpu (the default), hopper, portable, or cpu to try the tests themselves
 *   FLASHMOD_TEST_ARCH     an architecture to force, such as sm_80
 *   FLASHMOD_TEST_ONLY     a shell pattern for the names of the cases to run
 *   FLASHMOD_TEST_SEED     another set of random cases
 *   FLASHMOD_TEST_SHRINK   divides the longest lengths and counts, for a slow back end
 *   FLASHMOD_TEST_SHARD    which shard of the cases to run, from 1 to FLASHMOD_TEST_SHARDS
 *   FLASHMOD_REQUIRE_GPU   fail without a GPU, instead of skipping */
#ifndef FM_TESTS_GPU_RIG_SUITE_H
#define FM_TESTS_GPU_RIG_SUITE_H

#include "tests/gpu/rig/rig.h"

void suite_add(gpu_case spec, const char *name_format, ...) __attribute__((format(printf, 2, 3)));

/* Adds the case as forward_NAME, and as backward_NAME. */
void suite_add_both_passes(const char *name, gpu_case spec);

#define CASE(name, ...) suite_add((gpu_case){__VA_ARGS__}, "%s", name)

/* The positive number in an environment variable; 1 by default. */
int suite_number(const char *variable);

/* The exit status of a program with no case to run, which tools/run_tests.py knows. */
enum { EXIT_NO_MATCH = 5 };

/* Gives the exit status. */
int suite_run(const char *name);

/* How long a case may run before it is killed as hung. The emulator replaces it. */
unsigned suite_hang_seconds(void);

/* fm_attention, for a case that is running. Any compile in it does not count toward a hang. */
fm_status suite_attention(fm_mod *mod, const fm_kernel_desc *desc, const fm_call *call);

#endif
