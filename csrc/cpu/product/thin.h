// Products with a few rows, as in decoding. The weights pass once, at the speed of memory.
#pragma once

#include "cpu/parallel.h"
#include "cpu/product/epilogue.h"
#include "cpu/product/pack.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

template <class T>
class ThinProduct {
  static constexpr int kWidth = kLanes<float>, kLine = 64 / sizeof(T);
  static constexpr int64_t kGrain = 1 << 15;  // weights
  static constexpr int64_t kUnit =
      kVectorBytes == 64 ? 96 : 48;  // columns are shared out in multiples of this

 public:
  // A product with a few columns is computed as its transpose.
  explicit ThinProduct(const Product& args)
      : args_(args),
        turned_(args.columns < args.rows),
        few_(turned_ ? args.b.transposed() : args.a),
        weights_(turned_ ? args.a.transposed() : args.b),
        rows_(min(args.rows, args.columns)),
        columns_(max(args.rows, args.columns)),
        depth_(args.depth),
        padded_depth_(round_up(depth_, kWidth) + kWidth),
        chunk_(max<int64_t>(1, 8192 / rows_ / kUnit) * kUnit) {}

  void run() const {
    const int64_t units = ceil_div(columns_, kUnit);
    const int64_t cost = min(kUnit, columns_) * depth_ * ceil_div(rows_, 4);
    parallel_for(args_.batch * units, grain_for(kGrain, cost), [&](int64_t begin, int64_t end) {
      const Scratch<float> copy(rows_ * padded_depth_), sum_memory(rows_ * (chunk_ + kWidth));
      const Rows<float> few{copy.data(), padded_depth_}, sums{sum_memory.data(), chunk_ + kWidth};
      for (int64_t batch = begin / units; batch * units < end; ++batch) {
        if (few_.column_stride == 1) {
          copy_rows<T>(rows_, depth_, {few_.at<T>(batch, 0, 0), few_.row_stride}, few);
        } else {
          copy_transposed<T>(depth_, rows_, {few_.at<T>(batch, 0, 0), few_.column_stride}, few);
        }
        const int64_t last = min(columns_, (end - batch * units) * kUnit);
        for (int64_t j = max<int64_t>(0, begin - batch * units) * kUnit; j < last; j += chunk_) {
          const int64_t count = min(chunk_, last - j);
          if (weights_.row_stride == 1) {
            dot_columns(few, {weights_.at<T>(batch, 0, j), weights_.column_stride}, count, sums);
          } else {
            add_rows(few, {weights_.at<T>(batch, 0, j), weights_.row_stride}, count, sums);
          }
          write(batch, j, count, sums);
        }
      }
    });
  }

 private:
  static constexpr int kDotRows = kVectorRegisters / 4, kDotColumns = 3;

  // Sums of Height rows with three columns, which are `apart`. The lines of `ahead` are fetched meanwhile.
  template <int Height>
  MXOPS_INLINE void dot_tile(Rows<const float> few, const T* const (&columns)[kDotColumns], int64_t ahead,
                             Rows<float> sums, int64_t apart) const {
    // Long sums are cut, which keeps their error near that of a blocked product.
    constexpr int64_t kStretch = 512 * kWidth;
    for (int64_t first = 0; first < depth_; first += kStretch) {
      Floats partial[Height][kDotColumns] = {};
      const auto step = [&](int64_t k, auto extent) {
        Floats right[kDotColumns];
        MXOPS_UNROLL
        for (int c = 0; c < kDotColumns; ++c) right[c] = load(columns[c] + k, extent);
        MXOPS_UNROLL
        for (int r = 0; r < Height; ++r) {
          const Floats left = in_register(load(few[r] + k));
          MXOPS_UNROLL
          for (int c = 0; c < kDotColumns; ++c) partial[r][c] = fma(left, right[c], partial[r][c]);
        }
      };
      const int64_t last = min(depth_, first + kStretch);
      int64_t k = first;
      for (; k + kLine <= last; k += kLine) {
        MXOPS_UNROLL
        for (int c = 0; c < kDotColumns; ++c) prefetch(columns[c] + k, ahead);
        MXOPS_UNROLL
        for (int part = 0; part < kLine; part += kWidth) step(k + part, Full{});
      }
      for (; k + kWidth <= last; k += kWidth) step(k, Full{});
      if (k < last) step(k, Partial{int(last - k)});
      MXOPS_UNROLL
      for (int r = 0; r < Height; ++r) {
        MXOPS_UNROLL
        for (int c = 0; c < kDotColumns; ++c)
          sums[r][c * apart] = (first ? sums[r][c * apart] : 0) + sum_lanes(partial[r][c]);
      }
    }
  }

  // For weights that are contiguous along the depth, as in nn.Linear. A tile's columns lie a third of the
  // weights apart, since memory serves three long streams twice as fast as three that keep changing places.
  __attribute__((noinline, flatten)) void dot_columns(Rows<const float> few, Rows<const T> weights,
                                                      int64_t count, Rows<float> sums) const {
    const int64_t third = ceil_div(count, kDotColumns),
                  ahead = weights.stride * sizeof(T) * ceil_div(512, depth_);
    for (int64_t j = 0; j < third; ++j) {
      const T* const columns[] = {weights[j], weights[min(j + third, count - 1)],
                                  weights[min(j + 2 * third, count - 1)]};
      for (int64_t i = 0; i < rows_; i += kDotRows) {
        with_constant<kDotRows>(rows_ - i, [&]<int Height>() {
          dot_tile<Height>(few.from(i), columns, ahead, sums.from(i, j), third);
        });
      }
    }
  }

  // For weights that are contiguous along the columns. A few of their rows are read side by side.
  __attribute__((noinline, flatten)) void add_rows(Rows<const float> few, Rows<const T> weights,
                                                   int64_t count, Rows<float> sums) const {
    constexpr int64_t kBand = 16, kHeight = 4, kVectors = kTileRows * kTileVectors / kHeight,
                      kStep = kVectors * kWidth;
    const int64_t whole = count / kStep * kStep, row_lines = ceil_div(count, kLine) + 1;
    const int64_t share =
        ceil_div(kBand * row_lines, max<int64_t>(1, whole / kStep * ceil_div(rows_, kHeight)));
    for (int64_t k = 0; k < depth_; k += kBand) {
      const int64_t band = min(kBand, depth_ - k);
      const Scalars<float> left{few.data + k, few.stride, 1};
      // The next band is fetched in the order of memory, a share before each tile.
      int64_t row_ahead = kBand * weights.stride * sizeof(T), line = 0;
      for (int64_t j = 0; j < whole; j += kStep) {
        for (int64_t i = 0; i < rows_; i += kHeight) {
          for (int64_t n = 0; n < share; ++n) {
            prefetch(weights[k], row_ahead + 64 * line);
            if (++line == row_lines) line = 0, row_ahead += weights.stride * sizeof(T);
          }
          with_constant<kHeight>(rows_ - i, [&]<int Height>() {
            multiply_tile<Height, kVectors>(band, left.from_row(i), weights.from(k, j), sums.from(i, j),
                                            k > 0);
          });
        }
      }
      if (whole == count) continue;
      float rest[kBand * kStep];
      copy_rows<T>(band, count - whole, weights.from(k, whole), {rest, kStep});
      multiply_block(rows_, count - whole, band, left, {rest, kStep}, sums.from(0, whole), k > 0);
    }
  }

  MXOPS_HOT void write(int64_t batch, int64_t first, int64_t count, Rows<const float> sums) const {
    for (int64_t i = 0; i < (turned_ ? count : rows_); ++i) {
      float gathered[Product::kThin];
      for (int64_t r = 0; turned_ && r < rows_; ++r) gathered[r] = sums[r][i];
      const float* from = turned_ ? gathered : sums[i];
      write_result<T>(args_, batch, turned_ ? first + i : i, turned_ ? 0 : first, turned_ ? rows_ : count,
                      [&](int64_t j, auto extent) { return load(from + j, extent); });
    }
  }

  const Product& args_;
  bool turned_;
  Matrices few_, weights_;
  int64_t rows_, columns_, depth_, padded_depth_;
  int64_t chunk_;  // columns whose sums are held at a time
};

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
