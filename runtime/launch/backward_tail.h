/* Splits a backward kernel's last work tiles, so that its blocks finish together. */
#ifndef FM_RUNTIME_LAUNCH_BACKWARD_TAIL_H
#define FM_RUNTIME_LAUNCH_BACKWARD_TAIL_H

#include "runtime/launch/layout.h"
#include "templates/abi/backward_arguments.h"

/* A workspace's size must not depend on the device, so it has room for this many blocks. */
enum { FM_MOST_BLOCKS = 144 };

/* The tiling has the axes swapped. */
fm_tail_split fm_tail_split_of(const fm_launch_config *config, const fm_tiling *tiling,
                               int multiprocessors);

/* The tiles of dK and dV that the split may need on any device. */
int64_t fm_tail_split_room(const fm_launch_config *config, const fm_tiling *tiling);

/* What one head's steps read and add to: its Q and dO, and the accumulator of its dQ. */
int64_t fm_backward_head_bytes(const fm_launch_config *config, const fm_tiling *tiling);

#endif
