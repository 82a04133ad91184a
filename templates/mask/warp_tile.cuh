// A work tile's rows: which head and query each one is, and which of them a warp takes.
#pragma once
#include "templates/core/fragment.cuh"
#include "templates/core/sequence.cuh"

namespace fm {

// Where a work tile's results go if it has only a part of its rows' keys.
struct Split {
#if FM_SPLITS
  int split;             // which part it has
  int partial_queries;   // of each head; 0 for a work tile that has all the keys
  unsigned partial_row;  // the workspace's row for head 0 and position 0, modulo 2^32
#else
  static constexpr int split = 0;
#endif
};

// One of the two rows that a thread holds. A spare one has a real head, and is past the end.
struct QueryRow {
  int h, q;
};

// A tile holds all of one head's queries, and then the next head's. A warp takes FM_WARP_TILE_ROWS
// of its rows. They are consecutive queries of head `h` from `row` on, unless the kernel has
// FM_PACK_GQA: then a head may have any number of rows, and `h` and `row` are the work tile's own.
struct WarpTile : Sequence, Split {
  int h, row;
#if FM_PACK_GQA
  int tile_heads, first_in_tile;
  unsigned reciprocal;  // of the queries in a tile, times 2^16

  FM_DEVICE QueryRow query_row(const fm_problem &problem, int in_warp_tile) const {
    int index = first_in_tile + in_warp_tile, head = index * reciprocal >> 16;
    if (head >= tile_heads) return {h, rows(problem).stop};
    return {h + head, row + index - head * problem.tile_queries};
  }
#else
  FM_DEVICE QueryRow query_row(const fm_problem &, int in_warp_tile) const {
    return {h, row + in_warp_tile};
  }
#endif

  FM_DEVICE QueryRow own_row(const fm_problem &problem, int r) const {
    return query_row(problem, lane_row() + 8 * r);
  }

  FM_DEVICE Scope scope(const fm_problem &problem, const Words &mod) const {
    Scope scope = make_scope(problem, mod, *this, h);
#if FM_PACK_GQA
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      scope.row_heads[r] = own_row(problem, r).h;
      scope.row_steps[r] = own_row(problem, r).q - row;
    }
#endif
    return scope;
  }
};

// One row of tiles, for heads that share their keys. As a WarpTile it is the first head's.
struct alignas(16) WorkTile : WarpTile {
  int heads;  // from `h` to the key head's last, which may be fewer than a tile packs
};

// A warp tile's place in every tile.
struct WarpTilePlace {
#if FM_PACK_GQA
  int warp_tile;
  unsigned reciprocal;

  FM_DEVICE WarpTilePlace(const fm_problem &problem, unsigned index)
      : warp_tile(index), reciprocal(0xffffu / problem.tile_queries + 1) {}

  FM_DEVICE WarpTile in(const fm_problem &, const WorkTile &work_tile) const {
    WarpTile own = work_tile;
    own.first_in_tile = warp_tile * FM_WARP_TILE_ROWS;
    own.reciprocal = reciprocal;
    return own;
  }
#else
  int head, warp_tile;

  FM_DEVICE WarpTilePlace(const fm_problem &problem, unsigned index) {
    unsigned warp_tiles = unsigned(problem.tile_queries) / FM_WARP_TILE_ROWS;
    head = index / warp_tiles;
    warp_tile = index % warp_tiles;
  }

  FM_DEVICE WarpTile in(const fm_problem &problem, const WorkTile &work_tile) const {
    WarpTile own = work_tile;
    bool spare = head >= work_tile.heads;
    own.h += spare ? 0 : head;
    own.row = spare ? work_tile.rows(problem).stop : work_tile.row + warp_tile * FM_WARP_TILE_ROWS;
    return own;
  }
#endif
};

}  // namespace fm
