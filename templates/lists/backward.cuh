// The backward kernel for key lists, on every GPU. Lists say which keys a query meets, and not the
// reverse, so here a block holds queries with their dQ, and each step adds to sums of dK and dV.
//
// The next keys load while a step makes its dK and dV, which need neither K nor V.
#include "templates/backward/gradients.cuh"
#include "templates/lists/score_grad.cuh"
#include "templates/portable/backward_products.cuh"

#ifndef FM_HELPERS_APART
#include "templates/helpers.cuh"
#endif

namespace fm {

struct ListedBackwardStorage {
  static constexpr unsigned kValues = kTileKeys * KeyTile::kPitch;
  static constexpr unsigned kQueries = kValues + kTileKeys * ValueTile::kPitch;
  static constexpr unsigned kDouts = kQueries + kTileQueries * KeyTile::kPitch;
  static constexpr unsigned kWeights = kDouts + kTileQueries * ValueTile::kPitch;
  static constexpr unsigned kGradients = kWeights + kTileKeys * ScoreTile::kPitch;
  static constexpr unsigned kListed = kGradients + kTileKeys * ScoreTile::kPitch;
  static_assert(kListed + kTileQueries * sizeof(ListedQuery) + kWalkBytes == config::kSharedBytes);

  static FM_DEVICE unsigned at(unsigned offset) { return dynamic_shared_address() + offset; }
  static FM_DEVICE KeyTile keys() { return {at(0)}; }
  static FM_DEVICE ValueTile values() { return {at(kValues)}; }
  static FM_DEVICE KeyTile queries() { return {at(kQueries)}; }
  static FM_DEVICE ValueTile douts() { return {at(kDouts)}; }
  static FM_DEVICE ScoreTile weights() { return {at(kWeights)}; }
  static FM_DEVICE ScoreTile gradients() { return {at(kGradients)}; }
  static FM_DEVICE ListedQuery *listed() { return &in_shared<ListedQuery>(at(kListed)); }
};

class ListedBackwardPass {
 public:
  FM_DEVICE ListedBackwardPass(const fm_backward_args &args, const Words &mod,
                               const ListedWork &found)
      : args_(args),
        found_(found),
        warp_(warp_index()),
        loader_(args.walk, found.work_tile, found.kv_head),
        score_grad_(args, mod, found.work_tile, Shared::listed() + first_query()),
        dq_(warp_) {}

  FM_DEVICE void run() {
    if (thread_index() < kTileQueries)
      Shared::listed()[thread_index()] = find_listed_query(args_, found_.work_tile, thread_index());
    sync_block();
    WarpListWalk walk(args_.walk, found_, dynamic_shared_address());
    if (!walk.done()) {
      start_queries<config::kHeadDim>(Shared::queries(), args_.walk.q);
      start_queries<config::kValueDim>(Shared::douts(), args_.dout);
      for (int col = start_keys(walk); col != kNoTile;) col = visit(col, walk);
      score_grad_.finish();
    }
    store_dq();
  }

 private:
  using Shared = ListedBackwardStorage;
  using DqAccum = WarpAccum<kTileQueries, KeyTile>;
  static constexpr int kScoreWarps = kKeyWarpTiles * config::kQueryParts;
  static constexpr int kNoTile = -1;

  // Rows of q or dout, by their place in the work tile. A copier may look past its end.
  struct QueryRows {
    using Stored = Element;
    static constexpr bool kMayBeEven = false, kMayBeScattered = true;
    const fm_view &view;
    int b;
    Extent extent;

    FM_DEVICE bool find(unsigned place, const Element *&row) const {
      const ListedQuery &query = Shared::listed()[place % kTileQueries];
      return Rows(view, b, query.h, extent).find(query.q, row);
    }
  };

  FM_DEVICE Extent queries() const { return queries_of(args_.walk.problem, found_.work_tile); }
  FM_DEVICE unsigned first_key() const { return warp_ % kKeyWarpTiles * FM_WARP_TILE_ROWS; }
  FM_DEVICE unsigned first_query() const {
    return warp_ / kKeyWarpTiles % config::kQueryParts * kWarpQueries;
  }

  template <int kWidth, class Tile>
  FM_DEVICE void start_queries(Tile tile, const fm_view &view) const {
    RowCopier<Tile, kWidth, kTileQueries, config::kThreads, QueryRows>(
        {view, found_.work_tile.b, queries()})
        .start(tile, 0, 0);
  }

  FM_DEVICE int start_keys(WarpListWalk &walk) const {
    if (walk.done()) return kNoTile;
    const int col = walk.next().col;
    loader_.start_keys(Shared::keys(), col, 0);
    loader_.start_values(Shared::values(), col, 0);
    return col;
  }

  // Returns the next tile.
  FM_DEVICE int visit(int col, WarpListWalk &walk) {
    wait_for_copies();
    sync_block();
    if (kScoreWarps == kWarps || warp_ < kScoreWarps) find_score_gradients(col);
    sync_block();
    dq_.add<true>(Shared::gradients(), Shared::keys());
    sync_block();
    const int next = start_keys(walk);
    add_to_keys(args_.dv_accum, col, Shared::weights(), Shared::douts());
    add_to_keys(args_.dk_accum, col, Shared::gradients(), Shared::queries());
    return next;
  }

  FM_DEVICE void find_score_gradients(int col) {
    const unsigned key = first_key(), query = first_query();
    WarpScores p = multiply_rows(Shared::keys().from_row(key), Shared::queries().from_row(query));
    WarpScores ds = multiply_rows(Shared::values().from_row(key), Shared::douts().from_row(query));
    score_grad_.differentiate(col + key, p, ds);
    store_rounded(Shared::weights(), p);
    store_rounded(Shared::gradients(), ds);
  }

  FM_DEVICE void store_rounded(ScoreTile tile, const WarpScores &scores) const {
    PackedScores packed;
#pragma unroll
    for (int i = 0; i < WarpScores::kValues; i += 2) {
      set_half2(packed, i, {scores.values[i], scores.values[i + 1]});
    }
    store_scores(tile.from_row(first_key()), first_query(), packed);
  }

  // Adds scores . right to the sums of a warp tile of keys, one product's columns at a time.
  template <class Tile>
  FM_DEVICE void add_to_keys(const fm_accum &sums, int col, ScoreTile scores, Tile right) const {
    const int first = keys_of(args_.walk.problem, found_.work_tile).first;
    const unsigned tile = key_tile_number(args_, found_.work_tile, found_.kv_head, first);
    int keys[2];
#pragma unroll
    for (int r = 0; r < 2; ++r)
      keys[r] = listed_position(col + first_key() + lane_row() + 8 * r) - first;
    OperandA left[kTileQueries / kMmaSize];
#pragma unroll
    for (int k = 0; k < kTileQueries; k += kMmaSize) {
      left[k / kMmaSize] = load_stored_a<false>(scores, first_key(), k);
    }
#pragma unroll(sizeof(Element) == 2 ? 2 : 1)
    for (int column = warp_ / kKeyWarpTiles * kMmaSize; column < Tile::kColumns;
         column += kWarps / kKeyWarpTiles * kMmaSize) {
      Fragment<kMmaSize> part = {};
#pragma unroll
      for (int k = 0; k < kTileQueries; k += kMmaSize) {
        mma(part.values, left[k / kMmaSize], load_b(right, k, column));
      }
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        if (keys[r] >= 0)
          add_row<Tile::kColumns>(Accum(sums, args_.pass), tile, keys[r], column, part, r);
      }
    }
  }

  FM_DEVICE void store_dq() const {
    dq_.each_warp_tile([&](int warp_tile, int column, const DqAccum::Part &part) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const ListedQuery &query =
            Shared::listed()[warp_tile * FM_WARP_TILE_ROWS + lane_row() + 8 * r];
        store_gradient_row<config::kHeadDim, true>(
            {args_.dq, found_.work_tile.b, query.h, queries()}, queries(), query.q, column, part, r,
            dot_scale(args_));
      }
    });
  }

  const fm_backward_args &args_;
  const ListedWork &found_;
  unsigned warp_;
  KeyLoader loader_;
  ListedScoreGrad score_grad_;
  DqAccum dq_;
};

}  // namespace fm

extern "C" __global__ void __launch_bounds__(fm::config::kThreads, fm::config::kResidentBlocks)
    fm_backward(const __grid_constant__ fm_backward_args args,
                const __grid_constant__ fm::Words mod) {
  using namespace fm;
  wait_for_previous_kernel();
  let_next_kernel_start();
  const ListedWork found = find_listed_work(args.walk, block_index());
  if (found.has_rows) ListedBackwardPass(args, mod, found).run();
}
