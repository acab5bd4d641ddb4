// A convolution as a product of pixels and weights. A block of weights is turned into panels just before its
// use, while the next is fetched, so that no packed copy has to be kept. A linear layer has one tap.
#pragma once

#include "cpu/convolution/finish.h"
#include "cpu/parallel.h"
#include "cpu/product/pack.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

class DirectConvolution {
  static constexpr int64_t kMostDepth = 512, kBlockFloats = 64 * kMostDepth, kMostWidth = 256;
  static constexpr int64_t kMostBand = 64 * kTileRows, kLeastBand = 8 * kTileRows;  // pixels
  static constexpr int64_t kGrain = 1 << 18;                                        // multiplications

  // Rows that a tile fetches while it sums, each as long as its depth.
  using Ahead = const float* [4];

  struct Block {
    int64_t filter, width, first, depth;
  };

 public:
  explicit DirectConvolution(const Convolution& args)
      : args_(args),
        pixels_(args.x.outputs()),
        depth_(args.x.taps() * args.x.channels),
        depth_step_(round_up(ceil_div(depth_, ceil_div(depth_, kMostDepth)), kLineFloats)),
        copies_(args.x.taps() > 1 || args.x.down.padding || args.x.across.padding),
        // Or the taps of a tile would compete for a few sets of the cache.
        pitch_(args.x.channels + (copies_ && args.x.channels % 64 == 0 ? kLineFloats : 0)),
        padded_(copies_ ? args.x.batch * args.x.down.padded() * args.x.across.padded() * pitch_ : 0),
        offsets_(copies_ ? depth_ : 0) {
    int64_t panels = ceil_div(args.filters, kPanel);
    blocks_ = ceil_div(panels, max<int64_t>(1, min(kMostWidth, kBlockFloats / depth_step_) / kPanel));
    bands_ = ceil_div(pixels_, kMostBand);
    while (!shares_evenly(blocks_ * bands_)) {
      const bool has_tall_bands = pixels_ / (bands_ + 1) >= (blocks_ < panels ? 3 : 1) * kLeastBand;
      if (!has_tall_bands && blocks_ == panels) break;
      ++(has_tall_bands ? bands_ : blocks_);
    }
  }

  void run() const {
    if (copies_) pad();
    const int64_t jobs = blocks_ * bands_, threads = max_threads();
    parallel_jobs(jobs, grain_for(kGrain, pixels_ * depth_ * args_.filters / jobs), [&](auto next_job) {
      const Scratch<float> panels(max(kBlockFloats, kPanel * depth_step_));
      for (int64_t job; next_job(job);) {
        const int64_t tiles = ceil_div(pixels_, kTileRows), band = job / blocks_;
        const int64_t first = tiles * band / bands_ * kTileRows,
                      end = min(pixels_, tiles * (band + 1) / bands_ * kTileRows);
        const float* starts[kMostBand + 2 * kTileRows];
        find_starts(first, end - first, starts);
        for (int64_t k = 0; k < depth_; k += depth_step_) {
          // This thread's next job is most likely the one that many further on.
          const Block block = block_of(job, k), next = k + depth_step_ < depth_
                                                           ? block_of(job, k + depth_step_)
                                                           : block_of(job + threads, 0);
          pack_panels<float>({nullptr, 0, 1, depth_}, weights_of(block), block.depth, block.width,
                             panels.data());
          copies_ ? multiply<true>(first, end - first, starts, block, next, panels.data())
                  : multiply<false>(first, end - first, starts, block, next, panels.data());
        }
      }
    });
  }

 private:
  Block block_of(int64_t job, int64_t k) const {
    const int64_t panels = ceil_div(args_.filters, kPanel), number = job % blocks_;
    const int64_t filter = panels * number / blocks_ * kPanel;
    return {filter, min(args_.filters, panels * (number + 1) / blocks_ * kPanel) - filter, k,
            min(depth_step_, depth_ - k)};
  }

  const float* weights_of(Block block) const { return args_.weights + block.filter * depth_ + block.first; }

  // With zeros around the images, every weight has one offset from a window's first pixel.
  void pad() const {
    const Images& x = args_.x;
    const int64_t height = x.down.padded(), row = x.across.padded() * pitch_,
                  margin = x.across.padding * pitch_;
    parallel_for(x.batch * height, grain_for(1 << 14, row), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        float* to = &padded_[i * row];
        const int64_t y = i % height - x.down.padding;
        std::fill_n(to, x.down.holds(y) ? margin : row, 0.0f);
        if (!x.down.holds(y)) continue;
        const int64_t runs = pitch_ == x.channels ? 1 : x.across.inputs,
                      length = x.across.inputs / runs * x.channels;
        for (int64_t n = 0; n < runs; ++n)
          std::copy_n(x.at(i / height, y, n), length, to + margin + n * pitch_);
        std::fill_n(to + row - margin, margin, 0.0f);
      }
    });
    for (int64_t tap = 0; tap < x.taps(); ++tap) {
      const int64_t offset =
          tap / x.across.taps * x.down.dilation * row + tap % x.across.taps * x.across.dilation * pitch_;
      for (int64_t c = 0; c < x.channels; ++c)
        offsets_[args_.channels_last ? tap * x.channels + c : c * x.taps() + tap] = offset + c;
    }
  }

  // Of the windows. The last is repeated, for those who look ahead.
  void find_starts(int64_t first, int64_t count, const float** starts) const {
    const Images& x = args_.x;
    const int64_t width = x.across.outputs(), height = x.down.outputs();
    int64_t column = first % width, row = first / width % height, image = first / width / height;
    for (int64_t i = 0; i < count; ++i) {
      starts[i] =
          (copies_ ? padded_.data() : x.data) +
          ((image * x.down.padded() + row * x.down.stride) * x.across.padded() + column * x.across.stride) *
              pitch_;
      if (++column == width && (column = 0, ++row == height)) row = 0, ++image;
    }
    std::fill_n(starts + count, 2 * kTileRows, starts[count - 1]);
  }

  template <int Height, bool HasOffsets>
  __attribute__((noinline, flatten)) void sum_tile(const float* const* starts, Block block,
                                                   const float* panel, const Ahead& ahead, float* to) const {
    Floats sums[Height][kTileVectors] = {};
    const float* rows[Height];
    MXOPS_UNROLL
    for (int r = 0; r < Height; ++r) rows[r] = starts[r] + (HasOffsets ? 0 : block.first);
    const int64_t* offsets = offsets_.data() + (HasOffsets ? block.first : 0);
    int64_t k = 0;
    const auto step = [&] {
      const int64_t at = HasOffsets ? offsets[k] : k;
      Floats right[kTileVectors];
      MXOPS_UNROLL
      for (int v = 0; v < kTileVectors; ++v) right[v] = load(panel + v * kLanes<float>);
      MXOPS_UNROLL
      for (int r = 0; r < Height; ++r) {
        const Floats left = splat(rows[r][at]);
        MXOPS_UNROLL
        for (int v = 0; v < kTileVectors; ++v) sums[r][v] = fma(left, right[v], sums[r][v]);
      }
      ++k, panel += kPanel;
    };
    const int64_t quarter = block.depth / kLineFloats * 4;
#pragma GCC unroll 1
    for (const float* line : ahead) {
      const int64_t end = k + quarter;
      while (k < end) prefetch(line, 0), step(), step(), step(), step(), line += kLineFloats;
    }
    while (k < block.depth) step();
    MXOPS_UNROLL
    for (int r = 0; r < Height; ++r) {
      MXOPS_UNROLL
      for (int v = 0; v < kTileVectors; ++v) store(to + r * block.width + v * kLanes<float>, sums[r][v]);
    }
  }

  template <bool HasOffsets>
  __attribute__((noinline, flatten)) void multiply(int64_t first, int64_t count, const float* const* starts,
                                                   Block block, Block next, const float* panels) const {
    alignas(64) float strip[kTileRows * kMostWidth];
    const Block whole{block.filter, round_up(block.width, kPanel), block.first, block.depth};
    const int64_t filters = args_.filters;
    // A few pixels stay in the cache. Many leave the weights time to arrive late.
    const bool fetches_pixels = !HasOffsets && count > kLeastBand;
    int64_t next_weights = 0;
    for (int64_t i = 0, height; i < count; i += height) {
      height = next_height(count - i);
      int64_t next_pixel = fetches_pixels ? 0 : kTileRows;
      for (int64_t j = 0; j < block.width; j += kPanel) {
        Ahead ahead;
        for (const float*& row : ahead) {
          row = next_pixel < kTileRows      ? starts[i + height + next_pixel++] + block.first
                : next_weights < next.width ? weights_of(next) + next_weights++ * depth_
                                            : panels + j * block.depth;
        }
        const int64_t place = (first + i) * filters + block.filter + j;
        for (int64_t r = kTileRows; r < 2 * kTileRows; ++r) {
          MXOPS_UNROLL
          for (int at = 0; at < kPanel; at += kLineFloats) {
            prefetch(args_.result + place, (r * filters + at) * sizeof(float));
            if (args_.residual) prefetch(args_.residual + place, (r * filters + at) * sizeof(float));
          }
        }
        with_constant<kTileRows>(height, [&]<int Height>() {
          sum_tile<Height, HasOffsets>(starts + i, whole, panels + j * block.depth, ahead, strip + j);
        });
      }
      write(first + i, height, block, {strip, whole.width});
    }
  }

  // The sums of earlier depths wait in the result.
  MXOPS_INLINE void write(int64_t pixel, int64_t height, Block block, Rows<float> strip) const {
    const int64_t filters = args_.filters;
    const Rows<float> result = Rows<float>{args_.result, filters}.from(pixel, block.filter);
    const bool is_last = block.first + block.depth == depth_;
    const bool goes_on = is_last && (args_.gate || !is_clamp(args_.activation));
    const Rows<float> to = goes_on ? strip : result;
    const Finish finish(args_);
    for (int64_t r = 0; r < height; ++r) {
      for_each_vector<float>(0, block.width, [&](int64_t j, auto extent) {
        const Floats sum =
            block.first ? load(strip[r] + j) + load(result[r] + j, extent) : load(strip[r] + j);
        store(to[r] + j, is_last ? finish(sum, (pixel + r) * filters, block.filter + j, extent) : sum,
              extent);
      });
    }
    if (!goes_on) return;
    cpu::run(Target{}, Pointwise{DType::float32, args_.activation, height * strip.stride, strip.data, nullptr,
                                 strip.data});
    for (int64_t r = 0; r < height; ++r) {
      const float* gate = args_.gate ? args_.gate + (result[r] - args_.result) : nullptr;
      for_each_vector<float>(0, block.width, [&](int64_t j, auto extent) {
        store(result[r] + j, gate ? load(strip[r] + j) * load(gate + j, extent) : load(strip[r] + j), extent);
      });
    }
  }

  const Convolution& args_;
  int64_t pixels_, depth_, depth_step_;
  bool copies_;
  int64_t pitch_;  // from one pixel of the input to the next
  Scratch<float> padded_;
  Scratch<int64_t> offsets_;
  int64_t blocks_, bands_;
};

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
