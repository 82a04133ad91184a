// The work between the matrix products, as in backward/softmax_grad.cuh, where a tile's keys may
// lie anywhere and its queries belong to several heads. Each element is worked out alone.
#pragma once
#include "templates/backward/softmax_grad.cuh"
#include "templates/lists/walk.cuh"

namespace fm {

// One of a work tile's queries. A spare one has a real head, and is past the end.
struct alignas(16) ListedQuery {
  int h, q;
  float offset, delta, log_sum;  // as in QueryStats
  unsigned is_extreme, dropout_word;
  fm_dropout_side key_words;
};

static_assert(sizeof(ListedQuery) == FM_LISTED_QUERY_BYTES);

FM_DEVICE ListedQuery find_listed_query(const fm_backward_args &args, const WorkTile &work_tile,
                                        int place) {
  const fm_problem &problem = args.walk.problem;
  const Extent queries = queries_of(problem, work_tile);
  const int head = place / problem.tile_queries;
  if (head >= smaller(work_tile.heads, args.walk.schedule.packed_heads))
    return {work_tile.h, queries.stop};
  ListedQuery query = {work_tile.h + head, work_tile.row + place % problem.tile_queries};
  if (query.q >= queries.end) return query;

  const QueryStats &stats = stats_of(args, query_tile_number(args, work_tile, query.h, query.q));
  const unsigned own = unsigned(query.q - queries.first) % kTileQueries;
  query.offset = stats.offsets[own / 2].of[own % 2];
  query.delta = variant::kHasSoftmax ? stats.deltas[own / 2].of[own % 2] : 0.0f;
  query.log_sum = stats.log_sums[own / 2].of[own % 2];
  query.is_extreme = stats.is_extreme;
#if FM_DROPOUT
  query.dropout_word = stats.dropout_words[own / 2].of[own % 2];
  query.key_words = find_dropout_head(args.walk.dropout, work_tile.b, query.h).keys;
#endif
  return query;
}

// A warp's kWarpQueries queries, against a warp tile of each tile of keys.
class ListedScoreGrad {
 public:
  FM_DEVICE ListedScoreGrad(const fm_backward_args &args, const Words &mod,
                            const Sequence &sequence, const ListedQuery *queries)
      : args_(args), mod_(mod), sequence_(sequence), queries_(queries + lane_column()) {}

  // Turns K . Q into P, and V . dO into dS. The keys' positions start at `col`.
  FM_DEVICE void differentiate(int col, WarpScores &dots, WarpScores &dp) {
    const int upper = listed_position(col + lane_row());
    const int lower = listed_position(col + lane_row() + 8);
#pragma unroll(config::kLongScore ? 1 : WarpScores::kValues)
    for (int i = 0; i < WarpScores::kValues; ++i) {
      differentiate(i, which_row(i) ? lower : upper, dots.values[i], dp.values[i]);
    }
  }

  // The whole warp calls it, after the last tile.
  FM_DEVICE void finish() const {
#pragma unroll
    for (int read = 0; read != variant::kScoreParamGrads; ++read) {
      if (!ignores_key(read)) continue;
#pragma unroll
      for (int i = 0; i < WarpScores::kValues; ++i) {
        if (which_row(i)) continue;
        float sum = sums_[read][own_query(i)];
#pragma unroll
        for (int bit = 1; bit < 8; bit *= 2)
          sum += from_lane(sum, lane_at(lane_row() ^ bit, quad_lane()));
        const ListedQuery &query = queries_[column_step(i)];
        // The query stands in for the key, which here only picks a copy of the table.
        if (!lane_row()) add_param_grad(args_, scope_of(query), read, sum, 0, query.q, query.q, 0);
      }
    }
  }

 private:
  // Such a read's gradient is summed over the whole list first.
  static FM_DEVICE constexpr bool ignores_key(int read) {
    const fm_read_kind kind = variant::read_kind(read);
    return !kind.in_loop && (kind.level == FM_READ_HEAD || kind.level == FM_READ_COLUMN);
  }

  static FM_DEVICE int own_query(int i) { return i / kBlockValues * 2 + i % 2; }

  FM_DEVICE Scope scope_of(const ListedQuery &query) const {
    return make_scope(args_.walk.problem, mod_, sequence_, query.h);
  }

  FM_DEVICE void differentiate(int i, int position, float &dot, float &dp) {
    const ListedQuery &query = queries_[column_step(i)];
    const Scope scope = scope_of(query);
    const int key = larger(position, 0);
    Weight weight;
    const float score = score_of_pair(scope, key, query.q, dot, weight.dscores);
    weight.set(score, careful_exponent(score, query.offset, query.log_sum, query.is_extreme),
               (position >= 0) & (query.q < scope.col_end) & keeps_pair(scope, key, query.q));

    const fm_dropout_args &dropout = args_.walk.dropout;
    const bool stays =
        !FM_DROPOUT || fm_dropout_keeps(query.dropout_word, fm_dropout_word(query.key_words, key),
                                        dropout.threshold);
    const float gradient =
        weight.slope * multiply_add(stays ? dp : 0.0f, kept_scale(dropout), -query.delta);
#pragma unroll
    for (int read = 0; read != variant::kScoreParamGrads; ++read) {
      const float own = weight.times(gradient, 1 + read);
      if (ignores_key(read)) {
        sums_[read][own_query(i)] += own;
      } else {
        add_to_entries(scope, read, own, dot, key, query.q);
      }
    }
    dot = stays ? weight.value : 0.0f;
    dp = weight.times(gradient, 0);
  }

  FM_DEVICE void add_to_entries(fm_scope scope, int read, float gradient, float dot, int key,
                                int query) const {
    if (!variant::read_kind(read).in_loop)
      return add_param_grad(args_, scope, read, gradient, dot, key, query, query - key);
    const int terms = variant::term_count(read, scope, dot, key, query);
#pragma unroll 1
    for (; scope.term < terms; ++scope.term) {
      add_param_grad(args_, scope, read, term_gradient(read, scope, gradient, dot, key, query), dot,
                     key, query, query - key);
    }
  }

  const fm_backward_args &args_;
  const Words &mod_;
  const Sequence &sequence_;
  const ListedQuery *queries_;  // from this thread's first
  float sums_[kAtLeastOne<variant::kScoreParamGrads>][WarpScores::kValues / 2] = {};
};

}  // namespace fm
