// Softmax along contiguous rows, with vectors that lie within a row.
//
// A row takes three passes: for its maximum, for its exponentials and their sum, and for its results. The
// first waits on loads, the second on arithmetic and the third on stores, so one loop makes all three, each
// for a different row. Whether passes run together or alone changes no result.
#pragma once

#include "cpu/softmax/math.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

template <class T, bool Log>
class RowSoftmax {
  using A = Acc<T>;
  using V = Vec<A>;
  using Group = Interleaved<V>;
  static constexpr int kWidth = kLanes<T>, kStep = kInterleave * kWidth, kLine = 64 / sizeof(T);
  static constexpr A kPastLength = Log ? -kInfinity<A> : 0;
  // Beyond this, a row and its exponentials outgrow the second-level cache.
  static constexpr int64_t kLongestHeld = (1 << 18) / sizeof(A);

 public:
  explicit RowSoftmax(const Softmax& args)
      : args_(args),
        x_(static_cast<const T*>(args.x)),
        y_(static_cast<T*>(args.y)),
        n_(args.shape.n),
        chunks_(ceil_div(n_, kRowChunk)),
        shift_(args) {}

  void run() const {
    const int64_t rows = args_.shape.outer;
    if (chunks_ > 1 && (n_ > kLongestHeld || rows < 4 * max_threads() || !shares_evenly(rows)))
      return by_chunks();
    parallel_for(rows, grain_for(kSoftmaxGrain, n_),
                 [&](int64_t begin, int64_t end) { whole_rows(begin, end); });
  }

 private:
  static MXOPS_INLINE Group load_group(const T* x) {
    return Group::of([&](int v) { return load(x + v * kWidth); });
  }

  static MXOPS_INLINE void prefetch_group(const T* at, int64_t bytes) {
#pragma GCC unroll 4
    for (size_t line = 0; line < kStep * sizeof(T); line += 64) prefetch(at, bytes + line);
  }

  static MXOPS_INLINE V maxima(const T* x, int64_t n) {
    return fold_vectors<T>(n, splat(kLowest<A>), max<V>, [&](int64_t i, auto extent) {
      return fill_rest(load(x + i, extent), extent, kLowest<A>);
    });
  }

  // The sum of a span's exponentials, which also go to `keep(i, vector, extent)`. `beside(i)` is other work.
  static MXOPS_INLINE A exp_sum(const T* x, int64_t n, A top, Shift<A> shift, auto keep, auto beside) {
    const V tops = splat(top);
    V sum{};
    int64_t i = 0;
    const auto start = [&](int64_t at) {
      return start_exp<kUnderflow<Log>>(shift(load_group(x + at), tops));
    };
    const auto finish = [&](const auto& pending) {
      beside(i);
      const Group e = pending.finish();
      e.for_each([&](int v, V part) { keep(i + v * kWidth, part, Full{}); });
      sum += e.sum();
      i += kStep;
    };
    if (n >= kStep) {
      auto pending = start(0);
      while (i + 2 * kStep <= n) finish(std::exchange(pending, start(i + kStep)));
      finish(pending);
    }
    for_each_vector<T>(i, n, [&](int64_t at, auto extent) {
      const V e = fill_rest(exp_nonpositive<kUnderflow<Log>>(shift(load(x + at, extent), tops)), extent, 0);
      keep(at, e, extent);
      sum += e;
    });
    return sum_lanes(sum);
  }

  // Replaces each chunk's maximum and sum, `step` apart, with the two numbers that its results need.
  void combine(A* tops, A* sums, int64_t step) const {
    A top = kLowest<A>;
    for (int64_t c = 0; c < chunks_; ++c) top = max(tops[c * step], top);
    const Scratch<double> weights(chunks_ + kLanes<double>);
    for (int64_t c = 0; c < chunks_; ++c) weights[c] = (double(tops[c * step]) - top) * shift_.scale;
    for_each_vector<double>(0, chunks_, [&](int64_t c, auto extent) {
      store(&weights[c], exp_nonpositive<kUnderflow<Log>>(load(&weights[c], extent)));
    });
    double sum = 0;
    for (int64_t c = 0; c < chunks_; ++c) sum += sums[c * step] * weights[c];
    if (sum == 0) sum = NAN;
    const double common = Log ? std::log(sum) : 1 / sum;
    for (int64_t c = 0; c < chunks_; ++c) {
      if (Log) tops[c * step] = top;
      sums[c * step] = Log ? common : weights[c] * common;
    }
  }

  // A batch is a few short rows, or the chunks of one long row. These are its spans.
  static constexpr int kMostSpans = 32;
  static_assert(kLongestHeld <= kMostSpans * kRowChunk);
  struct Stats {
    A coming_tops[kMostSpans], tops[kMostSpans], sums[kMostSpans];
  };

  // Only whole cache lines can stream, so the end of a span waits here for the start of the next.
  struct Seam {
    alignas(64) T held[kStep + 3 * kLine];
    T* start = nullptr;
    int64_t count = 0;

    void store_as_usual() { std::copy_n(held, std::exchange(count, 0), start); }
  };

  // Sums `count` adjacent spans from `at` on. Meanwhile it writes those that lie `lag` elements before them,
  // from `kept`, and finds the maxima of those as far after them.
  template <bool Streams>
  MXOPS_HOT __attribute__((noinline)) void together(int64_t at, int64_t lag, int64_t size, int count, A* kept,
                                                    Stats& stats, int span, Seam& seam) const {
    const Shift<A> shift = shift_;
    const T* x = x_ + at;
    T* y = y_ + at - lag;
    const int64_t rest = uint64_t(size) % kStep, pitch = Log ? 0 : round_up(size, kWidth);
    for (const int end = span + count; span < end; ++span, x += size, y += size, kept += pitch) {
      const V old_top = splat(stats.tops[span]), factor = splat(stats.sums[span]);
      const auto result = [&](int64_t i, auto extent) {
        return normalise<Log>(Log ? shift(load(x - lag + i, extent), old_top) : load(kept + i, extent),
                              factor);
      };
      const auto write = [&](int64_t i, auto extent) { store(y + i, result(i, extent), extent); };
      // The ends go first, since the loop overwrites the exponentials.
      const int64_t head =
          Streams ? min<int64_t>(size, -reinterpret_cast<uintptr_t>(y) / sizeof(T) % kLine) : 0;
      const int64_t body = (size - head) & -int64_t(Streams ? max(kStep, kLine) : kStep);
      const auto hold = [&](int64_t from, int64_t to) {
        T* place = seam.held + seam.count;
        for_each_vector<T>(from, to,
                           [&](int64_t i, auto extent) { store(place + (i - from), result(i, extent)); });
        seam.count += to - from;
      };
      if constexpr (Streams) {
        seam.count ? hold(0, head) : for_each_vector<T>(0, head, write);
        if (seam.count % kLine == 0) {
          for (int64_t i = 0; i < seam.count; i += kWidth) stream(seam.start + i, load(seam.held + i));
          seam.count = 0;
          seam.start = y + head + body;
          hold(head + body, size);
        }
      } else {
        for_each_vector<T>(body, size, write);
      }

      V coming_top = splat(kLowest<A>);
      stats.tops[span] = stats.coming_tops[span];
      stats.sums[span] = exp_sum(x, size, stats.tops[span], shift, keep_in(kept), [&](int64_t i) {
        prefetch_group(x + lag + i, 2048);
        if (!Streams) prefetch_group(y + i, 1024);
        const Group next = load_group(x + lag + i);
        coming_top = max(coming_top, max(next.part[0], next.part[1]));
        if (Streams && i >= body) return;
        const Group results = Group::of([&](int v) { return result(head + i + v * kWidth, Full{}); });
        results.for_each([&](int v, V part) {
          Streams ? stream(y + head + i + v * kWidth, part) : store(y + i + v * kWidth, part);
        });
      });
      if (rest) coming_top = max(coming_top, maxima(x + lag + size - rest, rest));
      stats.coming_tops[span] = max_lane(coming_top);
    }
  }

  // The same for a batch at either end of a thread's rows [begin, end), and for rows with a length.
  MXOPS_HOT __attribute__((noinline)) void in_turn(int64_t first, int64_t batch, int64_t begin, int64_t end,
                                                   A* exponentials, Stats& stats) const {
    const Shift<A> shift = shift_;
    const auto each_span = [&](int64_t from, auto pass) {
      int span = 0;
      for (int64_t row = from; from >= begin && row < min(from + batch, end); ++row) {
        for (int64_t chunk = 0; chunk < chunks_; ++chunk, ++span) {
          const int64_t place = (row - from) * round_up(n_, kWidth) + chunk * kRowChunk;
          pass(RowChunk(args_, row, chunk), exponentials + (Log ? 0 : place), span);
        }
      }
    };
    each_span(first - batch, [&](RowChunk part, const A* kept, int span) {
      const V top = splat(stats.tops[span]), factor = splat(stats.sums[span]);
      const T* x = x_ + part.offset;
      T* y = y_ + part.offset;
      for_each_vector<T>(0, part.live, [&](int64_t i, auto extent) {
        const V v = Log ? shift(load(x + i, extent), top) : load(kept + i);
        store(y + i, normalise<Log>(v, factor), extent);
      });
      fill(y, part.live, part.size, kPastLength);
    });
    each_span(first, [&](RowChunk part, A* kept, int span) {
      stats.tops[span] = stats.coming_tops[span];
      stats.sums[span] = exp_sum_alone(part.offset, part.live, stats.tops[span], batch * n_, keep_in(kept));
    });
    each_span(first + batch, [&](RowChunk part, A*, int span) {
      stats.coming_tops[span] = max_lane(maxima(x_ + part.offset, part.live));
    });
  }

  static MXOPS_INLINE auto keep_in(A* kept) {
    return [kept](int64_t i, V e, auto) {
      if (!Log) store(kept + i, e);
    };
  }

  // Each pass is a batch ahead of the next, so that none waits for a short row's reductions.
  void whole_rows(int64_t begin, int64_t end) const {
    const int64_t pitch = round_up(n_, kWidth), batch = std::clamp<int64_t>(1024 / pitch, 1, kMostSpans);
    const bool streams = args_.bypass_cache && sizeof(T) > 2 && (n_ % kStep == 0 || n_ >= 16 * kLine);
    const auto fused = streams ? &RowSoftmax::together<(sizeof(T) > 2)> : &RowSoftmax::together<false>;
    // A load waits for any recent store to the same place in another page, so these keep half a page apart.
    const Scratch<A> room(Log ? 0 : min(batch, end - begin) * pitch + 4096 / sizeof(A));
    const uintptr_t gap =
        reinterpret_cast<uintptr_t>(y_ + begin * n_) + 2048 - reinterpret_cast<uintptr_t>(room.data());
    A* kept = room.data() + (Log ? 0 : (gap & 0xFC0) / sizeof(A));
    Stats stats{};
    Seam seam;
    for (int64_t first = begin - batch; first < end + batch; first += batch) {
      if (first - batch < begin || first + 2 * batch > end || args_.length) {
        in_turn(first, batch, begin, end, kept, stats);
      } else if (chunks_ == 1) {
        (this->*fused)(first * n_, batch * n_, n_, batch, kept, stats, 0, seam);
      } else {
        const int64_t whole = chunks_ - 1, left = whole * kRowChunk;
        (this->*fused)(first * n_, n_, kRowChunk, whole, kept, stats, 0, seam);
        (this->*fused)(first * n_ + left, n_, n_ - left, 1, kept + (Log ? 0 : left), stats, whole, seam);
      }
      if (first < begin || first >= end) continue;
      if (chunks_ > 1) {
        combine(stats.tops, stats.sums, 1);
      } else {
        for (int64_t i = 0; i < min(batch, end - first); i += kWidth)
          store(stats.sums + i, normaliser<Log>(load(stats.sums + i)));
      }
    }
    seam.store_as_usual();
    if (streams) finish_streaming();
  }

  // Alone, this is the pass with time to spare for memory.
  MXOPS_INLINE A exp_sum_alone(int64_t at, int64_t n, A top, int64_t ahead, auto keep) const {
    return exp_sum(x_ + at, n, top, shift_, keep, [x = x_ + at, y = y_ + at, ahead](int64_t i) {
      prefetch_group(x + i, ahead * sizeof(T));
      prefetch_group(y + i, 0);
    });
  }

  void by_chunks() const {
    // Exponentials wait in the output where it can hold them exactly. Half types compute them twice.
    constexpr bool kKeep = !Log && std::is_same_v<T, A>;
    const auto gather = [&](int64_t row, int64_t chunk, A* stats) MXOPS_HOT {
      const RowChunk part(args_, row, chunk);
      T* y = y_ + part.offset;
      stats[0] = max_lane(maxima(x_ + part.offset, part.live));
      stats[1] = exp_sum_alone(part.offset, part.live, stats[0], kRowChunk, [&](int64_t i, V e, auto extent) {
        if constexpr (kKeep) store(y + i, e, extent);
      });
    };
    const auto finish = [&](int64_t row, int64_t chunk, const A* stats) MXOPS_HOT {
      const RowChunk part(args_, row, chunk);
      const Shift<A> shift = shift_;
      const V top = splat(stats[2 * chunk]), factor = splat(stats[2 * chunk + 1]);
      const T* x = x_ + part.offset;
      T* y = y_ + part.offset;
      for_each_vector<T>(0, part.live, [&](int64_t i, auto extent) {
        const V v = kKeep ? load(y + i, extent) : shift(load(x + i, extent), top);
        store(y + i, normalise<Log>(kKeep || Log ? v : exp_nonpositive<kUnderflow<Log>>(v), factor), extent);
      });
      fill(y, part.live, part.size, kPastLength);
    };
    in_two_passes<A>(
        args_.shape.outer, chunks_, 2, kSoftmaxGrain / kRowChunk, gather,
        [&](A* stats) { combine(stats, stats + 1, 2); }, finish);
  }

  const Softmax& args_;
  const T* x_;
  T* y_;
  int64_t n_, chunks_;
  Shift<A> shift_;
};

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
