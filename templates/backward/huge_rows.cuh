// Finds the softmax's maximum and sum again, for queries whose lse is so large that it has lost the
// logarithm of the sum: those whose keys all carry a bias such as -1e9.
#pragma once
#include "templates/backward/element.cuh"
#include "templates/lists/walk.cuh"

namespace fm {

// A sum of exponentials, as total * exp(top).
struct RowSum {
  float top = -infinity(), total = 0.0f;

  FM_DEVICE void add(float other_top, float other_total) {
    if (other_top == -infinity()) return;
    float smaller_share = fast_exp2(-magnitude(other_top - top) * kLog2E);
    total = other_top > top ? multiply_add(total, smaller_share, other_total)
                            : multiply_add(other_total, smaller_share, total);
    top = max_ignoring_nan(top, other_top);
  }
};

// One warp's 16 queries, against all of their keys. As in the main kernel, rows are keys.
class HugeRows {
 public:
  static constexpr int kQueries = 16;

  FM_DEVICE HugeRows(const fm_backward_args &args, const Words &mod, const Sequence &sequence,
                     int head, int query)
      : args_(args),
        scope_(make_scope(args.walk.problem, mod, sequence, head)),
        keys_(sequence.rows(args.walk.problem)),
        queries_(sequence.cols(args.walk.problem)),
        query_(query) {}

  // `place` is that of the first query in `stats`, which must be those of an extreme tile.
  FM_DEVICE void renormalise(QueryStats &stats, int place) const {
    int own = lane_index() % kQueries;
    float &offset = stats.offsets[(place + own) / 2].of[own % 2];
    float lse = -offset;
    bool wanted =
        magnitude(lse) > FM_HUGE_LSE && magnitude(lse) < infinity() && has_gradient(query_ + own);
    if (!any_lane(wanted)) return;
    RowSum sum = config::kShortSequences || FM_KEY_LISTS ? sum_keys_one_by_one(own) : sum_keys(own);
    if (variant::kHasSink && args_.walk.use_sink)
      sum.add(variant::sink(scope_, query_ + own), 1.0f);
    float log_sum = fast_log2(sum.total);
    // An lse well above these keys' own was merged with other keys', and is the best there is.
    bool is_own = sum.top - lse + log_sum * kLn2 >= -FM_LSE_SLACK * magnitude(lse);
    if (!wanted || !is_own || lane_index() >= kQueries) return;
    offset = -sum.top;
    stats.log_sums[(place + own) / 2].of[own % 2] = log_sum;
  }

 private:
  using Dots = Fragment<kQueries>;

  // A loss that ignores padded rows leaves them none, and their weights then do not matter.
  FM_DEVICE bool has_gradient(int query) const {
    if (args_.dlse.data && *query_row<float>(args_.dlse, query) != 0.0f) return true;
    const Element *dout = query_row<Element>(args_.dout, query);
    bool found = false;
#pragma unroll 8
    for (int column = 0; column < config::kValueDim; ++column) {
      found |= widen(dout[column * args_.dout.column_stride]) != 0.0f;
    }
    return found;
  }

  template <class T>
  FM_DEVICE const T *query_row(const fm_view &view, int query) const {
    return HeadRows<T>(view, scope_.b, scope_.h, queries_).at(smaller(query, queries_.end - 1));
  }

  FM_DEVICE int kv_head() const { return scope_.h / (scope_.heads / scope_.kv_heads); }

  FM_DEVICE const Element *key_row(int key) const {
    return HeadRows<Element>(args_.walk.k, scope_.b, kv_head(), keys_)
        .at(smaller(key, keys_.end - 1));
  }

  // Gives each lane the sum of query `own`.
  FM_DEVICE RowSum sum_keys(int own) const {
    RowSum sums[Dots::kValues / 2];
#pragma unroll 1
    for (int key = keys_.first; key < keys_.end; key += FM_WARP_TILE_ROWS) {
      unsigned kept = find_kept(key);
      if (!any_lane(kept)) continue;
      Dots scores = find_dots(key);
#pragma unroll(config::kLongScore ? 1 : Dots::kValues)
      for (int i = 0; i < Dots::kValues; ++i) {
        scores.values[i] = score(key_of(key, i), query_of(i), scores.values[i]);
      }
#pragma unroll
      for (int i = 0; i < Dots::kValues; ++i) {
        if (kept >> i & 1) sums[i / kBlockValues * 2 + i % 2].add(scores.values[i], 1.0f);
      }
    }
    RowSum found;
#pragma unroll
    for (int i = 0; i < Dots::kValues / 2; ++i) {
#pragma unroll 1
      for (int row = 0; row < 8; ++row) {
        int lane = lane_at(row, own % kBlockColumns / 2);
        RowSum part = {from_lane(sums[i].top, lane), from_lane(sums[i].total, lane)};
        if (i == own / kBlockColumns * 2 + own % 2) found.add(part.top, part.total);
      }
    }
    return found;
  }

  // The same in few registers, for a kernel that holds dK and dV meanwhile, or by a key list.
  FM_DEVICE RowSum sum_keys_one_by_one(int own) const {
    int query = query_ + own;
    RowSum sum;
    auto add = [&](int key) {
      if (keeps_pair(scope_, key, query)) sum.add(score(key, query, dot(key, query)), 1.0f);
    };
#if FM_KEY_LISTS
    if (query < queries_.end)
      each_listed_key(args_.walk.lists, scope_.b, kv_head(), queries_, query, keys_, add);
#else
#pragma unroll 1
    for (int key = keys_.first; key < keys_.end; ++key) add(key);
#endif
    return sum;
  }

  FM_DEVICE float dot(int key, int query) const {
    const Element *k = key_row(key), *q = query_row<Element>(args_.walk.q, query);
    float sum = 0.0f;
#pragma unroll 4
    for (int column = 0; column < config::kHeadDim; ++column) {
      sum = multiply_add(widen(k[column * args_.walk.k.column_stride]),
                         widen(q[column * args_.walk.q.column_stride]), sum);
    }
    return sum;
  }

  static FM_DEVICE int key_of(int first_key, int i) { return first_key + lane_row() + row_step(i); }
  FM_DEVICE int query_of(int i) const { return query_ + lane_column() + column_step(i); }

  // A bit for each value of a fragment.
  FM_DEVICE unsigned find_kept(int first_key) const {
    unsigned kept = 0;
#pragma unroll(variant::kHasMask ? 1 : Dots::kValues)
    for (int i = 0; i < Dots::kValues; ++i) {
      int key = key_of(first_key, i);
      kept |= unsigned(keeps_pair(scope_, key, query_of(i)) && key < keys_.end) << i;
    }
    return kept;
  }

  FM_DEVICE float score(int key, int query, float dot) const {
    float unused[kDerivatives];
    return score_of_pair(scope_, key, query, dot, unused);
  }

  FM_DEVICE Dots find_dots(int first_key) const {
    const Element *keys[] = {key_row(key_of(first_key, 0)), key_row(key_of(first_key, 2))};
    if constexpr (sizeof(Element) == 2 && FM_ARCH >= 80 &&
                  config::kHeadDim % kVectorElements == 0) {
      if (args_.walk.q.vectors && args_.walk.k.vectors) return multiply_vectors(keys);
    }
    Dots dots;
#pragma unroll
    for (int i = 0; i < Dots::kValues; ++i) dots.values[i] = dot(key_of(first_key, i), query_of(i));
    return dots;
  }

  // A product may take its columns in any order, so each lane of a quad brings a whole vector.
  FM_DEVICE Dots multiply_vectors(const Element *const (&keys)[2]) const {
    constexpr int kVectors = config::kHeadDim / kVectorElements;
    Dots dots = {};
#pragma unroll 2
    for (int first = 0; first < kVectors; first += 4) {
      auto load = [own = first + quad_lane()](const Element *row) {
        return own < kVectors ? reinterpret_cast<const Vector *>(row)[own] : Vector{};
      };
      Vector upper = load(keys[0]), lower = load(keys[1]);
#pragma unroll
      for (int block = 0; block < Dots::kBlocks; ++block) {
        Vector query =
            load(query_row<Element>(args_.walk.q, query_ + block * kBlockColumns + lane_row()));
#pragma unroll
        for (int w = 0; w < 4; w += 2) {
          unsigned a[] = {upper.words[w], lower.words[w], upper.words[w + 1], lower.words[w + 1]};
          mma_m16n8k16(dots.values + block * kBlockValues, a, query.words + w);
        }
      }
    }
    return dots;
  }

  const fm_backward_args &args_;
  Scope scope_;
  Extent keys_, queries_;
  int query_;
};

// A block of kWarps calls this, once it can read the statistics of the tile from `first` on.
template <int kWarps>
FM_DEVICE void renormalise_huge_rows(const fm_backward_args &args, const Words &mod,
                                     const Sequence &sequence, int head, int first,
                                     QueryStats &stats) {
#pragma unroll 1
  for (int place = thread_index() / 32 * HugeRows::kQueries; place < kTileQueries;
       place += kWarps * HugeRows::kQueries) {
    HugeRows(args, mod, sequence, head, first + place).renormalise(stats, place);
  }
}

}  // namespace fm
