// Sums, means and extremes of the rows that an index sends to one place, without atomics. The order of every
// sum follows from the shapes and the index, never from the number of threads.
#include "cpu/broadcast/math.h"
#include "cpu/segments.h"
#include "kernel/rows.h"

namespace mxops::cpu {
namespace {

constexpr int64_t kGrain = 1 << 14;  // entries
constexpr int64_t kNarrow = 7;       // up to this width, sorting costs more than it saves

template <Binary Op, class A>
constexpr A kNeutral =
    Op == Binary::add ? A(-0.0) : std::numeric_limits<A>::infinity() * (Op == Binary::maximum ? -1 : 1);

template <Binary Op, class A>
MXOPS_INLINE A combine(A so_far, A value) {
  if (Op == Binary::add) return so_far + value;
  const A extreme = Op == Binary::maximum ? max(value, so_far) : min(value, so_far);
  return __builtin_expect(value != value, 0) ? value : extreme;
}

// The entries in order of their target rows, and otherwise as they came.
struct Sorted {
  static constexpr int64_t kAhead = 12;
  Scratch<int32_t> starts, entries;

  explicit Sorted(const ScatterRows& args) : starts(args.rows + 1), entries(args.entries + kAhead) {
    const int64_t rows = args.rows;
    const int64_t chunks = std::clamp<int64_t>(args.entries / max(2 * rows, kGrain), 1, max_threads());
    const Scratch<int32_t> cursors(chunks * rows);
    const auto for_each_entry = [&](auto f) {
      parallel_for(chunks, 1, [&](int64_t begin, int64_t end) {
        for (int64_t chunk = begin; chunk < end; ++chunk) {
          int32_t* own = &cursors[chunk * rows];
          const int64_t last = args.entries * (chunk + 1) / chunks;
          for (int64_t e = args.entries * chunk / chunks; e < last; ++e) f(own[args.index[e]], e);
        }
      });
    };
    std::fill_n(cursors.data(), chunks * rows, 0);
    for_each_entry([](int32_t& count, int64_t) { ++count; });
    int32_t total = 0;
    for (int64_t row = 0; row < rows; ++row) {
      starts[row] = total;
      for (int64_t chunk = 0; chunk < chunks; ++chunk)
        total += std::exchange(cursors[chunk * rows + row], total);
    }
    starts[rows] = total;
    for_each_entry([to = entries.data()](int32_t& cursor, int64_t e) { to[cursor++] = e; });
    std::fill_n(&entries[total], kAhead, 0);
  }
};

template <class T, Binary Op>
struct WideRows {
  using State = Acc<T>;
  const ScatterRows& args;
  const int32_t* entries;
  int64_t size;

  T* target(int64_t row) const { return static_cast<T*>(args.target) + row * size; }

  void clear(State* state) const { std::fill_n(state, round_up(size, kLanes<T>), kNeutral<Op, State>); }

  MXOPS_HOT void open(int64_t row, State* state) const {
    if (!args.includes_target) return clear(state);
    const T* from = target(row);
    for_each_vector<T>(0, size, [&](int64_t j, auto extent) { store(state + j, load(from + j, extent)); });
  }

  __attribute__((noinline, flatten)) void add(State* state, int64_t begin, int64_t end) const {
    const auto* source = static_cast<const T*>(args.source);
    const int64_t width = size;
    for (const int32_t *entry = entries + begin, *last = entries + end; entry < last; ++entry) {
      prefetch_row(source, entry[Sorted::kAhead], width * sizeof(T));
      const T* from = source + *entry * width;
      for_each_vector<T>(0, width, [&](int64_t j, auto extent) {
        store(state + j, apply<Op>(load(state + j), load(from + j, extent)));
      });
    }
  }

  void merge(State* state, const State* later) const {
    for (int64_t j = 0; j < size; ++j) state[j] = combine<Op>(state[j], later[j]);
  }

  MXOPS_HOT void close(int64_t row, int64_t count, const State* state) const {
    const bool is_mean = args.reduction == Reduction::mean;
    const auto divisor = splat(State(count + args.includes_target));
    T* to = target(row);
    for_each_vector<T>(0, size, [&](int64_t j, auto extent) {
      store(to + j, is_mean ? load(state + j) / divisor : load(state + j), extent);
    });
  }
};

// Runs of entries, called layers, each go to a table of their own, which has a count beside each row.
template <class T, Binary Op>
void scatter_narrow(const ScatterRows& args) {
  using A = Acc<T>;
  const int64_t rows = args.rows, width = args.width, pitch = width + 1;
  int64_t layers = 1;
  while (layers < 32 && 2 * layers * max(4 * rows, kGrain) <= args.entries) layers *= 2;
  const Scratch<A> tables(layers * rows * pitch);
  const auto count_in = [&](const A* row) { return load_bytes<IntOf<T>>(row + width); };
  parallel_for(layers, 1, [&](int64_t begin, int64_t end) MXOPS_HOT {
    for (int64_t layer = begin; layer < end; ++layer) {
      A* table = &tables[layer * rows * pitch];
      std::fill_n(table, rows * pitch, kNeutral<Op, A>);
      for (int64_t row = 0; row < rows; ++row) table[row * pitch + width] = 0;
      const auto add_entries = [&, index = args.index](auto width) {
        const int64_t first = args.entries * layer / layers, last = args.entries * (layer + 1) / layers;
        const T* from = static_cast<const T*>(args.source) + first * width;
        for (int64_t e = first; e < last; ++e, from += width) {
          A* to = table + index[e] * (width + 1);
          for (int64_t j = 0; j < width; ++j) to[j] = combine<Op>(to[j], load_one(from + j));
          const IntOf<T> count = load_bytes<IntOf<T>>(to + width) + 1;
          __builtin_memcpy(to + width, &count, sizeof(count));
        }
      };
      width == 1 ? add_entries(std::integral_constant<int64_t, 1>{}) : add_entries(width);
    }
  });
  parallel_for(rows, grain_for(kGrain, layers * width), [&](int64_t begin, int64_t end) MXOPS_HOT {
    for (int64_t row = begin; row < end; ++row) {
      const A* first = &tables[row * pitch];
      int64_t count = 0;
      for (int64_t layer = 0; layer < layers; ++layer) count += count_in(first + layer * rows * pitch);
      for (int64_t j = 0; count && j < width; ++j) {
        T* to = static_cast<T*>(args.target) + row * width + j;
        A value = args.includes_target ? load_one(to) : kNeutral<Op, A>;
        for (int64_t layer = 0; layer < layers; ++layer)
          value = combine<Op>(value, first[layer * rows * pitch + j]);
        if (args.reduction == Reduction::mean) value /= A(count + args.includes_target);
        store(to, splat(value), Partial{1});
      }
    }
  });
}

template <class T, Binary Op>
void scatter(const ScatterRows& args) {
  if (args.width <= kNarrow) return scatter_narrow<T, Op>(args);
  const Sorted sorted(args);
  fold_segments(sorted.starts.data(), args.rows, WideRows<T, Op>{args, sorted.entries.data(), args.width});
}

}  // namespace

void run(Target, const ScatterRows& args) {
  visit_float(args.dtype, [&]<class T>(T) {
    if (args.reduction == Reduction::max) return scatter<T, Binary::maximum>(args);
    if (args.reduction == Reduction::min) return scatter<T, Binary::minimum>(args);
    scatter<T, Binary::add>(args);
  });
}

}  // namespace mxops::cpu
