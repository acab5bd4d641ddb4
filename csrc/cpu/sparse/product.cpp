// CSR times dense, and the sampled product that gives the stored values' gradient.
#include <vector>

#include "cpu/sparse/pattern.h"

namespace mxops::cpu {
namespace {

// Longer rows are summed in pieces of this length, which threads can share and which bounds the rounding
// error.
constexpr int64_t kPiece = 4096;

template <bool Fetches = false, class T, class Index>
MXOPS_INLINE Acc<T> gathered_dot(const Pattern<Index>& pattern, const T* values, const T* b, int64_t pitch,
                                 int64_t begin, int64_t end) {
  const auto term = [&](int64_t e) {
    if (Fetches) pattern.fetch_ahead(e, b, pitch * sizeof(T));
    return load_one(values + e) * load_one(b + pattern.column(e) * pitch);
  };
  Acc<T> even = 0, odd = 0;
  for (; begin + 2 <= end; begin += 2) {
    even += term(begin);
    odd += term(begin + 1);
  }
  return begin < end ? even + odd + term(begin) : even + odd;
}

// With so little work for each entry, the loop needs a function, and so the registers, to itself.
template <class T, class Index>
MXOPS_HOT __attribute__((noinline)) void matrix_vector(const Pattern<Index>& shared, const T* values,
                                                       const T* b, int64_t first, int64_t last, Acc<T>* out) {
  const Pattern<Index> pattern = shared;
  const int64_t fetch_until = pattern.fetches_until(sizeof(T));
  for (int64_t row = first; row < last; ++row) {
    const int64_t begin = pattern.crow[row], end = pattern.crow[row + 1];
    if (end - begin > kPiece) continue;
    out[row] = end <= fetch_until ? gathered_dot<true>(pattern, values, b, 1, begin, end)
                                  : gathered_dot(pattern, values, b, 1, begin, end);
  }
}

template <class T, class Index>
class RowProduct {
  using A = Acc<T>;
  using V = Vec<A>;
  static constexpr int kWidth = kLanes<T>;

 public:
  RowProduct(const CsrProduct& args, Pattern<Index> pattern)
      : pattern_(pattern),
        values_(static_cast<const T*>(args.values)),
        b_(static_cast<const T*>(args.b.data)),
        pitch_(args.b.pitch),
        width_(args.width),
        out_(static_cast<A*>(args.out)),
        fetch_until_(pattern.fetches_until(pitch_ * sizeof(T))) {}

  void run() const {
    if (width_ == 0) return pattern_.check_columns(0, pattern_.entries);
    const int64_t grain = grain_for(kSparseGrain, entry_cost<T>(width_));
    parallel_for(pattern_.entries + pattern_.rows, grain, [&](int64_t begin, int64_t end) {
      short_rows(pattern_.row_at_work(begin), pattern_.row_at_work(end));
    });
    if (pattern_.longest_row > kPiece) long_rows(grain);
  }

 private:
  MXOPS_HOT void short_rows(int64_t first, int64_t last) const {
    const RowProduct self = *this;  // so that no store can seem to change the members
    const Index* crow = pattern_.crow;
    if (pitch_ == 0) pattern_.check_columns(crow[first], crow[last]);
    if (width_ == 1 && pitch_ == 1) return matrix_vector(self.pattern_, values_, b_, first, last, out_);
    for (int64_t row = first; row < last; ++row) {
      if (crow[row + 1] - crow[row] <= kPiece)
        self.piece(crow[row], crow[row + 1], self.out_ + row * self.width_);
    }
  }

  void long_rows(int64_t grain) const {
    struct Piece {
      int64_t row, begin, end;
    };
    std::vector<Piece> pieces;
    for (int64_t row = 0; row < pattern_.rows; ++row) {
      const int64_t begin = pattern_.crow[row], end = pattern_.crow[row + 1];
      if (end - begin <= kPiece) continue;
      for (int64_t at = begin; at < end; at += kPiece) pieces.push_back({row, at, min(at + kPiece, end)});
      std::fill_n(out_ + row * width_, width_, A{});
    }
    const int64_t count = pieces.size();
    const Scratch<A> sums(count * width_);
    parallel_for(count, grain_for(grain, kPiece), [&](int64_t begin, int64_t end) MXOPS_HOT {
      for (int64_t i = begin; i < end; ++i) piece(pieces[i].begin, pieces[i].end, &sums[i * width_]);
    });
    for (int64_t i = 0; i < count; ++i) {
      A* out = out_ + pieces[i].row * width_;
      for_each_vector<A>(0, width_, [&](int64_t j, auto extent) {
        store(out + j, load(out + j, extent) + load(&sums[i * width_ + j], extent), extent);
      });
    }
  }

  // The sum over entries [begin, end) of the value times its row of b.
  MXOPS_INLINE void piece(int64_t begin, int64_t end, A* out) const {
    if (width_ == 1) {
      *out = pitch_ == 0 ? repeated_dot(begin, end) : gathered_dot(pattern_, values_, b_, pitch_, begin, end);
    } else if (width_ < kWidth) {
      const Partial part{int(width_)};
      V sum{};
      for (int64_t e = begin; e < end; ++e) {
        if (e < fetch_until_) fetch(e, 0), fetch(e, width_ - 1);
        sum = fma(splat(load_one(values_ + e)), load(b_ + pattern_.column(e) * pitch_, part), sum);
      }
      store(out, sum, part);
    } else {
      for (int64_t left = 0; left < width_; left += 8 * kWidth) strip_from<8>(begin, end, left, out);
    }
  }

  MXOPS_INLINE void fetch(int64_t entry, int64_t place) const {
    pattern_.fetch_ahead(entry, b_, pitch_ * sizeof(T), place * sizeof(T));
  }

  MXOPS_INLINE A repeated_dot(int64_t begin, int64_t end) const {
    if (begin == end) return 0;
    const V repeated = splat(load_one(b_));
    return sum_vectors<T>(end - begin, [&](int64_t i, auto extent) {
      return fill_rest(load(values_ + begin + i, extent) * repeated, extent, 0);
    });
  }

  // Up to `Vectors` vectors of columns from `left` on, summed in registers.
  template <int Vectors>
  MXOPS_INLINE void strip_from(int64_t begin, int64_t end, int64_t left, A* out) const {
    if constexpr (Vectors > 1) {
      if (width_ - left <= (Vectors - 1) * kWidth) return strip_from<Vectors - 1>(begin, end, left, out);
    }
    // A ragged last vector moves back to overlap its neighbour, which computes the same sums.
    const int64_t last = min(left + (Vectors - 1) * kWidth, width_ - kWidth);
    const auto place = [&](int v) { return v + 1 < Vectors ? left + v * kWidth : last; };
    const bool straddles = (reinterpret_cast<uintptr_t>(b_) | pitch_ * sizeof(T)) % 64;
    V sums[Vectors] = {};
    for (int64_t e = begin; e < end; ++e) {
      if (e < fetch_until_) {
#pragma GCC unroll 8
        for (int j = 0; j < Vectors * kWidth; j += 64 / sizeof(T)) fetch(e, left + j);
        if (straddles) fetch(e, last + kWidth - 1);
      }
      const T* row = b_ + pattern_.column(e) * pitch_;
      const V value = splat(load_one(values_ + e));
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) sums[v] = fma(value, load(row + place(v)), sums[v]);
    }
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) store(out + place(v), sums[v]);
  }

  Pattern<Index> pattern_;
  const T *values_, *b_;
  int64_t pitch_, width_;
  A* out_;
  int64_t fetch_until_;
};

template <class T, class Index>
MXOPS_HOT void sampled_dot(CsrSampledDot args, Pattern<Index> pattern, int64_t begin, int64_t end) {
  auto* out = static_cast<Acc<T>*>(args.out);
  pattern.for_row_pieces(begin, end, [&](int64_t row, int64_t first, int64_t stop) {
    const T* left = static_cast<const T*>(args.left.data) + row * args.left.pitch;
    for (int64_t e = first; e < stop; ++e) {
      const T* right = static_cast<const T*>(args.right.data) + pattern.column(e) * args.right.pitch;
      const auto term = [&](int64_t i, auto extent) {
        return load(left + i, extent) * load(right + i, extent);
      };
      out[e] = args.width == 1 ? load_one(left) * load_one(right) : sum_vectors<T>(args.width, term);
    }
  });
}

}  // namespace

void run(Target, const CsrDot& args) {
  visit_csr(args.dtype, args.pattern, [&]<class T, class Index>(T, Pattern<Index> pattern) {
    RowProduct<T, Index>(args, pattern).run();
  });
}

void run(Target, const CsrSampledDot& args) {
  visit_csr(args.dtype, args.pattern, [&]<class T>(T, auto pattern) {
    parallel_for(pattern.entries, grain_for(kSparseGrain, entry_cost<T>(args.width)),
                 [&](int64_t begin, int64_t end) { sampled_dot<T>(args, pattern, begin, end); });
  });
}

}  // namespace mxops::cpu
