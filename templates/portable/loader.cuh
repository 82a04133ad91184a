// Brings rows of Q, K and V into shared memory. Whatever lies outside a tensor arrives as zero.
#pragma once
#include "templates/lists/walk.cuh"
#include "templates/portable/widen_tile.cuh"

#if FM_Q_STORED
#include "templates/forward/queries.cuh"
#endif

namespace fm {

// One head of one sequence in a tensor, by position.
template <class T>
class RowsOf {
 public:
  using Stored = T;

  FM_DEVICE RowsOf(const fm_view &view, int b, int head, Extent extent,
                   const fm_pages *pages = nullptr)
      : view(view),
        pages_(FM_RAGGED && pages && pages->table ? pages : nullptr),
        b_(b),
        extent_(extent) {
    head_ = static_cast<const T *>(view.data) + head * view.head_stride +
            (pages_ ? 0 : b * view.batch_stride);
  }

  // Whether the rows are view.row_stride apart.
  FM_DEVICE bool are_even() const { return !pages_; }

  FM_DEVICE int valid_from(int position) const { return extent_.end - position; }

  FM_DEVICE const T *even_row(int position) const {
    return head_ + unsigned(extent_.row(position)) * view.row_stride;
  }

  // False for a row that reads as zeros.
  FM_DEVICE bool find(int position, const T *&row) const {
    row = even_row(position);
    if (!pages_) return position < extent_.end;
    // With no branch, several calls can read the table at once.
    PagePlace place =
        find_page(*pages_, b_, smaller(position, extent_.end - 1) + extent_.row_offset);
    bool valid = position < extent_.end && unsigned(place.page) < unsigned(pages_->count);
    row = head_ + (valid ? place.page : 0) * view.batch_stride + place.row * view.row_stride;
    return valid;
  }

  static constexpr bool kMayBeEven = !FM_ORDERED;
  static constexpr bool kMayBeScattered = FM_ORDERED || (FM_RAGGED && !FM_BACKWARD);
  const fm_view &view;

 private:
  const fm_pages *pages_;
  int b_;
  Extent extent_;
  const T *head_;
};

using Rows = RowsOf<Element>;

// A warp tile's queries with FM_PACK_GQA, by their place in it.
class PackedQueries {
 public:
  using Stored = Element;

  FM_DEVICE PackedQueries(const fm_forward_args &args, const WarpTile &warp_tile)
      : view(args.q), problem_(args.problem), warp_tile_(warp_tile) {}

  FM_DEVICE bool find(int place, const Element *&row) const {
    QueryRow query = warp_tile_.query_row(problem_, place);
    return Rows(view, warp_tile_.b, query.h, warp_tile_.rows(problem_)).find(query.q, row);
  }

  static constexpr bool kMayBeEven = false, kMayBeScattered = true;
  const fm_view &view;

 private:
  const fm_problem &problem_;
  WarpTile warp_tile_;
};

// Copies kRows rows of kWidth columns at a time, with kThreads threads.
template <class Tile, int kWidth, int kRows, int kThreads, class Source = Rows>
class RowCopier {
 public:
  FM_DEVICE explicit RowCopier(const Source &rows) : rows_(rows) {}

  FM_DEVICE void start(Tile tile, int first_row, int first_column) const {
    TilePlace own = Lanes::own();
    int columns = kWidth % Tile::kColumns ? kWidth - first_column : Tile::kColumns;
    bool has_vectors = kWidth % kPerVector == 0 && rows_.view.vectors;
    if constexpr (Source::kMayBeEven) {
      if (has_vectors && rows_.are_even()) {
        return copy_vectors(tile, {first_row, first_column}, own, columns);
      }
    }
    if (Source::kMayBeScattered && has_vectors) {
      gather_vectors(tile, {first_row, first_column}, own, columns);
    } else {
      copy_any(tile, {first_row, first_column}, own, columns);
    }
  }

 private:
  using Stored = typename Source::Stored;
  using Lanes = CopyLanes<Tile, Stored, kThreads>;
  static constexpr int kPerVector = Lanes::kPerVector;
  static constexpr int kRowStep = Lanes::kRowStep, kColumnStep = Lanes::kColumnStep;

  FM_DEVICE void copy_vectors(Tile tile, TilePlace first, TilePlace own, int columns) const {
    const Stored *from = rows_.even_row(first.row + own.row) + (first.column + own.column);
    int valid = rows_.valid_from(first.row + own.row);
#pragma unroll
    for (int row = 0; row < kRows; row += kRowStep, from += kRowStep * rows_.view.row_stride) {
      if (row + kRowStep > kRows && row + own.row >= kRows) break;
      copy_row(tile, own, row, from, row < valid, columns);
    }
  }

  // Finds a few rows before it copies any, so that their reads of the page table overlap.
  FM_DEVICE void gather_vectors(Tile tile, TilePlace first, TilePlace own, int columns) const {
    constexpr int kSteps = (kRows + kRowStep - 1) / kRowStep, kBatch = kSteps < 4 ? kSteps : 4;
#pragma unroll
    for (int base = 0; base < kSteps; base += kBatch) {
      const Stored *starts[kBatch];
      bool valid[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        valid[i] = rows_.find(first.row + own.row + (base + i) * kRowStep, starts[i]);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int row = (base + i) * kRowStep;
        if (row + kRowStep > kRows && row + own.row >= kRows) break;
        copy_row(tile, own, row, starts[i] + (first.column + own.column), valid[i], columns);
      }
    }
  }

  static FM_DEVICE void copy_row(Tile tile, TilePlace own, int row, const Stored *from, bool valid,
                                 int columns) {
#pragma unroll
    for (int column = 0; column < Tile::kColumns; column += kColumnStep) {
      unsigned to = tile.at(own.row + row % 8, own.column, row / 8 * 8, column);
      bool inside = column + kColumnStep <= columns || column + own.column < columns;
      start_copy_or_zero(to, from + column, inside && valid);
    }
  }

  // Takes any layout. Its loops stay rolled, to need few registers.
  FM_DEVICE void copy_any(Tile tile, TilePlace first, TilePlace own, int columns) const {
#pragma unroll 1
    for (int row = own.row; row < kRows; row += kRowStep) {
      const Stored *start;
      bool valid = rows_.find(first.row + row, start);
#pragma unroll 1
      for (int column = own.column; column < Tile::kColumns; column += kColumnStep) {
        unsigned to = tile.at(row, column);
        int count = valid ? smaller(columns - column, kPerVector) : 0;
        const Stored *from = start + unsigned(first.column + column) * rows_.view.column_stride;
        if (rows_.view.vectors && count == kPerVector) {
          start_copy(to, from);
          continue;
        }
        in_shared<Vector>(to) = {};
#pragma unroll 1
        for (; count > 0; --count, to += sizeof(Stored), from += rows_.view.column_stride) {
          in_shared<Stored>(to) = *from;
        }
      }
    }
  }

  Source rows_;
};

using KeyTile = SharedTile<config::kHeadPart>;
using ValueTile = SharedTile<config::kValuePart>;
using QueryTile = KeyTile;

// A warp loads its own warp tiles.
template <class Tile>
FM_DEVICE void start_query_copy(const fm_forward_args &args, const WarpTile &warp_tile, Tile tile,
                                int column) {
#if FM_Q_STORED
  convert_queries<Tile::kColumns>(args, warp_tile, column,
                                  [&](unsigned row, unsigned at, Vector vector) {
                                    in_shared<Vector>(tile.at(row, at)) = vector;
                                  });
#else
  if constexpr (FM_PACK_GQA) {
    RowCopier<Tile, config::kHeadDim, FM_WARP_TILE_ROWS, 32, PackedQueries>(
        PackedQueries(args, warp_tile))
        .start(tile, 0, column);
  } else {
    Rows rows(args.q, warp_tile.b, warp_tile.h, warp_tile.rows(args.problem));
    RowCopier<Tile, config::kHeadDim, FM_WARP_TILE_ROWS, 32>(rows).start(tile, warp_tile.row,
                                                                         column);
  }
#endif
}

#if FM_KEY_LISTS
// The keys and values of one head, by a tile of a list. The whole block calls it.
class KeyLoader {
 public:
  FM_DEVICE KeyLoader(const fm_forward_args &args, const Sequence &sequence, int kv_head)
      : args_(args),
        keys_(args.problem, args.k, sequence, kv_head),
        values_(args.problem, args.v, sequence, kv_head) {}

  FM_DEVICE void start_keys(KeyTile tile, int col, int column) const {
    start<config::kHeadDim>(tile, {args_, args_.k, keys_, col}, column);
  }
  FM_DEVICE void start_values(ValueTile tile, int col, int column) const {
    start<config::kValueDim>(tile, {args_, args_.v, values_, col}, column);
  }
  FM_DEVICE void start_scales(const fm_scales &scales, float *to, int col) const {
    keys_.start_scales<config::kThreads>(args_, scales, col, to);
  }

 private:
  struct Source {
    using Stored = CacheElement;
    static constexpr bool kMayBeEven = false, kMayBeScattered = true;
    const fm_forward_args &args;
    const fm_view &view;
    ListedRows rows;
    int col;

    // A copier may look past the tile's end.
    FM_DEVICE bool find(unsigned slot, const Stored *&row) const {
      return rows.find(args, view, col + slot % kListedKeys, row);
    }
  };

  template <int kWidth, class Tile>
  static FM_DEVICE void start(Tile tile, const Source &source, int column) {
    RowCopier<Tile, kWidth, kListedKeys, config::kThreads, Source>(source).start(tile, 0, column);
  }

  const fm_forward_args &args_;
  ListedRows keys_, values_;
};
#else
// The keys and values of one head, from strided tensors or from pages. The whole block calls it.
class KeyLoader {
 public:
  FM_DEVICE KeyLoader(const fm_forward_args &args, const Sequence &sequence, int kv_head)
      : args_(args),
        extent_(sequence.cols(args.problem)),
        b_(sequence.b),
        kv_head_(kv_head),
        keys_(Cache(args.k, sequence.b, kv_head, sequence.cols(args.problem), &args.pages)),
        values_(Cache(args.v, sequence.b, kv_head, sequence.cols(args.problem), &args.pages)) {}

  FM_DEVICE void start_keys(KeyTile tile, int kv, int column) const {
    keys_.start(tile, kv, column);
  }
  FM_DEVICE void start_values(ValueTile tile, int kv, int column) const {
    values_.start(tile, kv, column);
  }

  FM_DEVICE void start_scales(const fm_scales &scales, float *to, int kv) const {
    start_scale_copy<config::kThreads>(
        scales, args_.pages, {b_, kv_head_, kv + extent_.row_offset, extent_.end - kv}, to);
  }

 private:
  using Cache = RowsOf<CacheElement>;

  const fm_forward_args &args_;
  Extent extent_;
  int b_, kv_head_;
  RowCopier<KeyTile, config::kHeadDim, config::kTileN, config::kThreads, Cache> keys_;
  RowCopier<ValueTile, config::kValueDim, config::kTileN, config::kThreads, Cache> values_;
};
#endif

// What the block's walks keep at the end of shared memory.
constexpr int kWalkBytes = config::kThreads / 32 * 2 * kListedBytes;

}  // namespace fm
