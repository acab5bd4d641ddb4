// From a position in a dense result to offsets in strided operands, without a division.
#pragma once

#include <array>

#include "cuda/launch.cuh"
#include "kernel/layout.h"

namespace mxops::cuda {

// Granlund and Montgomery's multiply and shift, exact for dividends below 2^63.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t divisor) : value(divisor), shift_(0) {
    while ((uint64_t{1} << shift_) < uint64_t(divisor)) ++shift_;
    multiplier_ = ((unsigned __int128)((uint64_t{1} << shift_) - divisor) << 64) / divisor + 1;
  }

  MXOPS_DEVICE int64_t quotient(int64_t n) const { return (__umul64hi(n, multiplier_) + n) >> shift_; }

  int64_t value;

 private:
  uint64_t multiplier_;
  int shift_;
};

template <int N>
class Indexer {
 public:
  struct Offsets {
    int64_t of[N];
  };

  explicit Indexer(const Layout<N>& layout) : numel(layout.numel), rank_(layout.rank) {
    if (rank_ > kMostAxes) throw std::runtime_error("mxops: expected at most 2^40 elements on CUDA");
    for (int axis = 0; axis < rank_; ++axis) {
      size_[axis] = Divisor(layout.size[axis]);
      std::copy_n(layout.stride[axis].data(), N, stride_[axis]);
    }
  }

  MXOPS_DEVICE Offsets operator()(int64_t position) const {
    Offsets offsets{};
    for (int axis = 0; axis < rank_; ++axis) {
      const int64_t outer = axis + 1 < rank_ ? size_[axis].quotient(position) : 0;
      const int64_t index = position - outer * size_[axis].value;
      MXOPS_UNROLL
      for (int i = 0; i < N; ++i) offsets.of[i] += index * stride_[axis][i];
      position = outer;
    }
    return offsets;
  }

  // Whether no pack of this many elements, a power of two, runs over the end of a row.
  MXOPS_DEVICE bool packs_stay_in_rows(int pack) const { return rank_ == 1 || size_[0].value % pack == 0; }
  MXOPS_DEVICE int64_t step(int operand) const { return stride_[0][operand]; }

  int64_t numel;

 private:
  static constexpr int kMostAxes = 40;  // two indexers have to fit a kernel's 4 kB of parameters
  int rank_;
  Divisor size_[kMostAxes] = {};
  int64_t stride_[kMostAxes][N] = {};
};

}  // namespace mxops::cuda
