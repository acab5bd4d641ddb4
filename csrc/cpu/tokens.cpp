#include "kernel/tokens.h"

#include "cpu/parallel.h"
#include "cpu/simd/memory.h"

namespace mxops::cpu {
namespace {

constexpr int64_t kGrain = 1 << 13;  // elements

template <class T>
MXOPS_INLINE void normalize_row(const Normalize& args, const T* x, T* y) {
  const int64_t n = args.columns;
  const T *weight = static_cast<const T*>(args.weight), *bias = static_cast<const T*>(args.bias);
  const float mean =
      args.centres ? sum_vectors<T>(n, [&](int64_t j, auto extent) { return load(x + j, extent); }) / n : 0;
  const float squares = sum_vectors<T>(n, [&](int64_t j, auto extent) {
    const Floats centred = fill_rest(load(x + j, extent) - mean, extent, 0.0f);
    return centred * centred;
  });
  const float factor = 1 / __builtin_sqrtf(squares / n + args.epsilon);
  for_each_vector<T>(0, n, [&](int64_t j, auto extent) {
    Floats value = (load(x + j, extent) - mean) * factor;
    if (weight) value *= load(weight + j, extent);
    store(y + j, bias ? value + load(bias + j, extent) : value, extent);
  });
}

template <class T>
MXOPS_INLINE void rotate_row(int64_t half, const T* x, const T* cos, const T* sin, T* y) {
  for_each_vector<T>(0, half, [&](int64_t j, auto extent) {
    const Floats a = load(x + j, extent), b = load(x + half + j, extent);
    store(y + j, fma(a, load(cos + j, extent), -b * load(sin + j, extent)), extent);
    store(y + half + j, fma(b, load(cos + half + j, extent), a * load(sin + half + j, extent)), extent);
  });
}

}  // namespace

void run(Target, const Normalize& args) {
  visit_stored<float>(args.dtype, [&]<class T>(T) {
    parallel_for(args.rows, grain_for(kGrain, args.columns), [&](int64_t begin, int64_t end) MXOPS_HOT {
      for (int64_t at = begin * args.columns; at < end * args.columns; at += args.columns)
        normalize_row(args, static_cast<const T*>(args.x) + at, static_cast<T*>(args.y) + at);
    });
  });
}

void run(Target, const Rotate& args) {
  visit_stored<float>(args.dtype, [&]<class T>(T) {
    const int64_t grain = grain_for(kGrain, args.heads * args.features);
    parallel_for(args.batch * args.length, grain, [&](int64_t begin, int64_t end) MXOPS_HOT {
      for (int64_t token = begin; token < end; ++token) {
        const int64_t batch = token / args.length, row = token % args.length;
        for (int64_t head = 0; head < args.heads; ++head) {
          const auto of = [&](const Heads& tensor) { return tensor.at<T>(batch, head, row); };
          rotate_row(args.features / 2, of(args.x), of(args.cos), of(args.sin), of(args.y));
        }
      }
    });
  });
}

}  // namespace mxops::cpu
