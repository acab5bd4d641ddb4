// CUB's radix sort, instantiated once.
#pragma once

#include "cuda/launch.cuh"

namespace mxops::cuda {

struct Pairs {
  uint64_t* keys;
  int64_t* values;

  static Pairs scratch(Stream& stream, int64_t count) {
    return {stream.scratch<uint64_t>(count), stream.scratch<int64_t>(count)};
  }
};

// A stable sort into scratch memory, by as many low bits as `largest_key` has. It may overwrite its input.
Pairs sorted(const char* op, Stream& stream, Pairs pairs, int64_t count, uint64_t largest_key);

}  // namespace mxops::cuda
