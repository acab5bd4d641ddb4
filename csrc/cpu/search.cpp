// Exact nearest neighbours in one pass over the corpus for each group of queries.
//
// Every reported score comes from `score`, so it does not depend on the other queries or on the threads. For
// more than a few queries, a matrix product first rules out the rows that cannot win even with all of its
// rounding error in their favour. That also keeps the cancellation in |q|^2 - 2 q.c + |c|^2 out of the
// results.
#include "kernel/search.h"

#include <cmath>
#include <vector>

#include "cpu/order.h"
#include "cpu/parallel.h"
#include "cpu/product/pack.h"
#include "machine/policy.h"

namespace mxops::cpu {
namespace {

constexpr int64_t kFewQueries = 3;
constexpr int64_t kGrain = 1 << 17;                         // multiplications
constexpr int64_t kMostQueries = 512, kMostHits = 1 << 18;  // of a group

template <class S>
struct Hit {
  IntOf<S> key;
  S value;
  int64_t index;

  // Better ones come first.
  bool operator<(const Hit& other) const { return key != other.key ? key > other.key : index < other.index; }
};

// One thread's best hits for one query, as a heap with the worst on top. Indices arrive in rising order.
template <class S>
struct Best {
  std::vector<Hit<S>> hits;
  IntOf<S> bar = std::numeric_limits<IntOf<S>>::min();  // below every key, until there are `k`

  __attribute__((noinline)) void insert(Hit<S> hit, size_t k) {
    if (hits.size() < k) {
      hits.push_back(hit);
      if (hits.size() < k) return;
      std::make_heap(hits.begin(), hits.end());
    } else {
      size_t hole = 0;
      for (size_t child; (child = 2 * hole + 1) < k; hole = child) {
        child += child + 1 < k && hits[child] < hits[child + 1];
        if (!(hit < hits[child])) break;
        hits[hole] = hits[child];
      }
      hits[hole] = hit;
    }
    bar = hits[0].key;
  }
};

template <class T>
MXOPS_INLINE Acc<T> dot(const auto* a, const T* b, int64_t depth) {
  return sum_vectors<T>(depth,
                        [&](int64_t i, auto extent) { return load(a + i, extent) * load(b + i, extent); });
}

template <class S>
class Group {
  static constexpr int kWidth = kLanes<S>, kPanel = kTileVectors * kWidth;
  static constexpr S kNaN = std::numeric_limits<S>::quiet_NaN();

 public:
  Group(const Search& args, int64_t first, int64_t count)
      : args_(args),
        depth_(args.depth),
        first_(first),
        count_(count),
        padded_(round_up(count, kPanel)),
        queries_(static_cast<const S*>(args.query) + first * depth_),
        error_((depth_ + 16) * std::numeric_limits<S>::epsilon()),
        order_{args.metric == Metric::l2 ? -1 : 0},
        squares_(count),
        weights_(padded_),
        panels_(count > kFewQueries ? padded_ * depth_ : 0) {
    std::fill_n(weights_.data(), padded_, 1);
    for (int64_t q = 0; q < count; ++q) {
      squares_[q] = dot(query(q), query(q), depth_);
      if (args.metric == Metric::dot) weights_[q] = error_ * largest_norm(squares_[q]);
    }
    for (int64_t q = 0; count > kFewQueries && q < count; q += kPanel) {
      copy_transposed<S>(min<int64_t>(kPanel, count - q), depth_, {query(q), depth_},
                         {&panels_[q * depth_], kPanel});
    }
  }

  void run(int64_t threads) const {
    const int64_t chunk = round_up(grain_for(kGrain * 4, (count_ + 4) * depth_), 16 * kTileRows);
    const int64_t workers = std::clamp<int64_t>(args_.rows / grain_for(kGrain, count_ * depth_), 1, threads);
    std::vector<Best<S>> all(workers * count_);
    std::atomic<size_t> next = 0;
    parallel_for(workers, 1, [&](int64_t worker, int64_t) {
      const Scratch<S> limits(padded_), tile(kTileRows * round_up(depth_, kWidth));
      std::fill_n(limits.data(), padded_, kNaN);
      const Worker own{&all[worker * count_], limits.data(), tile.data()};
      for (int64_t begin; (begin = next++ * chunk) < args_.rows;) {
        const int64_t end = min(begin + chunk, args_.rows);
        visit_stored<S>(args_.dtype, [&]<class T>(T) {
          count_ > kFewQueries ? filter_rows<T>(own, begin, end) : score_rows<T>(own, begin, end);
        });
      }
    });
    parallel_for(count_, workers > 1 ? grain_for(1024, args_.k) : count_, [&](int64_t begin, int64_t end) {
      for (int64_t q = begin; q < end; ++q) write_result(all, q);
    });
  }

 private:
  struct Worker {
    Best<S>* best;
    S *limits, *tile;
  };

  const S* query(int64_t q) const { return queries_ + q * depth_; }

  // What the norm may be if the squares have underflowed.
  S largest_norm(S squares) const { return std::sqrt(squares + depth_ * std::numeric_limits<S>::min()); }
  static S cosine_norm(S squares) { return max(S(Search::kLeastNorm), std::sqrt(squares)); }

  template <class T>
  MXOPS_INLINE S score(int64_t q, const T* row, S row_squares) const {
    const S* x = query(q);
    if (args_.metric == Metric::l2) {
      return std::sqrt(sum_vectors<T>(depth_, [&](int64_t i, auto extent) {
        const auto difference = load(x + i, extent) - load(row + i, extent);
        return difference * difference;
      }));
    }
    const S product = dot(x, row, depth_);
    return args_.metric == Metric::dot ? product
                                       : product / (cosine_norm(squares_[q]) * cosine_norm(row_squares));
  }

  MXOPS_INLINE bool offer(Best<S>& best, S value, int64_t index) const {
    const IntOf<S> key = order_.key(&value);
    if (key <= best.bar) return false;
    best.insert({key, value, index}, args_.k);
    return true;
  }

  template <class T>
  __attribute__((noinline, flatten)) void score_rows(Worker own, int64_t begin, int64_t end) const {
    constexpr int64_t kBytesAhead = 2048;
    for (int64_t i = begin; i < end; ++i) {
      const T* row = static_cast<const T*>(args_.corpus) + i * args_.pitch;
      for (int64_t at = 0; at < min<int64_t>(depth_ * sizeof(T), kBytesAhead); at += 64)
        prefetch(row, max<int64_t>(kBytesAhead, args_.pitch * sizeof(T)) + at);
      const S squares = args_.metric == Metric::cosine ? dot(row, row, depth_) : 0;
      for (int64_t q = 0; q < count_; ++q) offer(own.best[q], score(q, row, squares), i);
    }
  }

  // A row cannot win if product * scale + offset * (the query's weight) <= (the query's limit). Wherever
  // something has overflowed or is unknown, one side is NaN and the row is scored.
  struct RowTerms {
    S scale, offset, squares;
  };

  S least_squares(S squares) const {
    return squares * (1 - 2 * error_) - depth_ * std::numeric_limits<S>::min() + (squares - squares);
  }

  RowTerms row_terms(const S* row) const {
    const S squares = dot(row, row, depth_);
    if (args_.metric == Metric::dot) return {1, largest_norm(squares), squares};
    if (args_.metric == Metric::cosine) return {1 / cosine_norm(squares), squares - squares, squares};
    return {2, -least_squares(squares), squares};
  }

  S limit(int64_t q, S worst) const {
    if (args_.metric == Metric::dot) return worst;
    if (args_.metric == Metric::l2) return least_squares(squares_[q]) - worst * worst;
    return (worst - 2 * error_) * cosine_norm(squares_[q]) + (squares_[q] - squares_[q]);
  }

  template <class T>
  void filter_rows(Worker own, int64_t begin, int64_t end) const {
    const int64_t pitch = round_up(depth_, kWidth);
    for (int64_t i = begin; i < end; i += kTileRows) {
      const int64_t height = min<int64_t>(kTileRows, end - i);
      const Rows<const T> rows{static_cast<const T*>(args_.corpus) + i * args_.pitch, args_.pitch};
      Rows<const S> tile{own.tile, pitch};
      if (std::is_same_v<T, S> && height == kTileRows) {
        tile = {reinterpret_cast<const S*>(rows.data), rows.stride};
      } else {
        copy_rows<T>(height, depth_, rows, {own.tile, pitch});
        std::fill(own.tile + height * pitch, own.tile + kTileRows * pitch, 0);
      }
      filter_tile(own, tile, i, height, rows.data, kTileRows * args_.pitch * sizeof(T));
    }
  }

  // The next tile, which lies `bytes` past `stored`, is fetched evenly along the way.
  __attribute__((noinline, flatten)) void filter_tile(Worker own, Rows<const S> tile, int64_t first_row,
                                                      int64_t height, const void* stored,
                                                      int64_t bytes) const {
    RowTerms terms[kTileRows];
    for (int r = 0; r < kTileRows; ++r) terms[r] = row_terms(tile[r]);
    const int64_t step = ceil_div(bytes, 2 * max<int64_t>(1, depth_ / 4) * (padded_ / kPanel));
    const auto fetch = [&] { prefetch(stored, bytes), prefetch(stored, bytes + step), bytes += 2 * step; };
    for (int64_t q = 0; q < count_; q += kPanel) {
      alignas(64) S products[kTileRows][kPanel];
      with_constant<kTileVectors>(ceil_div(count_ - q, kWidth), [&]<int Vectors>() {
        multiply_tile<kTileRows, Vectors>(depth_, Scalars<S>{tile.data, tile.stride, 1},
                                          Rows<const S>{&panels_[q * depth_], kPanel},
                                          Rows<S>{products[0], kPanel}, false, fetch);
      });
      for (int64_t at = q; at < min(q + kPanel, count_); at += kWidth) {
        const Vec<S> weights = load(&weights_[at]), limits = load(own.limits + at);
        const auto loses = [&](int r) {
          return fma(load(&products[r][at - q]), splat(terms[r].scale), weights * terms[r].offset) <= limits;
        };
        auto all_lose = loses(0);
        MXOPS_UNROLL
        for (int r = 1; r < kTileRows; ++r) all_lose &= loses(r);
        const uint32_t lanes = (1u << min<int64_t>(kWidth, count_ - at)) - 1;
        for (int r = 0; lanes & ~movemask(all_lose) && r < height; ++r) {
          for (uint32_t open = lanes & ~movemask(loses(r)); open; open &= open - 1)
            consider(own, at + __builtin_ctz(open), tile[r], terms[r].squares, first_row + r);
        }
      }
    }
  }

  __attribute__((noinline, flatten)) void consider(Worker own, int64_t q, const S* row, S squares,
                                                   int64_t index) const {
    Best<S>& best = own.best[q];
    if (offer(best, score(q, row, squares), index) && int64_t(best.hits.size()) == args_.k)
      own.limits[q] = limit(q, best.hits[0].value);
  }

  void write_result(std::vector<Best<S>>& all, int64_t q) const {
    std::vector<Hit<S>> hits = std::move(all[q].hits);
    for (size_t other = q + count_; other < all.size(); other += count_)
      hits.insert(hits.end(), all[other].hits.begin(), all[other].hits.end());
    std::sort(hits.begin(), hits.end());
    for (int64_t i = 0, at = (first_ + q) * args_.k; i < args_.k; ++i, ++at) {
      static_cast<S*>(args_.values)[at] = hits[i].value;
      args_.indices[at] = hits[i].index;
    }
  }

  const Search& args_;
  int64_t depth_, first_, count_, padded_;
  const S* queries_;
  S error_;  // of two sums along the depth together, relative to the product of the norms
  Order<S> order_;
  Scratch<S> squares_, weights_, panels_;
};

template <class S>
void search(const Search& args) {
  constexpr int64_t kPanel = kTileVectors * kLanes<S>;
  const int64_t threads = max_threads();
  // Threads that split a corpus each fill their own heaps, which a short one does not repay.
  const bool splits_queries = args.queries >= 4 * kPanel * threads && args.rows < 256 * args.k * threads;
  int64_t most = std::min(
      {policy::resident_block_bytes() / int64_t(args.depth * sizeof(S)), kMostQueries, kMostHits / args.k});
  if (splits_queries) most = min(most, args.queries / (4 * threads));
  const int64_t even =
      ceil_div(args.queries, ceil_div(args.queries, max<int64_t>(1, most / kPanel) * kPanel));
  const int64_t size = round_up(even, kPanel), groups = ceil_div(args.queries, size);
  parallel_jobs(groups, splits_queries ? 1 : groups, [&](auto next_job) {
    for (int64_t job; next_job(job);)
      Group<S>(args, job * size, min(size, args.queries - job * size)).run(splits_queries ? 1 : threads);
  });
}

}  // namespace

void run(Target, const Search& args) {
  args.dtype == DType::float64 ? search<double>(args) : search<float>(args);
}

}  // namespace mxops::cpu
