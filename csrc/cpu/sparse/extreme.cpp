// CSR times dense, with the largest or the smallest term in place of the sum.
#include "cpu/segments.h"
#include "cpu/sparse/pattern.h"

namespace mxops::cpu {
namespace {

// The state is a row of extremes, and then one of their entries. A minimum is the maximum of the negated
// terms.
template <class T>
struct Extremes {
  using State = Acc<T>;
  using Entry = IntOf<T>;
  const CsrExtreme& args;
  Pattern<int64_t> pattern;
  int64_t half = round_up(args.width, kLanes<T>), size = 2 * half;
  State sign = args.largest ? 1 : -1;

  MXOPS_INLINE void take(State* state, Vec<State> terms, Mask<T> entries) const {
    const Vec<State> best = load(state);
    const auto wins = (terms > best) | (terms != terms);
    store(state + half, Vec<State>(wins ? entries : Mask<T>(load(state + half))));
    store(state, wins ? terms : best);
  }

  void clear(State* state) const {
    std::fill_n(state, half, -std::numeric_limits<State>::infinity());
    for (int64_t j = 0; j < half; j += kLanes<T>)
      store(state + half + j, Vec<State>(splat(Entry(pattern.entries))));
  }

  void open(int64_t, State* state) const { clear(state); }

  __attribute__((noinline, flatten)) void add(State* state, int64_t begin, int64_t end) const {
    const Extremes self = *this;  // so that no store can seem to change the members
    const auto* b = static_cast<const T*>(args.b);
    const int64_t width = args.width;
    for (int64_t e = begin; e < end; ++e) {
      prefetch_row(b, pattern.col[min(e + 8, pattern.entries - 1)], width * sizeof(T));
      const T* from = b + pattern.column(e) * width;
      const auto factor = splat(sign * load_one(static_cast<const T*>(args.values) + e));
      for_each_vector<T>(0, width, [&](int64_t j, auto extent) {
        self.take(state + j, factor * load(from + j, extent), splat(Entry(e)));
      });
    }
  }

  void merge(State* state, const State* later) const {
    for (int64_t j = 0; j < half; j += kLanes<T>)
      take(state + j, load(later + j), Mask<T>(load(later + half + j)));
  }

  MXOPS_HOT void close(int64_t row, int64_t, const State* state) const {
    const int64_t width = args.width;
    T* to = static_cast<T*>(args.out) + row * width;
    for_each_vector<T>(0, width,
                       [&](int64_t j, auto extent) { store(to + j, load(state + j) * sign, extent); });
    if (!args.winners) return;
    int64_t* winners = args.winners + row * width;
    for (int64_t j = 0; j < width; ++j) winners[j] = load_bytes<Entry>(state + half + j);
  }
};

}  // namespace

void run(Target, const CsrExtreme& args) {
  const Pattern<int64_t> pattern(args.pattern);
  visit_float(args.dtype,
              [&]<class T>(T) { fold_segments(pattern.crow, pattern.rows, Extremes<T>{args, pattern}); });
}

}  // namespace mxops::cpu
