// Takes the place of TMA for queries that must be converted on their way to shared memory.
#pragma once
#include "templates/forward/queries.cuh"
#include "templates/sm90/forward_storage.cuh"

namespace fm {

// One warp's rows.
FM_DEVICE void store_queries(const fm_forward_args &args, const WarpTile &warp_tile,
                             QueryTile &tile, int warp) {
  convert_queries<(config::kHeadDim + 15) / 16 * 16>(
      args, warp_tile, 0, [&](unsigned row, unsigned column, Vector vector) {
        const unsigned offset = (warp * FM_WARP_TILE_ROWS + row) * QueryTile::kRowBytes +
                                (QueryTile::column_offset(column) ^ row % 8 * 16);
        *reinterpret_cast<Vector *>(reinterpret_cast<unsigned char *>(&tile) + offset) = vector;
      });
}

// A consumer warpgroup calls it, once the scheduler has announced the tile as free.
FM_DEVICE void fill_queries(const fm_forward_args &args, const WarpTile &warp_tile, QueryTile &tile,
                            int warp) {
  constexpr int kFirstBarrier = 8;  // after those of the turns and of the shared diagonals
  store_queries(args, warp_tile, tile, warp);
  fence_for_async_reads();
  sync_warpgroup(kFirstBarrier + warp / 4);
}

}  // namespace fm
