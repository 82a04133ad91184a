// Converts dQ while the main kernel runs. A spare warp of each block takes its share of every head
// whose keys are all done, which are then still in L2.
//
// Nothing waits for it. It stops with its block, and fm_backward_convert takes the tiles that are
// left.
#pragma once
#include "templates/backward/gradients.cuh"
#include "templates/sm90/backward_storage.cuh"

namespace fm {

// Counts the tiles of keys that have made all their additions to the head that holds `tile`.
FM_DEVICE unsigned *keys_done(const fm_backward_args &args, unsigned tile) {
  return &stats_of(args, tile - tile % args.query_tiles.per_sequence).keys_done;
}

// A work tile that visits no tile is done at once.
FM_DEVICE void count_empty_work_tile(const fm_backward_args &args, const WorkTile &work_tile) {
  if (!kConvertsEarly || !args.early_tiles || !is_last_pass(args)) return;
  int first = work_tile.cols(args.walk.problem).first;
#pragma unroll 1
  for (int i = 0; i < smaller(work_tile.heads, args.walk.schedule.packed_heads); ++i) {
    raise_count(keys_done(args, query_tile_number(args, work_tile, work_tile.h + i, first)));
  }
}

// A lane reads the values of two of the consumers' lanes: four columns of two rows.
FM_DEVICE void convert_warp_tile(const fm_backward_args &args, const float *totals,
                                 const HeadRows<Element> &dq, int query, int rows) {
  unsigned lane = opaque(thread_index()) % 32;
  int row = lane % 16 / 2, column = lane / 16 * kBlockColumns + lane % 2 * 4;
  const BlockValues *from = reinterpret_cast<const BlockValues *>(totals) + 2 * lane;
  Element *to =
      (FM_ORDERED ? dq.at(query + row) : dq.at(query) + row * args.dq.row_stride) + column;
  const int rows_apart =
      !FM_ORDERED ? 8 : dq.extent.row(query + row + 8) - dq.extent.row(query + row);
  float scale = dot_scale(args);
#pragma unroll 1
  for (; column < config::kHeadDim; column += 2 * kBlockColumns) {
    BlockValues left = from[0], right = from[1];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float *a = left.values + 2 * r, *b = right.values + 2 * r;
      if (row + 8 * r >= rows) continue;
      *reinterpret_cast<Neighbours<unsigned> *>(to + r * rows_apart * args.dq.row_stride) = {
          {pack_half2(a[0] * scale, a[1] * scale), pack_half2(b[0] * scale, b[1] * scale)}};
    }
    from += 2 * 32;
    to += 2 * kBlockColumns;
  }
}

FM_DEVICE void convert_early(const fm_backward_args &args, BackwardStorage &shared) {
  constexpr unsigned kWarpTiles = kTileQueries / FM_WARP_TILE_ROWS;
  const fm_problem &problem = args.walk.problem;
  if (!is_last_pass(args)) return;
  // All else is found anew for each warp tile, since a producer has few registers.
  for (unsigned at = block_index() * kWarpTiles; at / kWarpTiles < args.early_tiles;) {
    unsigned stream = at / kWarpTiles / args.query_tiles.per_sequence;
    unsigned warp_tile = at - stream * args.query_tiles.per_sequence * kWarpTiles;
    Sequence sequence(problem, stream / problem.heads);
    Extent queries = sequence.cols(problem);
    int h = stream % problem.heads, query = queries.first + warp_tile * FM_WARP_TILE_ROWS;
    unsigned tile = query_tile_number(args, sequence, h, query);
    if (any_lane(!wait_for_count_unless(keys_done(args, tile), problem.rows, shared.ending)))
      return;

    const float *totals = Accum(args.dq_accum, 0).floats() +
                          warp_tile_offset<kTileQueries, kHeadColumns>(tile, at % kWarpTiles, 0);
    if (at % kWarpTiles == 0 && is_elected())
      prefetch_bytes(totals, kTileQueries * kHeadColumns * sizeof(float));
    if (++at % kWarpTiles == 0) {
      stats_of(args, tile).is_converted = true;  // for the next kernel
      at += (block_count() - 1) * kWarpTiles;
    }
    convert_warp_tile(args, totals, {args.dq, sequence.b, h, queries}, query, queries.end - query);
  }
}

}  // namespace fm
