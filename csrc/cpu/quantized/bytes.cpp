// Products with quantized weights. One walk serves any number of rows: a group of strips stays in the cache
// while all tiles of inputs pass over it, and the first tile fetches it from memory on the way.
#include "cpu/parallel.h"
#include "cpu/product/epilogue.h"
#include "cpu/quantized/tile.h"
#include "machine/policy.h"

namespace mxops::cpu {
namespace {

template <int Bits>
class Walk {
  using Weights = Strip<Bits>;
  static constexpr int kHeight = Weights::kMostHeight, kWidth = Weights::kWidth;
  static constexpr int64_t kMostRows = 96 * kHeight;  // that are rounded at a time
  static constexpr int64_t kBandTiles = 24;           // for which a group is worth fetching again
  static constexpr int64_t kMostGroup = 128;          // outputs
  static constexpr int64_t kGrain = 1 << 15;          // weights, times tiles

 public:
  explicit Walk(const QuantizedProduct& args)
      : args_(args),
        blocks_(args.weights.blocks()),
        inputs_(min(args.rows, kMostRows) * blocks_),
        remainders_(min(args.rows, kMostRows) * blocks_),
        group_(std::clamp<int64_t>(policy::resident_block_bytes() / (blocks_ * 4 * Bits) / kWidth * kWidth,
                                   kWidth, kMostGroup)) {}

  void run() {
    for (first_row_ = 0; first_row_ < args_.rows; first_row_ += kMostRows) {
      rows_ = min(kMostRows, args_.rows - first_row_);
      round_inputs();
      ceil_div(rows_, kHeight) <= kBandTiles / 2 ? share_columns() : share_jobs();
    }
  }

 private:
  int64_t height_at(int64_t row) const { return min<int64_t>(kHeight, rows_ - row); }

  // The rows of a tile take turns, block by block.
  void round_inputs() {
    const InputRounder rounder(args_.weights, Weights::kZero);
    parallel_for(
        ceil_div(rows_, kHeight), grain_for(256, kHeight * blocks_), [&](int64_t begin, int64_t end) {
          visit_stored<float>(args_.dtype, [&]<class T>(T) {
            for (int64_t row = begin * kHeight; row < min(end * kHeight, rows_); ++row) {
              const int64_t top = row / kHeight * kHeight;
              const T* x = static_cast<const T*>(args_.x) + (first_row_ + row) * args_.weights.columns;
              rounded_[row] = rounder.round_row(x, &inputs_[top * blocks_ + row - top], height_at(top),
                                                &remainders_[row * blocks_]);
            }
          });
        });
  }

  // A few rows wait on memory, which is fastest when each thread reads one long run.
  void share_columns() const {
    const int64_t cost = kWidth * args_.weights.columns * ceil_div(rows_, kHeight);
    parallel_for(ceil_div(args_.columns, kWidth), grain_for(kGrain, cost), [&](int64_t begin, int64_t end) {
      const int64_t last = min(end * kWidth, args_.columns);
      for (int64_t j = begin * kWidth; j < last; j += group_) multiply(0, rows_, j, min(group_, last - j));
    });
  }

  // Many rows come from one queue, so that a slow core holds nobody up.
  void share_jobs() const {
    const int64_t tiles = ceil_div(rows_, kHeight), bands = ceil_div(tiles, kBandTiles),
                  band = ceil_div(tiles, bands) * kHeight;
    const int64_t least_groups = ceil_div(4 * max_threads(), bands);
    const int64_t group = min(group_, round_up(ceil_div(args_.columns, least_groups), kWidth));
    const int64_t cost = group * args_.weights.columns * band / kHeight;
    parallel_jobs(ceil_div(args_.columns, group) * bands, grain_for(kGrain, cost), [&](auto next_job) {
      for (int64_t job; next_job(job);) {
        const int64_t i = job % bands * band, j = job / bands * group;
        multiply(i, min(i + band, rows_), j, min(group, args_.columns - j));
      }
    });
  }

  template <int Height>
  static __attribute__((noinline, flatten)) void sum_strip(Weights strip, int64_t blocks,
                                                           const InputBlock* inputs, float* totals,
                                                           bool fetches) {
    constexpr int64_t kAhead = 1024;  // bytes
    const Rows<float> rows{totals, kMostGroup};
    for (int r = 0; r < Height; ++r) std::fill_n(rows[r], kWidth, 0.0f);
    for (int64_t block = 0; block < blocks; ++block, inputs += Height) {
      if (fetches) strip.fetch(block, kAhead);
      strip.template add_block<Height>(block, inputs, rows);
      asm volatile("" ::: "memory");  // or GCC would keep totals in registers that the sums need
    }
  }

  MXOPS_HOT void multiply(int64_t first, int64_t end, int64_t column, int64_t count) const {
    alignas(64) float memory[kHeight * kMostGroup];
    const Rows<float> totals{memory, kMostGroup};
    for (int64_t top = first; top < end; top += kHeight) {
      const int64_t height = height_at(top);
      for (int64_t j = 0; j < count; j += kWidth) {
        const Weights strip(args_.weights, column + j);
        with_constant<kHeight>(height, [&]<int Height>() {
          sum_strip<Height>(strip, blocks_, &inputs_[top * blocks_], memory + j, top == first);
        });
        for (int64_t r = 0; r < height; ++r) {
          for (int n = 0; n < rounded_[top + r].remainders; ++n) {
            const Remainder& remainder = remainders_[(top + r) * blocks_ + n];
            strip.template add_block<1>(remainder.block, &remainder.inputs, totals.from(r, j));
          }
        }
      }
      visit_stored<float>(args_.dtype, [&]<class T>(T) {
        for (int64_t r = 0; r < height; ++r) {
          write_result<T>(args_, 0, first_row_ + top + r, column, count,
                          [sums = totals[r], shared = rounded_[top + r].with_centres](int64_t j, auto) {
                            return load(sums + j) + shared;
                          });
        }
      });
    }
  }

  const QuantizedProduct& args_;
  int64_t blocks_, first_row_ = 0, rows_ = 0;
  Scratch<InputBlock> inputs_;
  Scratch<Remainder> remainders_;
  RoundedRow rounded_[kMostRows];
  int64_t group_;
};

}  // namespace

void run(Target, const QuantizedProduct& args) {
  args.weights.bits == 8 ? Walk<8>(args).run() : Walk<4>(args).run();
}

}  // namespace mxops::cpu
