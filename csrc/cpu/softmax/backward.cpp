// grad_x = y (grad_y - sum(grad_y y)) / temperature, or (grad_y - exp(y) sum(grad_y)) / temperature.
#include "cpu/simd/exp.h"
#include "cpu/softmax/tiling.h"
#include "machine/policy.h"

namespace mxops::cpu {
namespace {

constexpr int64_t kGrain = 16384, kAhead = 4096;  // elements, and bytes

template <class T, bool Log>
class Backward {
  using A = Acc<T>;
  using V = Vec<A>;
  static constexpr int kLine = 64 / sizeof(T);

  // Copied into each loop, where the compiler can tell that no store changes it.
  struct Operands {
    const T *grad_y, *y;
    T* grad_x;
    A scale;

    MXOPS_INLINE V term(int64_t at, auto extent) const {
      return Log ? load(grad_y + at, extent) : load(grad_y + at, extent) * load(y + at, extent);
    }

    MXOPS_INLINE V result(int64_t at, V sum, auto extent) const {
      const V g = load(grad_y + at, extent), out = load(y + at, extent);
      return (Log ? g - exp_nonpositive(out) * sum : out * (g - sum)) * scale;
    }

    MXOPS_INLINE void write(int64_t at, V sum, auto extent) const {
      store(grad_x + at, result(at, sum, extent), extent);
    }
  };

 public:
  explicit Backward(const SoftmaxBackward& args)
      : args_(args),
        operands_{static_cast<const T*>(args.grad_y), static_cast<const T*>(args.y),
                  static_cast<T*>(args.grad_x), inverse_temperature<A>(args.temperature)},
        streams_(args.bypass_cache && sizeof(T) > 2 &&
                 (args.shape.n % kLine == 0 || args.shape.n >= 16 * kLine)) {}

  void run() const {
    if (args_.shape.inner > 1) return columns();
    if (args_.shape.n > kRowChunk) return long_rows();
    parallel_for(args_.shape.outer, grain_for(kGrain, args_.shape.n),
                 [&](int64_t begin, int64_t end) MXOPS_HOT {
                   // Each pass covers a batch of rows, so that one row's reduction overlaps the next row's
                   // loads.
                   constexpr int kMostRows = 16;
                   const int64_t batch = std::clamp<int64_t>(512 / args_.shape.n, 1, kMostRows);
                   A sums[kMostRows];
                   for (int64_t first = begin; first < end; first += batch) {
                     const int64_t count = min(batch, end - first);
                     for (int64_t r = 0; r < count; ++r) sums[r] = chunk_sum({args_, first + r, 0});
                     for (int64_t r = 0; r < count; ++r) write_chunk({args_, first + r, 0}, sums[r]);
                   }
                   if (streams_) finish_streaming();
                 });
  }

 private:
  MXOPS_INLINE A chunk_sum(RowChunk part) const {
    const Operands operands = operands_;
    const bool fetches = fetches_ && !streams_ && part.live <= kAhead / int64_t(sizeof(T));
    return sum_vectors<T>(part.live, [&](int64_t i, auto extent) {
      if (fetches) prefetch(operands.grad_x + part.offset + i, kAhead / 2);
      return operands.term(part.offset + i, extent);
    });
  }

  MXOPS_INLINE void write_chunk(RowChunk part, A sum) const {
    const Operands operands = operands_;
    const bool fetches = fetches_;
    const auto write = [&](int64_t at, auto extent) {
      // The pass that reads from the cache fetches for the one that does not.
      if (fetches) prefetch(operands.grad_y + at, kAhead), prefetch(operands.y + at, kAhead);
      operands.write(at, splat(sum), extent);
    };
    int64_t at = part.offset;
    const int64_t end = at + part.live;
    if (streams_) {  // whole cache lines only
      at += min<int64_t>(part.live, -reinterpret_cast<uintptr_t>(operands.grad_x + at) / sizeof(T) % kLine);
      for_each_vector<T>(part.offset, at, write);
      for (const int64_t stop = end - (end - at) % kLine; at < stop; at += kLanes<T>)
        stream(operands.grad_x + at, operands.result(at, splat(sum), Full{}));
    }
    for_each_vector<T>(at, end, write);
    fill(operands.grad_x + part.offset, part.live, part.size, 0);
  }

  void long_rows() const {
    const int64_t chunks = ceil_div(args_.shape.n, kRowChunk);
    in_two_passes<double>(
        args_.shape.outer, chunks, 1, kGrain / kRowChunk,
        [&](int64_t row, int64_t chunk, double* sum) MXOPS_HOT { *sum = chunk_sum({args_, row, chunk}); },
        [&](double* sums) {
          for (int64_t c = 1; c < chunks; ++c) sums[0] += sums[c];
        },
        [&](int64_t row, int64_t chunk, const double* sum) MXOPS_HOT {
          write_chunk({args_, row, chunk}, *sum);
          if (streams_) finish_streaming();
        });
  }

  void columns() const {
    const ColumnTiling<T> tiling(args_.shape);
    const int64_t vectors = tiling.vectors;
    const auto gather = [&](int64_t strip, int64_t chunk, V* sums) MXOPS_HOT {
      const Operands operands = operands_;
      std::fill_n(sums, vectors, V{});
      tiling.for_each(tiling.tile(strip, chunk), [&](int64_t at, int64_t, int64_t v, auto extent) {
        sums[v] += operands.term(at, extent);
      });
    };
    const auto combine = [&](V* sums) {
      for (int64_t v = 0; v < vectors; ++v) {
        CompensatedSum<V> total;
        for (int64_t c = 0; c < tiling.chunks; ++c) total.add(sums[c * vectors + v]);
        sums[v] = total.sum;
      }
    };
    const auto finish = [&](int64_t strip, int64_t chunk, const V* sums) MXOPS_HOT {
      const Operands operands = operands_;
      tiling.for_each(tiling.tile(strip, chunk), [&](int64_t at, int64_t, int64_t v, auto extent) {
        operands.write(at, sums[v], extent);
      });
    };
    in_two_passes<V>(tiling.strips, tiling.chunks, vectors, grain_for(kGrain, tiling.tile_elements()), gather,
                     combine, finish);
  }

  const SoftmaxBackward& args_;
  Operands operands_;
  bool streams_, fetches_ = policy::softmax_backward_fetches_ahead();
};

}  // namespace

void run(Target, const SoftmaxBackward& args) {
  visit_float(args.dtype,
              [&]<class T>(T) { args.log ? Backward<T, true>(args).run() : Backward<T, false>(args).run(); });
}

}  // namespace mxops::cpu
