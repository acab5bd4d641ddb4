// Softmax and log-softmax. Special rows need no branch: NaN, inf - inf and 0 / 0 spread through the sum.
#include "core/exp.h"
#include "cuda/lanes.cuh"
#include "cuda/softmax_tiling.cuh"

namespace mxops::cuda {
namespace {

template <class T>
struct Forward {
  using A = Acc<T>;
  using Lane = OneLane<A>;
  static constexpr int kWidth = kPack<T>;
  static constexpr A kMinusInfinity = -std::numeric_limits<A>::infinity();
  // Maxima start here, not at -inf, so that a chunk of only -inf adds 0 to its row's sum.
  static constexpr A kLowest = std::numeric_limits<A>::lowest();

  struct Stat {
    A top, sum;
  };

  const T* x;
  T* y;
  A scale;
  bool log;

  template <int N>
  MXOPS_DEVICE Pack<T, N> read(int64_t at, Extent extent) const {
    return load<N>(x, at, extent);
  }

  static MXOPS_DEVICE A exp(A shifted) { return core::exp_nonpositive<Lane>(shifted); }
  MXOPS_DEVICE A shift(A value, A top) const { return (value - top) * scale; }
  MXOPS_DEVICE A past_length() const { return log ? kMinusInfinity : 0; }

  // Leaves -inf outside the extent, and returns the largest element or `top`.
  static MXOPS_DEVICE A unpack(Pack<T> pack, Extent extent, A (&values)[kWidth], A top) {
    const bool whole = extent.holds_all(kWidth);
    MXOPS_UNROLL
    for (int i = 0; i < kWidth; ++i) values[i] = widen(pack.values[i]);
    if (!whole) {
      MXOPS_UNROLL
      for (int i = 0; i < kWidth; ++i) values[i] = extent.holds(i) ? values[i] : kMinusInfinity;
    }
    MXOPS_UNROLL
    for (int i = 0; i < kWidth; ++i) top = Lane::max(values[i], top);
    return top;
  }

  MXOPS_DEVICE Stat nothing() const { return {kLowest, 0}; }

  MXOPS_DEVICE Stat merge(Stat a, Stat b) const {
    const Stat high = a.top > b.top ? a : b, low = a.top > b.top ? b : a;
    return {high.top, high.sum + low.sum * exp(shift(low.top, high.top))};
  }

  MXOPS_DEVICE Stat measure(Pack<T> pack, Extent extent) const {
    A values[kWidth];
    Stat stat{unpack(pack, extent, values, kLowest), 0};
    MXOPS_UNROLL
    for (const A value : values) stat.sum += exp(shift(value, stat.top));
    return stat;
  }

  template <int N>
  MXOPS_DEVICE Stat measure_one(Pack<T, N> pack, int i) const {
    const A value = widen(pack.values[i]);
    return value == kMinusInfinity ? nothing() : Stat{Lane::max(value, kLowest), 1 + (value - value)};
  }

  MXOPS_DEVICE Stat finished(Stat stat) const {
    const A sum = stat.sum == 0 ? A(NAN) : stat.sum;
    return {stat.top, log ? core::log<Lane>(sum) : 1 / sum};
  }

  template <int N, class StatOf>
  MXOPS_DEVICE void write(int64_t at, Extent extent, Pack<T, N> pack, Extent live, StatOf stat_of) const {
    const bool whole = live.holds_all(N);
    store<N>(y, at, extent, [&](int i) {
      const Stat stat = stat_of(i);
      const A shifted = shift(widen(pack.values[i]), stat.top);
      return !whole && !live.holds(i) ? past_length() : log ? shifted - stat.sum : exp(shifted) * stat.sum;
    });
  }

  // Each exponential is computed once.
  template <class PackOf, class Fold>
  MXOPS_DEVICE void whole_row(const RowPacks<kWidth>& row, PackOf pack_of, Fold fold) const {
    Pack<T> packs[kHeldPacks];
    A values[kHeldPacks][kWidth], top = kLowest, sum = 0;
    MXOPS_UNROLL
    for (int h = 0; h < kHeldPacks; ++h) packs[h] = read<kWidth>(row.at(pack_of(h)), row.living(pack_of(h)));
    MXOPS_UNROLL
    for (int h = 0; h < kHeldPacks; ++h) top = unpack(packs[h], row.living(pack_of(h)), values[h], top);
    top = fold(top, [](A a, A b) { return Lane::max(a, b); });
    MXOPS_UNROLL
    for (int h = 0; h < kHeldPacks; ++h) {
      if (!row.reaches(pack_of(h))) continue;
      MXOPS_UNROLL
      for (A& value : values[h]) {
        const A shifted = shift(value, top), e = exp(shifted);
        sum += e;
        value = log ? shifted : e;
      }
    }
    const A normaliser = finished({top, fold(sum, Plus{})}).sum;
    MXOPS_UNROLL
    for (int h = 0; h < kHeldPacks; ++h) {
      if (!row.reaches(pack_of(h))) continue;
      const Extent live = row.living(pack_of(h));
      const bool whole = live.holds_all(kWidth);
      store<kWidth>(y, row.at(pack_of(h)), row.all(pack_of(h)), [&](int i) {
        const A result = log ? values[h][i] - normaliser : values[h][i] * normaliser;
        return whole || live.holds(i) ? result : past_length();
      });
    }
  }
};

}  // namespace

void run(Stream& stream, const Softmax& args) {
  visit_float(args.dtype, [&]<class T>(T) {
    const Forward<T> pass{static_cast<const T*>(args.x), static_cast<T*>(args.y),
                          inverse_temperature<Acc<T>>(args), args.log};
    run_pass(stream, pass, args);
  });
}

}  // namespace mxops::cuda
