// Sums a gradient back to an operand's shape, one axis at a time from the inside out. A long axis is cut into
// fixed chunks whose sums are summed again, which keeps the error small and the order free of the thread
// count.
#include "cpu/parallel.h"
#include "cpu/simd/memory.h"
#include "kernel/broadcast.h"

namespace mxops::cpu {
namespace {

constexpr int64_t kGrain = 32768;
constexpr int64_t kRowChunk = 2048, kColumnChunk = 64, kColumnsWide = 1024;

int64_t chunk_length(AxisSplit shape) { return shape.inner == 1 ? kRowChunk : kColumnChunk; }

// (outer, n, inner) to (outer, chunks, inner).
template <class T, bool WithFactor>
void sum_chunks(AxisSplit shape, const T* grad, const T* factor, Acc<T>* out) {
  const auto term = [=](int64_t at, auto extent) {
    return WithFactor ? load(grad + at, extent) * load(factor + at, extent) : load(grad + at, extent);
  };
  const int64_t n = shape.n, inner = shape.inner, length = chunk_length(shape), chunks = ceil_div(n, length);
  if (inner == 1) {
    return parallel_for(shape.outer * chunks, grain_for(kGrain, min(n, length) + 16),
                        [=](int64_t begin, int64_t end) MXOPS_HOT {
                          int64_t chunk = begin % chunks, start = begin / chunks * n + chunk * length;
                          for (int64_t i = begin; i < end; ++i) {
                            const int64_t count = min(length, n - chunk * length);
                            out[i] = sum_vectors<T>(
                                count, [&](int64_t j, auto extent) { return term(start + j, extent); });
                            start += count;
                            chunk = chunk + 1 == chunks ? 0 : chunk + 1;
                          }
                        });
  }
  const int64_t strips = ceil_div(inner, kColumnsWide);
  const int64_t cost = min(n, length) * min(inner + kLanes<T>, kColumnsWide);
  parallel_for(
      shape.outer * chunks * strips, grain_for(kGrain, cost), [=](int64_t begin, int64_t end) MXOPS_HOT {
        for (int64_t i = begin; i < end; ++i) {
          const int64_t block = i / strips, left = i % strips * kColumnsWide, top = block % chunks * length;
          const int64_t start = (block / chunks * n + top) * inner, height = min(length, n - top);
          // Eight rows at a time: few enough for the prefetcher to follow, and the sums stay in a register.
          Vec<Acc<T>> sums[kColumnsWide / kLanes<T>];
          for (int64_t row = 0; row < height; row += 8) {
            const int64_t last = min(row + 8, height);
            for_each_vector<T>(left, min(left + kColumnsWide, inner), [&](int64_t j, auto extent) {
              auto sum = term(start + row * inner + j, extent);
              for (int64_t r = row + 1; r < last; ++r) sum += term(start + r * inner + j, extent);
              auto& total = sums[uint64_t(j - left) / kLanes<T>];
              total = row ? total + sum : sum;
              if (last == height) store(out + block * inner + j, total, extent);
            });
          }
        }
      });
}

// The axes outside `axis`, and the `inner` elements inside it, are as yet untouched.
template <class T>
void sum_from(const Layout<1>& layout, int axis, AxisSplit shape, const T* grad, const T* factor,
              Acc<T>* out) {
  const auto summed = [&](int a) { return layout.stride[a][0] == 0; };
  while (shape.n == 1 && axis < layout.rank) {
    (summed(axis) ? shape.n : shape.inner) *= layout.size[axis];
    shape.outer /= layout.size[axis++];
  }
  const int64_t chunks = ceil_div(shape.n, chunk_length(shape));
  bool finished = chunks == 1;
  for (int a = axis; a < layout.rank; ++a) finished &= !summed(a);

  const Scratch<Acc<T>> partial(finished ? 0 : shape.outer * chunks * shape.inner);
  Acc<T>* sums = finished ? out : partial.data();
  factor ? sum_chunks<T, true>(shape, grad, factor, sums) : sum_chunks<T, false>(shape, grad, factor, sums);
  if (!finished) sum_from<Acc<T>>(layout, axis, {shape.outer, chunks, shape.inner}, sums, nullptr, out);
}

}  // namespace

void run(Target, const BroadcastBackward& args) {
  visit_float(args.dtype, [&]<class T>(T) {
    sum_from<T>(args.layout, 0, {args.layout.numel, 1, 1}, static_cast<const T*>(args.grad),
                static_cast<const T*>(args.factor), static_cast<Acc<T>*>(args.out));
  });
}

}  // namespace mxops::cpu
