// A checked view of a CSR pattern, and its division into equal shares of work.
#pragma once

#include <limits>

#include "cpu/parallel.h"
#include "cpu/simd/memory.h"
#include "kernel/sparse.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

// Work is counted in vectors: an entry or a row costs those of the dense row it touches, and a few more.
inline constexpr int64_t kSparseGrain = 16384;

inline constexpr int64_t kEntriesAhead = 32;

template <class T>
int64_t entry_cost(int64_t width) {
  return 2 + ceil_div(width, kLanes<T>);
}

template <class Index>
struct Pattern {
  const Index *crow, *col;
  int64_t rows, columns, entries, longest_row;

  // Checks the offsets. Columns are checked where they are read.
  explicit Pattern(const CsrPattern& raw)
      : crow(static_cast<const Index*>(raw.crow)),
        col(static_cast<const Index*>(raw.col)),
        rows(raw.rows),
        columns(raw.columns),
        entries(raw.entries) {
    using Unsigned = typename AllLanes<Index>::Bits;
    Vec<Index> longest{}, signs{};
    for_each_vector<Index>(0, rows, [&](int64_t i, auto extent) {
      const auto next = load(crow + i + 1, extent),
                 length = Vec<Index>(Unsigned(next) - Unsigned(load(crow + i, extent)));
      longest = max(longest, length);
      signs |= length | next;
    });
    if (crow[0] != 0 || crow[rows] != entries || min_lane(signs) < 0) throw MalformedCsr{};
    longest_row = max_lane(longest);
  }

  MXOPS_INLINE int64_t column(int64_t entry) const {
    const int64_t index = col[entry];
    if (__builtin_expect(uint64_t(index) >= uint64_t(columns), 0)) throw MalformedCsr{};
    return index;
  }

  // Asks for the row that a later entry will pick from `dense`. The index is not trusted, and need not be.
  MXOPS_INLINE void fetch_ahead(int64_t entry, const void* dense, int64_t row_bytes, int64_t byte = 0) const {
    prefetch(dense, uint64_t(col[entry + kEntriesAhead]) * row_bytes + byte);
  }

  // The entries before this one may fetch ahead, which pays once the dense rows outgrow the nearer caches.
  int64_t fetches_until(int64_t row_bytes) const {
    return double(columns) * row_bytes > (1 << 19) ? entries - kEntriesAhead : 0;
  }

  void check_columns(int64_t begin, int64_t end) const {
    const Index last = min<int64_t>(columns - 1, std::numeric_limits<Index>::max());
    Vec<Index> bad{};
    for_each_vector<Index>(begin, end, [&](int64_t i, auto extent) {
      const auto index = load(col + i, extent);
      bad |= (index < 0) | (index > last);
    });
    if (movemask(bad)) throw MalformedCsr{};
  }

  // The first row at which the rows and entries before it number `work` or more.
  int64_t row_at_work(int64_t work) const {
    int64_t low = 0, high = rows;
    while (low < high) {
      const int64_t middle = low + (high - low) / 2;
      crow[middle] + middle < work ? low = middle + 1 : high = middle;
    }
    return low;
  }

  // Calls `f(row, first entry, end)` for each row's share of the entries [begin, end).
  template <class F>
  MXOPS_INLINE void for_row_pieces(int64_t begin, int64_t end, F f) const {
    for (int64_t row = std::upper_bound(crow, crow + rows, begin) - crow - 1; begin < end; ++row) {
      const int64_t stop = min<int64_t>(crow[row + 1], end);
      if (stop > begin) f(row, begin, stop);
      begin = stop;
    }
  }
};

// Calls `f(T{}, pattern)` with the types that `dtype` and `raw` name.
template <class F>
void visit_csr(DType dtype, const CsrPattern& raw, F f) {
  visit_float(dtype, [&](auto value) {
    raw.index_type == DType::int32 ? f(value, Pattern<int32_t>(raw)) : f(value, Pattern<int64_t>(raw));
  });
}

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
