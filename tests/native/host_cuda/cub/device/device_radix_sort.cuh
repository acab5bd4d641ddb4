// CUB is written in PTX and cannot run here. This keeps to the contract of the one call that we make.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace CUB_WRAPPED_NAMESPACE::cub {

template <class T>
struct DoubleBuffer {
  T *current, *alternate;

  DoubleBuffer(T* first, T* second) : current(first), alternate(second) {}
  T* Current() const { return current; }

  void permute(const std::vector<int64_t>& order) {
    for (size_t i = 0; i < order.size(); ++i) alternate[i] = current[order[i]];
    std::fill_n(current, order.size(), T(-1));
    std::swap(current, alternate);
  }
};

struct DeviceRadixSort {
  static cudaError_t SortPairs(void* room, size_t& bytes, DoubleBuffer<uint64_t>& keys,
                               DoubleBuffer<int64_t>& values, int64_t count, int, int bits, cudaStream_t) {
    if (!room) return bytes = 1, cudaSuccess;
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    const auto key = [&](int64_t i) { return keys.current[i] << (64 - bits); };
    std::stable_sort(order.begin(), order.end(), [&](int64_t i, int64_t j) { return key(i) < key(j); });
    keys.permute(order);
    values.permute(order);
    return cudaSuccess;
  }
};

}  // namespace CUB_WRAPPED_NAMESPACE::cub
