// Our own copy of CUB's symbols, which cannot clash with torch's.
#define CUB_WRAPPED_NAMESPACE mxops_cub
#include <cub/device/device_radix_sort.cuh>

#include "cuda/sort.cuh"

namespace mxops::cuda {

Pairs sorted(const char* op, Stream& stream, Pairs pairs, int64_t count, uint64_t largest_key) {
  namespace cub = mxops_cub::cub;
  const Pairs spare = Pairs::scratch(stream, count);
  cub::DoubleBuffer<uint64_t> keys(pairs.keys, spare.keys);
  cub::DoubleBuffer<int64_t> values(pairs.values, spare.values);
  const int bits = 64 - __builtin_clzll(largest_key | 1);
  size_t bytes = 0;
  check(cub::DeviceRadixSort::SortPairs(nullptr, bytes, keys, values, count, 0, bits, stream.handle), op);
  void* room = stream.scratch<char>(std::max<size_t>(bytes, 1));
  check(cub::DeviceRadixSort::SortPairs(room, bytes, keys, values, count, 0, bits, stream.handle), op);
  return {keys.Current(), values.Current()};
}

}  // namespace mxops::cuda
