// The order of a backward kernel's work.
//
// The grid would end with a few long work tiles and many idle blocks, so the last ones are split
// into parts. The parts of one add their dK and dV to a slot of an accumulator.
#pragma once
#include "templates/backward/axes.cuh"
#include "templates/mask/long_rows.cuh"

namespace fm {

constexpr int kNoSlot = -1;  // dK and dV go straight to the caller's tensors

struct KeyAssignment : Assignment {
  int slot;
};

// A mask that depends on the head leaves each head its own work tiles, which share their keys.
FM_DEVICE bool heads_share_keys(const fm_backward_args &args) {
  return args.walk.schedule.groups_per_kv_head.value > 1;
}

FM_DEVICE unsigned split_work_tiles(const fm_backward_args &args) {
  return config::kSplitsTail ? args.walk.schedule.work_tiles - args.tail.first : 0;
}

// With each part counted.
FM_DEVICE unsigned work_count(const fm_backward_args &args) {
  return args.walk.schedule.work_tiles + split_work_tiles(args) * (args.tail.parts - 1);
}

// Only the plan knows which rows are long enough to be worth it.
FM_DEVICE bool is_split(const fm_backward_args &args, const Assignment &found) {
  return found.tiles > args.tail.short_tiles;
}

// Sums that must be repeatable have a slice of each slot for each work tile or part that adds to
// it.
FM_DEVICE int slice_count(const fm_backward_args &args) {
  if (!config::kOrdersDq) return 1;
  return args.tail.parts * args.walk.schedule.groups_per_kv_head.value;
}

FM_DEVICE void keep_part(const fm_tail_split &tail, int part, Assignment &found) {
  if (FM_PLANNED || tail.part_heads) {
    found.work_tile.h += part * tail.part_heads;
    found.work_tile.heads =
        smaller(found.work_tile.heads - part * tail.part_heads, tail.part_heads);
  } else {
    int share = unsigned(found.tiles) / tail.parts, rest = found.tiles - share * tail.parts;
    found.skipped = part * share + smaller(part, rest);
    found.tiles = share + (part < rest);
  }
}

// The work tiles of one key head follow each other through the queries, and wait if they start too
// close together. So several key heads take turns to start one.
FM_DEVICE unsigned interleave(const fm_backward_args &args, unsigned index) {
  const fm_schedule &schedule = args.walk.schedule;
  unsigned end = smaller(schedule.tail_first_group * args.walk.problem.rows, args.tail.first);
  unsigned streams = divide(end, schedule.rows_per_kv_head).whole;
  unsigned stream = divide(index, schedule.rows_per_kv_head).whole;
  if (stream >= streams) return index;
  unsigned first = stream - stream % args.interleaved_heads;
  unsigned count = smaller(streams - first, args.interleaved_heads);
  unsigned place = index - first * schedule.rows_per_kv_head.value;
  return (first + place % count) * schedule.rows_per_kv_head.value + place / count;
}

struct Part {
  unsigned slot;  // the work tile, among those that are split
  int part;
};

// With `abreast`, one part of all of a key head's rows goes before the next part, so that few
// heads' queries are in use at once. The last few such sweeps are interleaved, to end on short
// rows.
FM_DEVICE Part find_part(const fm_backward_args &args, unsigned index) {
  const fm_tail_split &tail = args.tail;
  if (!FM_PLANNED || config::kOrdersDq || !tail.abreast)
    return {index / tail.parts, int(index % tail.parts)};
  const fm_index_divisor &rows = args.walk.schedule.rows_per_kv_head;
  auto [sweep, rank] = divide(index, rows);
  unsigned first = divide(split_work_tiles(args), rows).whole * tail.parts - tail.abreast;
  if (sweep >= first) {
    index -= first * rows.value;
    sweep = first + index % tail.abreast;
    rank = index / tail.abreast;
  }
  return {sweep / tail.parts * rows.value + rank, int(sweep % tail.parts)};
}

// `found` is in shared memory, which spares a producer's few registers.
FM_DEVICE void find_work(const fm_backward_args &args, unsigned index, KeyAssignment &found) {
  const fm_schedule &schedule = args.walk.schedule;
  if constexpr (config::kOrdersDq) index = interleave(args, index);
  index = long_rows_first(args.walk, index, work_count(args),
                          args.tail.abreast ? args.tail.abreast : schedule.tail_groups.value);
  int part = -1;
  if (config::kSplitsTail && index >= args.tail.first) {
    Part own = find_part(args, index - args.tail.first);
    part = own.part;
    index = args.tail.first + own.slot;
  }
  static_cast<Assignment &>(found) = find_work_tile(args.walk, index);
  found.slot = kNoSlot;
  if (heads_share_keys(args)) {
    int head_group = found.work_tile.h - found.kv_head * schedule.group;
    found.slot = key_tile_number(args, found.work_tile, found.kv_head, found.work_tile.row) *
                     slice_count(args) +
                 config::kOrdersDq * head_group;
  } else if (part >= 0 && is_split(args, found)) {
    found.slot = (index - args.tail.first) * slice_count(args) + config::kOrdersDq * part;
    keep_part(args.tail, part, found);
  } else if (part > 0) {
    found.tiles = found.work_tile.heads = 0;
  }
}

// Where work waits for earlier work, all of it is claimed in order. What is waited for is then
// always under way, however few of the blocks are running.
FM_DEVICE unsigned claim_in_order(const fm_backward_args &args) {
  return atomic_add(static_cast<unsigned *>(args.walk.claims) + args.pass, 1u);
}

FM_DEVICE unsigned first_work(const fm_backward_args &args) {
  if constexpr (config::kOrdersDq) return claim_in_order(args);
  return block_index() * (config::kOwnsDq ? args.walk.problem.rows : 1);
}

FM_DEVICE unsigned next_work(const fm_backward_args &args, unsigned index) {
  if constexpr (config::kOrdersDq) return claim_in_order(args);
  if constexpr (config::kOwnsDq) {
    bool ends_head = !divide(index + 1, args.walk.schedule.rows_per_kv_head).rest;
    return index + 1 + ends_head * (block_count() - 1) * args.walk.problem.rows;
  }
  return next_work_tile_index(args.walk, index, work_count(args));
}

}  // namespace fm
