/* A case's key lists. These do nothing for a case without them. */
#ifndef FM_TESTS_GPU_RIG_RIG_LISTS_H
#define FM_TESTS_GPU_RIG_RIG_LISTS_H

#include "tests/gpu/rig/rig.h"

/* Follows rig_sequences_prepare. */
bool rig_lists_prepare(rig *made);
void rig_lists_write(rig *ready);
void rig_lists_free(rig *made);

#endif
