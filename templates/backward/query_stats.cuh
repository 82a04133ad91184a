// Finds the QueryStats of a tile of queries, from out, lse and their gradients.
#pragma once
#include "templates/backward/huge_rows.cuh"
#include "templates/core/dropout.cuh"

namespace fm {

// Neighbouring threads share a row, and a block takes a warp tile of rows at a time.
template <int kThreads>
class Preparation {
 public:
  FM_DEVICE Preparation(const fm_backward_args &args, const Words &mod, const Sequence &sequence,
                        int head)
      : args_(args),
        mod_(mod),
        sequence_(sequence),
        head_(head),
        queries_(sequence.cols(args.walk.problem)) {}

  // `first` is a valid position.
  FM_DEVICE void run(int first, QueryStats &stats) const {
    int own = first + thread_index() / kRowThreads;
    // Thread s of a row ends up with that row of warp tile s.
    int query = own + in_row() * FM_WARP_TILE_ROWS;
    bool valid = in_row() < kWarpTiles && query < queries_.end;
    if constexpr (!variant::kHasSoftmax) {
#pragma unroll 1
      for (int s = 0; args_.dout_copy.data && s < kWarpTiles; ++s)
        add_elements(own + s * FM_WARP_TILE_ROWS);
      return write_stats(stats, false, first, query, 0.0f, 0.0f);
    }
    float lse = valid ? *row<float>(args_.walk.lse, query) : -infinity();
    float delta = valid && args_.dlse.data ? -*row<float>(args_.dlse, query) : 0.0f;
    float tile_lses[kLaneQueries];
#pragma unroll
    for (int i = 0; i < kLaneQueries; ++i) {
      int any = first + (32 * i + lane_index()) % kTileQueries;
      tile_lses[i] = *row<float>(args_.walk.lse, smaller(any, queries_.end - 1));
    }

    float dots[kWarpTiles] = {};
    if (config::kValueDim % kVectorElements == 0 && args_.dout.vectors && args_.walk.out.vectors &&
        !args_.dout_copy.data) {
      add_vectors(own, dots);
    } else {
#pragma unroll
      for (int s = 0; s < kWarpTiles; ++s) dots[s] = add_elements(own + s * FM_WARP_TILE_ROWS);
    }
    static_assert(kWarpTiles <= kRowThreads);
#pragma unroll
    for (int s = 0; s < kWarpTiles; ++s) {
#pragma unroll
      for (int bit = 1; bit < kRowThreads; bit *= 2) dots[s] += from_lane_xor(dots[s], bit);
      if (s == in_row()) delta += dots[s];
    }
    bool is_extreme = has_extreme(tile_lses);
    write_stats(stats, is_extreme, first, query, lse, delta);
    if (FM_RARELY(is_extreme)) {
      sync_block();
      renormalise_huge_rows<kThreads / 32>(args_, mod_, sequence_, head_, first, stats);
    }
  }

 private:
  static constexpr int kRowThreads = kThreads / FM_WARP_TILE_ROWS;
  static constexpr int kWarpTiles = kTileQueries / FM_WARP_TILE_ROWS;
  static constexpr int kLaneQueries = (kTileQueries + 31) / 32;
  static constexpr float kLargeLse = 1024.0f, kLargeFactor = 1e18f;

  static FM_DEVICE int in_row() { return thread_index() % kRowThreads; }

  template <class T>
  FM_DEVICE T *row(const fm_view &view, int query) const {
    return HeadRows<T>(view, sequence_.b, head_, queries_).at(query);
  }

  // Rows past the end repeat the last, so that no branch keeps the loads from overlapping.
  FM_DEVICE void add_vectors(int query, float (&dots)[kWarpTiles]) const {
    constexpr int kVectors = config::kValueDim / kVectorElements;
#pragma unroll(kVectors *kWarpTiles > 128 ? 2 : kVectors + 1)
    for (int first = 0; first < kVectors; first += kRowThreads) {
      int own = first + in_row();
      if (first + kRowThreads > kVectors && own >= kVectors) break;
      Vector outs[kWarpTiles], douts[kWarpTiles];
#pragma unroll
      for (int s = 0; s < kWarpTiles; ++s) {
        int inside = smaller(query + s * FM_WARP_TILE_ROWS, queries_.end - 1);
        outs[s] = reinterpret_cast<const Vector *>(row<Element>(args_.walk.out, inside))[own];
        douts[s] = reinterpret_cast<const Vector *>(row<Element>(args_.dout, inside))[own];
      }
#pragma unroll
      for (int s = 0; s < kWarpTiles; ++s) {
#pragma unroll
        for (int i = 0; i < kVectorElements; ++i) {
          dots[s] = multiply_add(widen(outs[s], i), widen(douts[s], i), dots[s]);
        }
      }
    }
  }

  // Takes any layout, and makes the copy of dout.
  FM_DEVICE float add_elements(int query) const {
    if (query >= queries_.end) return 0.0f;
    const Element *out = row<Element>(args_.walk.out, query);
    const Element *dout = row<Element>(args_.dout, query);
    float dot = 0.0f;
#pragma unroll 4
    for (int column = in_row(); column < config::kValueDim; column += kRowThreads) {
      Element gradient = dout[column * args_.dout.column_stride];
      dot = multiply_add(widen(out[column * args_.walk.out.column_stride]), widen(gradient), dot);
      if (args_.dout_copy.data) row<Element>(args_.dout_copy, query)[column] = gradient;
    }
    return dot;
  }

  FM_DEVICE bool folds_factor() const {
    Scope scope = make_scope(args_.walk.problem, mod_, sequence_, head_);
    return magnitude(variant::score_factor(scope, variant::score_head(scope))) < kLargeFactor;
  }

  // Each warp looks at the whole tile, which spares a barrier.
  FM_DEVICE bool has_extreme(const float (&lses)[kLaneQueries]) const {
    bool found = !folds_factor();
#pragma unroll
    for (float lse : lses) found |= lse != -infinity() && magnitude(lse) > kLargeLse;
    return any_lane(found);
  }

  FM_DEVICE void write_stats(QueryStats &stats, bool is_extreme, int first, int query, float lse,
                             float delta) const {
    bool empty = lse == -infinity();
    if (in_row() >= kWarpTiles) return;
    int place = (query - first) / 2, side = (query - first) % 2;
    if (query == first) stats.is_extreme = is_extreme;
    stats.offsets[place].of[side] = empty ? lse : is_extreme ? -lse : lse * -kLog2E;
    stats.deltas[place].of[side] = empty ? 0.0f : delta;
    stats.log_sums[place].of[side] = 0.0f;
#if FM_DROPOUT
    stats.dropout_words[place].of[side] =
        fm_dropout_word(find_dropout_head(args_.walk.dropout, sequence_.b, head_).queries, query);
#endif
  }

  const fm_backward_args &args_;
  const Words &mod_;
  const Sequence &sequence_;
  int head_;
  Extent queries_;
};

}  // namespace fm
