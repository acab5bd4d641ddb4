// grad_x = y (grad_y - sum(grad_y y)) / temperature, or (grad_y - exp(y) sum(grad_y)) / temperature.
#include "cuda/lanes.cuh"
#include "cuda/softmax_tiling.cuh"

namespace mxops::cuda {
namespace {

template <class T>
struct Backward {
  using A = Acc<T>;
  using Stat = A;
  static constexpr int kWidth = kPack<T>, kInFlight = 2;
  static constexpr A kNoTerm = 0;

  template <int N>
  struct Values {
    Pack<T, N> grad_y, y;
  };

  const T *grad_y, *y;
  T* grad_x;
  A scale;
  bool log;

  template <int N>
  MXOPS_DEVICE Values<N> read(int64_t at, Extent extent) const {
    return {load<N>(grad_y, at, extent), load<N>(y, at, extent)};
  }

  MXOPS_DEVICE A nothing() const { return 0; }
  MXOPS_DEVICE A merge(A a, A b) const { return a + b; }
  MXOPS_DEVICE A finished(A sum) const { return sum; }

  template <int N>
  MXOPS_DEVICE A term(const Values<N>& values, int i) const {
    return widen(values.grad_y[i]) * (log ? 1 : widen(values.y[i]));
  }

  template <int Count>
  MXOPS_DEVICE A add(A before, const A (&terms)[Count]) const {
    A sum = 0;
    MXOPS_UNROLL
    for (const A value : terms) sum += value;
    return before + sum;
  }

  template <int N, class Fold>
  MXOPS_DEVICE void fold(A (&sums)[N], Fold over_threads) const {
    over_threads(sums, Plus{});
  }

  template <int N, class SumOf>
  MXOPS_DEVICE void write(int64_t at, Extent extent, const Values<N>& values, Extent live,
                          SumOf sum_of) const {
    A results[N];
    if (log) {
      MXOPS_UNROLL
      for (int i = 0; i < N; ++i)
        results[i] = (widen(values.grad_y[i]) - exp_nonpositive<T>(widen(values.y[i])) * sum_of(i)) * scale;
    } else {
      MXOPS_UNROLL
      for (int i = 0; i < N; ++i)
        results[i] = widen(values.y[i]) * (widen(values.grad_y[i]) - sum_of(i)) * scale;
    }
    fill_outside<N>(live, results, A{0});
    store<N>(grad_x, at, extent, [&](int i) { return results[i]; });
  }

  template <class PackOf, class Fold>
  MXOPS_DEVICE void whole_row(const RowPacks<kWidth>& row, PackOf pack_of, Fold fold) const {
    Values<kWidth> values[kHeldPacks];
    MXOPS_UNROLL
    for (int h = 0; h < kHeldPacks; ++h) values[h] = read<kWidth>(row.at(pack_of(h)), row.living(pack_of(h)));
    A sum = 0;
    MXOPS_UNROLL
    for (const auto& held : values) {  // what lies outside the extent was read as 0
      A terms[kWidth];
      MXOPS_UNROLL
      for (int i = 0; i < kWidth; ++i) terms[i] = term(held, i);
      sum = add(sum, terms);
    }
    sum = fold(sum, Plus{});
    MXOPS_UNROLL
    for (int h = 0; h < kHeldPacks; ++h) {
      const int p = pack_of(h);
      if (row.reaches(p))
        write<kWidth>(row.at(p), row.all(p), values[h], row.living(p), [&](int) { return sum; });
    }
  }
};

}  // namespace

void run(Stream& stream, const SoftmaxBackward& args) {
  visit_float(args.dtype, [&]<class T>(T) {
    const Backward<T> pass{static_cast<const T*>(args.grad_y), static_cast<const T*>(args.y),
                           static_cast<T*>(args.grad_x), inverse_temperature<Acc<T>>(args.temperature),
                           args.log};
    run_pass(stream, pass, args);
  });
}

}  // namespace mxops::cuda
