// Brings rows of Q, K and V into shared memory. Whatever lies outside a tensor arrives as zero.
#pragma once
#include "schedule.cuh"
#include "shared_tile.cuh"

namespace fm {

// One head of a tensor with kWidth columns, which kThreads threads copy kRows at a time.
template <class Tile, int kWidth, int kRows, int kThreads>
class RowCopier {
 public:
  FM_DEVICE RowCopier(const fm_view &view, int b, int head, int length)
      : view_(view),
        head_(static_cast<const Element *>(view.data) + b * view.batch_stride +
              head * view.head_stride),
        length_(length) {}

  FM_DEVICE void start(Tile tile, int first_row, int first_column) const {
    unsigned thread = opaque(thread_index()) % kThreads;
    Place own = {int(thread / kRowThreads), int(thread % kRowThreads * kVectorElements)};
    int columns = kWidth % Tile::kColumns ? kWidth - first_column : Tile::kColumns;
    if (kWidth % kVectorElements == 0 && view_.vectors && first_row + kRows <= length_) {
      copy_whole(tile, {first_row, first_column}, own, columns);
    } else {
      copy_edge(tile, {first_row, first_column}, own, columns);
    }
  }

 private:
  // Neighbouring threads share a row, up to a cache line of it.
  static constexpr int kVectors = Tile::kColumns / kVectorElements;
  static constexpr int kRowThreads = kVectors % 8 == 0 ? 8 : kVectors % 4 == 0 ? 4 : 2;
  static constexpr int kRowStep = kThreads / kRowThreads;
  static constexpr int kColumnStep = kRowThreads * kVectorElements;

  struct Place {
    int row, column;
  };

  FM_DEVICE void copy_whole(Tile tile, Place first, Place own, int columns) const {
    const Element *from =
        head_ + unsigned(first.row + own.row) * view_.row_stride + (first.column + own.column);
#pragma unroll
    for (int row = 0; row < kRows; row += kRowStep, from += kRowStep * view_.row_stride) {
      if (row + kRowStep > kRows && row + own.row >= kRows) break;
#pragma unroll
      for (int column = 0; column < Tile::kColumns; column += kColumnStep) {
        unsigned to = tile.at(own.row + row % 8, own.column, row / 8 * 8, column);
        if (column + kColumnStep <= columns || column + own.column < columns) {
          start_copy(to, from + column);
        } else {
          in_shared<Vector>(to) = {};
        }
      }
    }
  }

  // Takes any layout. Its loops stay rolled, to need few registers.
  FM_DEVICE void copy_edge(Tile tile, Place first, Place own, int columns) const {
#pragma unroll 1
    for (int row = own.row; row < kRows; row += kRowStep) {
#pragma unroll 1
      for (int column = own.column; column < Tile::kColumns; column += kColumnStep) {
        unsigned to = tile.at(row, column);
        int count = first.row + row < length_ ? smaller(columns - column, kVectorElements) : 0;
        const Element *from = head_ + unsigned(first.row + row) * view_.row_stride +
                              unsigned(first.column + column) * view_.column_stride;
        if (view_.vectors && count == kVectorElements) {
          start_copy(to, from);
          continue;
        }
        in_shared<Vector>(to) = {};
#pragma unroll 1
        for (; count > 0; --count, to += sizeof(Element), from += view_.column_stride) {
          in_shared<Element>(to) = *from;
        }
      }
    }
  }

  const fm_view &view_;
  const Element *head_;
  int length_;
};

using KeyTile = SharedTile<config::kHeadPart>;
using ValueTile = SharedTile<config::kValuePart>;
using QueryTile = KeyTile;

// A warp loads its own slabs.
using QueryCopier = RowCopier<QueryTile, config::kHeadDim, FM_SLAB_ROWS, 32>;

// The keys and values of one head, from strided tensors. The whole block calls it.
class StridedLoader {
 public:
  FM_DEVICE StridedLoader(const fm_forward_args &args, int b, int kv_head)
      : keys_(args.k, b, kv_head, args.problem.kv_len),
        values_(args.v, b, kv_head, args.problem.kv_len) {}

  FM_DEVICE void start_keys(KeyTile tile, int kv, int column) const {
    keys_.start(tile, kv, column);
  }
  FM_DEVICE void start_values(ValueTile tile, int kv, int column) const {
    values_.start(tile, kv, column);
  }

 private:
  RowCopier<KeyTile, config::kHeadDim, config::kTileKv, config::kThreads> keys_;
  RowCopier<ValueTile, config::kValueDim, config::kTileKv, config::kThreads> values_;
};

}  // namespace fm
