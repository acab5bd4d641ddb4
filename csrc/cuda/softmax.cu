// Softmax and log-softmax. Special rows need no branch: NaN, inf - inf and 0 / 0 spread through the sum.
#include "cuda/lanes.cuh"
#include "cuda/softmax_tiling.cuh"

namespace mxops::cuda {
namespace {

template <class T>
struct Forward {
  using A = Acc<T>;
  template <int N>
  using Values = Pack<T, N>;
  static constexpr int kWidth = kPack<T>, kInFlight = 4;
  static constexpr A kNoTerm = -std::numeric_limits<A>::infinity();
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

  MXOPS_DEVICE A shift(A value, A top) const { return (value - top) * scale; }
  MXOPS_DEVICE A weight(A value, A top) const { return exp_nonpositive<T>(shift(value, top)); }

  template <int N>
  MXOPS_DEVICE A term(Pack<T, N> pack, int i) const {
    return widen(pack[i]);
  }

  MXOPS_DEVICE Stat nothing() const { return {kLowest, 0}; }

  template <int Count>
  MXOPS_DEVICE Stat add(Stat stat, const A (&terms)[Count]) const {
    A top = stat.top, sum = 0;
    MXOPS_UNROLL
    for (const A value : terms) top = Larger{}(value, top);
    MXOPS_UNROLL
    for (const A value : terms) sum += weight(value, top);
    return {top, OneLane<A>::fma(stat.sum, weight(stat.top, top), sum)};
  }

  MXOPS_DEVICE Stat merge(Stat a, Stat b) const {
    const Stat high = a.top > b.top ? a : b, low = a.top > b.top ? b : a;
    return {high.top, high.sum + low.sum * weight(low.top, high.top)};
  }

  template <int N, class Fold>
  MXOPS_DEVICE void fold(Stat (&stats)[N], Fold over_threads) const {
    A tops[N], sums[N];
    MXOPS_UNROLL
    for (int i = 0; i < N; ++i) tops[i] = stats[i].top;
    over_threads(tops, Larger{});
    MXOPS_UNROLL
    for (int i = 0; i < N; ++i) sums[i] = stats[i].sum * weight(stats[i].top, tops[i]);
    over_threads(sums, Plus{});
    MXOPS_UNROLL
    for (int i = 0; i < N; ++i) stats[i] = {tops[i], sums[i]};
  }

  MXOPS_DEVICE Stat finished(Stat stat) const {
    const A sum = stat.sum == 0 ? A(NAN) : stat.sum;
    if (log) return {stat.top, core::log<OneLane<A>>(sum)};
    return {stat.top, 1 / sum};
  }

  template <int N>
  MXOPS_DEVICE void put(int64_t at, Extent extent, Extent live, A (&results)[N]) const {
    fill_outside<N>(live, results, log ? kNoTerm : A{0});
    store<N>(y, at, extent, [&](int i) { return results[i]; });
  }

  template <int N, class StatOf>
  MXOPS_DEVICE void write(int64_t at, Extent extent, Pack<T, N> pack, Extent live, StatOf stat_of) const {
    A results[N];
    if (log) {
      MXOPS_UNROLL
      for (int i = 0; i < N; ++i) results[i] = shift(widen(pack[i]), stat_of(i).top) - stat_of(i).sum;
    } else {
      MXOPS_UNROLL
      for (int i = 0; i < N; ++i) results[i] = weight(widen(pack[i]), stat_of(i).top) * stat_of(i).sum;
    }
    put(at, extent, live, results);
  }

  // Each exponential is computed once.
  template <class PackOf, class Fold>
  MXOPS_DEVICE void whole_row(const RowPacks<kWidth>& row, PackOf pack_of, Fold fold) const {
    Pack<T> packs[kHeldPacks];
    A values[kHeldPacks][kWidth], top = kLowest, sum = 0;
    MXOPS_UNROLL
    for (int h = 0; h < kHeldPacks; ++h) packs[h] = read<kWidth>(row.at(pack_of(h)), row.living(pack_of(h)));
    MXOPS_UNROLL
    for (int h = 0; h < kHeldPacks; ++h) {
      if (!row.reaches(pack_of(h))) break;
      MXOPS_UNROLL
      for (int i = 0; i < kWidth; ++i) values[h][i] = widen(packs[h][i]);
      fill_outside<kWidth>(row.living(pack_of(h)), values[h], kNoTerm);
      MXOPS_UNROLL
      for (const A value : values[h]) top = Larger{}(value, top);
    }
    top = fold(top, Larger{});
    MXOPS_UNROLL
    for (int h = 0; h < kHeldPacks; ++h) {
      if (!row.reaches(pack_of(h))) break;
      MXOPS_UNROLL
      for (A& value : values[h]) {
        const A shifted = shift(value, top), e = exp_nonpositive<T>(shifted);
        sum += e;
        value = log ? shifted : e;
      }
    }
    const A normaliser = finished({top, fold(sum, Plus{})}).sum;
    const A factor = log ? 1 : normaliser, offset = log ? -normaliser : 0;
    MXOPS_UNROLL
    for (int h = 0; h < kHeldPacks; ++h) {
      if (!row.reaches(pack_of(h))) break;
      MXOPS_UNROLL
      for (A& value : values[h]) value = OneLane<A>::fma(value, factor, offset);
      put(row.at(pack_of(h)), row.all(pack_of(h)), row.living(pack_of(h)), values[h]);
    }
  }
};

}  // namespace

void run(Stream& stream, const Softmax& args) {
  visit_float(args.dtype, [&]<class T>(T) {
    const Forward<T> pass{static_cast<const T*>(args.x), static_cast<T*>(args.y),
                          inverse_temperature<Acc<T>>(args.temperature), args.log};
    run_pass(stream, pass, args);
  });
}

}  // namespace mxops::cuda
