// Folds across threads, in a fixed order. Every thread of the warp (or block) must call, and gets the result.
#pragma once

#include "cuda/launch.cuh"

namespace mxops::cuda {

inline constexpr unsigned kAllLanes = 0xFFFFFFFFu;

struct Plus {
  template <class V>
  MXOPS_DEVICE V operator()(V a, V b) const {
    return a + b;
  }
};

// A NaN in first place is passed over.
struct Larger {
  template <class V>
  MXOPS_DEVICE V operator()(V a, V b) const {
    if constexpr (std::is_same_v<V, float>)
      return fmaxf(a, b);
    else
      return a > b ? a : b;
  }
};

// The value of the lane `distance` away. V is any whole number of words.
template <class V>
MXOPS_DEVICE V from_partner(V value, int distance) {
  struct Words {
    uint32_t word[sizeof(V) / 4];
  } words = bit_cast<Words>(value);
  MXOPS_UNROLL
  for (uint32_t& word : words.word) word = __shfl_xor_sync(kAllLanes, word, distance);
  return bit_cast<V>(words);
}

// Over each `lanes` adjacent lanes, a power of two. `op` is commutative.
template <class V, class Op>
MXOPS_DEVICE V fold_in_warp(V value, Op op, int lanes = kWarp) {
  for (int distance = lanes / 2; distance > 0; distance /= 2)
    value = op(value, from_partner(value, distance));
  return value;
}

// The same for a group within a warp, or for the whole block. `shared` has a place for each warp.
template <class V, class Op>
MXOPS_DEVICE V fold_in_group(V value, Op op, int lanes, V* shared) {
  if (lanes <= kWarp) return fold_in_warp(value, op, lanes);
  value = fold_in_warp(value, op);
  if (threadIdx.x % kWarp == 0) shared[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = shared[threadIdx.x & (lanes / kWarp - 1)];
  __syncthreads();
  return fold_in_warp(value, op, lanes / kWarp);
}

// Of N values at once, over the threads of a block that are a multiple of `across` apart. `shared` has N
// places for each thread.
template <class V, int N, class Op>
MXOPS_DEVICE void fold_down_columns(V (&values)[N], Op op, int across, V* shared) {
  for (int distance = kWarp / 2; distance >= across; distance /= 2) {
    MXOPS_UNROLL
    for (V& value : values) value = op(value, from_partner(value, distance));
  }
  if (across == kThreads) return;
  MXOPS_UNROLL
  for (int i = 0; i < N; ++i) shared[i * kThreads + threadIdx.x] = values[i];
  __syncthreads();
  const int apart = across < kWarp ? kWarp : across, first = threadIdx.x & (apart - 1);
  MXOPS_UNROLL
  for (int i = 0; i < N; ++i) values[i] = shared[i * kThreads + first];
  for (int other = first + apart; other < kThreads; other += apart) {
    MXOPS_UNROLL
    for (int i = 0; i < N; ++i) values[i] = op(values[i], shared[i * kThreads + other]);
  }
  __syncthreads();
}

}  // namespace mxops::cuda
