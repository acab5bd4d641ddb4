// A tensor's rows as unsigned keys, of which larger ones win. Both zeros share a key, and so do all NaNs.
#pragma once

#include "cuda/launch.cuh"
#include "kernel/layout.h"

namespace mxops::cuda {
namespace {

constexpr const char* kTopK = "topk";

template <class Bits>
struct Order {
  static constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);

  Bits infinity;  // 0 for integers
  Bits flip;      // all ones to prefer small values

  // For what are keys already.
  static Order plain() { return {0, kSign}; }

  MXOPS_DEVICE Bits key(Bits bits) const {
    const Bits size = bits & Bits(~kSign);
    if (!infinity) return bits ^ kSign ^ flip;
    return Bits(size > infinity ? ~Bits{0} : bits & kSign ? kSign - size : kSign + size) ^ flip;
  }
};

// Some of each row's groups of 2^shift elements, which are aligned in memory. They are in the row's order.
struct Groups {
  const int64_t* numbers = nullptr;
  int64_t count;
  int shift;
};

template <class Bits>
struct Row {
  const Bits* x;
  int64_t n, step;
  Order<Bits> order;
  Groups groups;
  int lead, skipped;  // elements before the row in its first group, and in the first that is looked at

  // Places count the elements that are looked at. The last few may lie past the row's end.
  MXOPS_DEVICE int64_t index(int64_t place) const {
    if (!groups.numbers) return place;
    const int64_t slot = place + skipped, group = slot >> groups.shift;
    return group < groups.count ? slot + ((groups.numbers[group] - group) << groups.shift) - lead : n;
  }

  MXOPS_DEVICE Bits key(int64_t place) const {
    const int64_t at = index(place);
    const Bits key = order.key(x[(at < n ? at : 0) * step]);  // without a branch, loads can overlap
    return at < n ? key : 0;
  }
};

template <class Bits>
struct Rows {
  const Bits* x;
  AxisSplit shape;
  Order<Bits> order;
  Groups groups = {};  // if there are any, only their elements are looked at

  MXOPS_INLINE int64_t count() const { return shape.outer * shape.inner; }
  MXOPS_INLINE int64_t places() const { return groups.numbers ? groups.count << groups.shift : shape.n; }

  // Where a row begins in a tensor that has `n` elements in each.
  MXOPS_DEVICE int64_t start(int64_t row, int64_t n) const {
    return shape.inner == 1 ? row * n : row / shape.inner * (n - 1) * shape.inner + row;
  }

  MXOPS_DEVICE Row<Bits> operator[](int64_t number) const {
    Row<Bits> row{x + start(number, shape.n), shape.n, shape.inner, order, groups, 0, 0};
    row.lead = reinterpret_cast<uintptr_t>(row.x) % 16 / sizeof(Bits);
    if (!groups.numbers) return row;
    row.groups.numbers += number * groups.count;
    row.skipped = row.groups.numbers[0] == 0 ? row.lead : 0;
    return row;
  }
};

}  // namespace
}  // namespace mxops::cuda
