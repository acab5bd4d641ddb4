// Large products. A block of b is converted into panels that stay in the second cache, and a's rows pass over
// it.
#pragma once

#include "cpu/parallel.h"
#include "cpu/product/epilogue.h"
#include "cpu/product/pack.h"
#include "machine/policy.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

template <class T>
class BlockedProduct {
  static constexpr int64_t kMostDepth = 384, kMostColumns = 512;  // of a block of b
  static constexpr int64_t kSlabFloats = 1 << 21, kSlabSteps = 12;
  static constexpr int64_t kLeastTiles = 16;  // for which a block of b is worth converting
  static constexpr int64_t kGrain = 1 << 19;  // multiplications
  static constexpr bool kIsFloat = std::is_same_v<T, float>;

  struct Range {
    int64_t first, count;
  };

  // The part of a that all threads work on at a time. It stays in the last cache.
  struct Slab {
    Range batch, rows, depth;
    float *packed, *shared_sums;

    int64_t tiles() const { return ceil_div(rows.count, kTileRows); }
  };

  static int64_t even_step(int64_t size, int64_t most, int64_t unit) {
    return round_up(ceil_div(size, ceil_div(size, most / unit * unit)), unit);
  }

 public:
  explicit BlockedProduct(const Product& args)
      : args_(args),
        reads_a_in_place_(kIsFloat && args.a.column_stride == 1),
        depth_step_(even_step(args.depth, kMostDepth, kLineFloats)),
        slab_depth_(even_step(args.depth, kSlabSteps * depth_step_, depth_step_)),
        slab_rows_(even_step(args.rows, kSlabFloats / slab_depth_, kTileRows)),
        slab_batch_(std::clamp<int64_t>(kSlabFloats / 4 / slab_depth_ / slab_rows_, 1, args.batch)) {
    const int64_t blocks_for_threads =
        ceil_div(max_threads(), slab_batch_ * max<int64_t>(1, slab_rows_ / (kLeastTiles * kTileRows)));
    const int64_t most =
        min(min<int64_t>(policy::resident_block_bytes() / sizeof(float) / depth_step_, kMostColumns),
            round_up(ceil_div(args.columns, blocks_for_threads), kPanel));
    column_step_ = even_step(args.columns, most, kPanel);
  }

  void run() const {
    const bool shares_sums = !kIsFloat && args_.depth > slab_depth_;
    const Scratch<float> packed(reads_a_in_place_ ? 0 : slab_batch_ * slab_rows_ * slab_depth_),
        sums(shares_sums ? slab_batch_ * slab_rows_ * args_.columns : 0);
    const auto part = [](int64_t first, int64_t step, int64_t size) {
      return Range{first, min(step, size - first)};
    };
    for (int64_t batch = 0; batch < args_.batch; batch += slab_batch_) {
      for (int64_t i = 0; i < args_.rows; i += slab_rows_) {
        for (int64_t k = 0; k < args_.depth; k += slab_depth_) {
          const Slab slab{part(batch, slab_batch_, args_.batch), part(i, slab_rows_, args_.rows),
                          part(k, slab_depth_, args_.depth), packed.data(),
                          shares_sums ? sums.data() : nullptr};
          if (!reads_a_in_place_) pack_slab(slab);
          multiply_slab(slab);
        }
      }
    }
  }

 private:
  // `matrix`, `tile` and `k` count from the slab's start.
  float* packed_at(const Slab& slab, int64_t matrix, int64_t tile, int64_t k) const {
    return slab.packed + (matrix * slab_depth_ + k) * slab_rows_ + tile * kTileRows * depth_step_;
  }

  Scalars<float> tile_of_a(const Slab& slab, int64_t matrix, int64_t tile, int64_t k) const {
    if (reads_a_in_place_) {
      return {args_.a.at<float>(slab.batch.first + matrix, slab.rows.first + tile * kTileRows,
                                slab.depth.first + k),
              args_.a.row_stride, 1};
    }
    const float* data = packed_at(slab, matrix, tile, k);
    return args_.a.column_stride == 1 ? Scalars<float>{data, depth_step_, 1}
                                      : Scalars<float>{data, 1, kTileRows};
  }

  void pack_slab(const Slab& slab) const {
    constexpr int64_t kRows = kMostPackedRows;
    const int64_t bands = ceil_div(slab.rows.count, kRows), steps = ceil_div(slab.depth.count, depth_step_);
    const int64_t grain = grain_for(1 << 14, min(kRows, slab.rows.count) * depth_step_);
    parallel_for(slab.batch.count * steps * bands, grain, [&](int64_t begin, int64_t end) {
      for (int64_t job = begin; job < end; ++job) {
        const int64_t matrix = job / bands / steps, k = job / bands % steps * depth_step_,
                      i = job % bands * kRows;
        const int64_t rows = min(kRows, slab.rows.count - i), depth = min(depth_step_, slab.depth.count - k);
        const T* from = args_.a.at<T>(slab.batch.first + matrix, slab.rows.first + i, slab.depth.first + k);
        float* to = packed_at(slab, matrix, i / kTileRows, k);
        if (args_.a.column_stride == 1) {
          copy_rows<T>(rows, depth, {from, args_.a.row_stride}, {to, depth_step_});
        } else {
          pack_columns<T>(rows, depth, {from, args_.a.column_stride}, depth_step_, to);
        }
      }
    });
  }

  Panels panels_of(int64_t batch, Range depth, Range columns, float* memory) const {
    if (args_.panels) return {args_.panels + columns.first * args_.depth + depth.first * kPanel, args_.depth};
    pack_panels(args_.b, args_.b.at<T>(batch, depth.first, columns.first), depth.count, columns.count,
                memory);
    return {memory, depth.count};
  }

  // Threads take tiles from one queue in shrinking shares, so that a slow core holds nobody up.
  void multiply_slab(const Slab& slab) const {
    const int64_t tiles = slab.tiles(), blocks = ceil_div(args_.columns, column_step_),
                  total = slab.batch.count * blocks * tiles;
    const int64_t threads = max_threads();
    std::atomic<size_t> queue = 0;
    parallel_for(
        total, grain_for(kGrain, kTileRows * column_step_ * slab.depth.count),
        [&](int64_t begin, int64_t end) {
          const bool is_alone = end - begin == total,
                     keeps_sums = !kIsFloat && !slab.shared_sums && args_.depth > depth_step_;
          const Scratch<float> block_memory(args_.panels ? 0 : depth_step_ * column_step_),
              own_sums(keeps_sums ? slab_rows_ * column_step_ : 0);
          for (size_t next = queue.load(); int64_t(next) < total;) {
            const int64_t tile = next % tiles, block = next / tiles % blocks, matrix = next / tiles / blocks;
            const int64_t share = max<int64_t>(kLeastTiles, (total - next) * 2 / (3 * threads));
            const int64_t count = is_alone || tiles - tile < share + kLeastTiles / 2 ? tiles - tile : share;
            if (!queue.compare_exchange_weak(next, next + count)) continue;
            const Range columns{block * column_step_,
                                min(column_step_, args_.columns - block * column_step_)};
            Rows<float> sums{own_sums.data(), keeps_sums ? column_step_ : 0};
            if (slab.shared_sums)
              sums = Rows<float>{slab.shared_sums, args_.columns}.from(matrix * slab_rows_, columns.first);
            if constexpr (kIsFloat) sums = result_rows(slab, matrix, columns);
            for (int64_t k = 0; k < slab.depth.count; k += depth_step_) {
              const Range depth{slab.depth.first + k, min(depth_step_, slab.depth.count - k)};
              const Panels b = panels_of(slab.batch.first + matrix, depth, columns, block_memory.data());
              for (int64_t t = tile; t < tile + count; ++t)
                multiply_strip(slab, matrix, t, depth, columns, b, sums);
            }
            next = queue.load();
          }
        });
  }

  Rows<T> result_rows(const Slab& slab, int64_t matrix, Range columns) const {
    const Rows<T> all{static_cast<T*>(args_.result), args_.columns};
    return all.from((slab.batch.first + matrix) * args_.rows + slab.rows.first, columns.first);
  }

  // One tile of a's rows times a block of b. `sums` is where those of earlier depths wait.
  __attribute__((noinline, flatten)) void multiply_strip(const Slab& slab, int64_t matrix, int64_t tile,
                                                         Range depth, Range columns, Panels b,
                                                         Rows<float> all_sums) const {
    const int64_t i = tile * kTileRows, height = min<int64_t>(kTileRows, slab.rows.count - i);
    const bool is_last = depth.first + depth.count == args_.depth;
    const Scalars<float> a = tile_of_a(slab, matrix, tile, depth.first - slab.depth.first);
    const Rows<float> sums = all_sums.from(i);
    const Rows<T> result = result_rows(slab, matrix, columns).from(i);
    alignas(64) float strip_memory[kTileRows * (kMostColumns + kLineFloats)];
    const Rows<float> strip{strip_memory, kMostColumns + kLineFloats};
    // The next tile of a is fetched in shares, one before each panel. Packed or not, it lies in six runs.
    const int64_t run = (reads_a_in_place_ ? a.row_stride : depth_step_) * sizeof(float);
    const int64_t share =
        ceil_div(depth.count + kLineFloats, kLineFloats * ceil_div(columns.count, kPanel)) * kLineFloats;
    for (int64_t j = 0, fetched = 0; j < columns.count; j += kPanel) {
      for (const int64_t end = min(fetched + share, depth.count + kLineFloats); fetched < end;
           fetched += kLineFloats) {
        MXOPS_UNROLL
        for (int r = 0; r < kTileRows; ++r) prefetch(a.data + fetched, (kTileRows + r) * run);
      }
      MXOPS_UNROLL
      for (int r = 0; r < kTileRows; ++r) {
        MXOPS_UNROLL
        for (int at = 0; at < kPanel; at += kLineFloats) {
          if (kIsFloat || is_last) prefetch(result.data + j, (r * result.stride + at) * sizeof(T));
          if (!kIsFloat && sums.stride) prefetch(sums.data + j, (r * sums.stride + at) * sizeof(float));
        }
      }
      const Rows<const float> panel = b.at(j);
      if (height == kTileRows && j + kPanel <= columns.count) {
        multiply_tile<kTileRows, kTileVectors>(depth.count, a, panel, strip.from(0, j), false);
      } else {
        multiply_block(height, min<int64_t>(kPanel, columns.count - j), depth.count, a, panel,
                       strip.from(0, j), false);
      }
    }
    for (int64_t r = 0; r < height; ++r) {
      const auto finish = [&](auto sum_at) {
        if (is_last) {
          return write_result<T>(args_, slab.batch.first + matrix, slab.rows.first + i + r, columns.first,
                                 columns.count, sum_at);
        }
        for_each_vector<float>(
            0, columns.count, [&](int64_t j, auto extent) { store(sums[r] + j, sum_at(j, extent), extent); });
      };
      const float *fresh = strip[r], *earlier = sums[r];
      depth.first
          ? finish([=](int64_t j, auto extent) { return load(fresh + j) + load(earlier + j, extent); })
          : finish([=](int64_t j, auto) { return load(fresh + j); });
    }
  }

  const Product& args_;
  bool reads_a_in_place_;
  int64_t depth_step_, slab_depth_, slab_rows_, slab_batch_, column_step_;
};

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
