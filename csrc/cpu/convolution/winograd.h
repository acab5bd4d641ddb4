// 3x3 convolutions by Winograd's F(4x4, 3x3): 36 products for a tile of 16 outputs, in place of 144.
//
// The weights are transformed on every call, a block at a time. Transformed ones are four times as large, and
// fetching them from memory would take longer.
#pragma once

#include "cpu/convolution/finish.h"
#include "cpu/parallel.h"
#include "cpu/product/pack.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

class WinogradConvolution {
  static constexpr int kSide = 6, kOutputs = 4, kPoints = kSide * kSide, kVector = kLanes<float>;
  static constexpr int64_t kWidth = 2 * kVector, kDepth = 64;  // the filters and channels of a block
  static constexpr int64_t kMostTiles = 1536 / kWidth;
  // Polynomials are taken at 0, ±a, ±b and infinity. These round less than the usual 1 and 2.
  static constexpr float kA = 0.70710678f, kB = 1.41421356f;

  static MXOPS_INLINE Floats times_plus(float factor, Floats x, Floats y) { return fma(splat(factor), x, y); }

  static MXOPS_INLINE void spread_inputs(auto at, auto put) {
    const Floats d1 = at(1), d2 = at(2), d3 = at(3), d4 = at(4);
    const Floats even_a = times_plus(-2, d2, d4), odd_a = times_plus(-2, d1, d3);
    const Floats even_b = times_plus(-0.5f, d2, d4), odd_b = times_plus(-0.5f, d1, d3);
    put(0, times_plus(-2.5f, d2, d4) + at(0));
    put(1, times_plus(kA, odd_a, even_a)), put(2, times_plus(-kA, odd_a, even_a));
    put(3, times_plus(kB, odd_b, even_b)), put(4, times_plus(-kB, odd_b, even_b));
    put(5, times_plus(-2.5f, d3, d1) + at(5));
  }

  static MXOPS_INLINE void spread_weights(auto at, auto put) {
    const Floats g0 = at(0), g1 = at(1), g2 = at(2);
    const Floats even_a = times_plus(0.5f, g2, g0), even_b = times_plus(2, g2, g0);
    put(0, g0), put(1, times_plus(kA, g1, even_a)), put(2, times_plus(-kA, g1, even_a));
    put(3, times_plus(kB, g1, even_b)), put(4, times_plus(-kB, g1, even_b)), put(5, g2);
  }

  // It also divides by the denominators of Lagrange's formula, which are -1.5 at ±a and 6 at ±b.
  static MXOPS_INLINE void gather_outputs(auto at, auto put) {
    constexpr float kAtA = -1 / 1.5f, kAtB = 1 / 6.0f;
    const Floats even_a = at(1) + at(2), odd_a = at(1) - at(2), even_b = at(3) + at(4), odd_b = at(3) - at(4);
    put(0, times_plus(kAtA, even_a, times_plus(kAtB, even_b, at(0))));
    put(1, times_plus(kAtA * kA, odd_a, kAtB * kB * odd_b));
    put(2, times_plus(kAtA / 2, even_a, kAtB * 2 * even_b));
    put(3, times_plus(kAtA * kA / 2, odd_a, times_plus(kAtB * kB * 2, odd_b, at(5))));
  }

  // Applies `transform` down the columns, and then along the rows.
  template <int From, int To>
  static MXOPS_INLINE void both_ways(auto transform, auto at, auto put) {
    Floats middle[To][From];
    MXOPS_UNROLL
    for (int x = 0; x < From; ++x)
      transform([&](int y) { return at(y, x); }, [&](int y, Floats value) { middle[y][x] = value; });
    MXOPS_UNROLL
    for (int y = 0; y < To; ++y)
      transform([&](int x) { return middle[y][x]; }, [&](int x, Floats value) { put(y, x, value); });
  }

  struct Corner {
    int64_t image, y, x;  // of a tile's outputs
  };

  // Transformed inputs, as [steps of channels, points, tiles, channels of a step].
  struct Band {
    int64_t first, tiles;
    float* inputs;

    // The extra line spreads the points over the sets of the cache.
    int64_t point_stride() const { return tiles * kDepth + kLineFloats; }
    float* from(int64_t channel) const { return inputs + channel / kDepth * kPoints * point_stride(); }
  };

 public:
  explicit WinogradConvolution(const Convolution& args)
      : args_(args),
        height_(args.x.down.outputs()),
        width_(args.x.across.outputs()),
        tiles_down_(ceil_div(height_, kOutputs)),
        tiles_across_(ceil_div(width_, kOutputs)) {}

  // Threads take whole bands if there are enough, and otherwise share each.
  void run() const {
    const int64_t tiles = args_.x.batch * tiles_down_ * tiles_across_, threads = max_threads();
    const bool has_many = tiles >= threads * kMostTiles / 2;
    const int64_t bands = round_up(ceil_div(tiles, kMostTiles), has_many ? threads : 1);
    const int64_t step = round_up(ceil_div(tiles, bands), kTileRows);
    parallel_jobs(bands, has_many ? 1 : bands, [&](auto next_job) {
      const Scratch<float> inputs(ceil_div(args_.x.channels, kDepth) * kPoints *
                                  Band{0, step, nullptr}.point_stride());
      for (int64_t job; next_job(job) && job * step < tiles;)
        convolve({job * step, min(step, tiles - job * step), inputs.data()});
    });
  }

 private:
  static constexpr int64_t kWeightStride = kDepth * kWidth + kLineFloats;

  Corner corner_of(int64_t tile) const {
    return {tile / tiles_across_ / tiles_down_, tile / tiles_across_ % tiles_down_ * kOutputs,
            tile % tiles_across_ * kOutputs};
  }

  void convolve(Band band) const {
    const int64_t channels = args_.x.channels, threads = max_threads();
    parallel_for(band.tiles, grain_for(256, channels), [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) transform_inputs(band, tile);
    });
    const int64_t grain = grain_for(1 << 13, (band.tiles + 4) * channels * kWidth);
    parallel_jobs(ceil_div(args_.filters, kWidth), grain, [&](auto next_job) {
      const int64_t sum_stride = band.tiles * kWidth + kLineFloats;
      const Scratch<float> weights(kPoints * kWeightStride), sums(kPoints * sum_stride);
      for (int64_t job; next_job(job);) {
        const int64_t filter = job * kWidth;
        for (int64_t c = 0; c < channels; c += kDepth) {
          transform_weights(filter, c, weights.data());
          const int64_t next =
              c + kDepth < channels ? place_of(filter, c + kDepth) : place_of(filter + threads * kWidth, 0);
          multiply(band, c, weights.data(), next, {sums.data(), sum_stride});
        }
        for_each_vector<float>(filter, min(args_.filters, filter + kWidth), [&](int64_t j, auto extent) {
          write(band, j, extent, {sums.data() + (j - filter), sum_stride});
        });
      }
    });
  }

  __attribute__((noinline, flatten)) void transform_inputs(Band band, int64_t tile) const {
    const Images& images = args_.x;
    const Corner corner = corner_of(band.first + tile);
    const float* pixels[kSide][kSide];
    for (int y = 0; y < kSide; ++y) {
      for (int x = 0; x < kSide; ++x) {
        const int64_t row = images.down.input(corner.y, y), column = images.across.input(corner.x, x);
        const bool is_inside = images.down.holds(row) && images.across.holds(column);
        pixels[y][x] = is_inside ? images.at(corner.image, row, column) : nullptr;
      }
    }
    const int64_t stride = band.point_stride();
    for_each_vector<float>(0, images.channels, [&](int64_t c, auto extent) {
      float* to = band.from(c) + tile * kDepth + c % kDepth;
      both_ways<kSide, kSide>(
          [](auto at, auto put) { spread_inputs(at, put); },
          [&](int y, int x) { return pixels[y][x] ? load(pixels[y][x] + c, extent) : Floats{}; },
          [&](int, int, Floats value) { store(to, value), to += stride; });
    });
  }

  int64_t place_of(int64_t filter, int64_t channel) const {
    return filter * 9 * args_.x.channels + channel * (args_.channels_last ? 1 : 9);
  }

  // To [points, channels, filters].
  __attribute__((noinline, flatten)) void transform_weights(int64_t filter, int64_t first, float* to) const {
    constexpr int64_t kPiece = 16;  // channels, whose turned weights stay in the first cache
    const int64_t channels = args_.x.channels, filters = min(kWidth, args_.filters - filter);
    alignas(64) float memory[kPiece * 9 * kWidth];
    if (filters < kWidth) std::fill_n(memory, kPiece * 9 * kWidth, 0.0f);
    for (int64_t piece = first; piece < min(channels, first + kDepth); piece += kPiece) {
      const int64_t count = min(kPiece, channels - piece), runs = args_.channels_last ? 9 : 1;
      for (int64_t run = 0; run < runs; ++run) {
        copy_transposed<float>(filters, count * 9 / runs,
                               {args_.weights + place_of(filter, piece) + run * channels, 9 * channels},
                               {memory + run * kWidth, runs * kWidth});
      }
      for (int64_t c = 0; c < count; ++c) {
        for (int64_t lane = 0; lane < kWidth; lane += kVector) {
          const float* taps = memory + c * 9 * kWidth + lane;
          float* points = to + (piece - first + c) * kWidth + lane;
          both_ways<3, kSide>(
              [](auto at, auto put) { spread_weights(at, put); },
              [&](int y, int x) { return load(taps + (3 * y + x) * kWidth); },
              [&](int y, int x, Floats v) { store(points + (kSide * y + x) * kWeightStride, v); });
        }
      }
    }
  }

  // The block of weights at `next` is fetched meanwhile: a line of each filter for each point.
  __attribute__((noinline, flatten)) void multiply(Band band, int64_t first, const float* weights,
                                                   int64_t next, Rows<float> sums) const {
    const int64_t channels = args_.x.channels, depth = min(kDepth, channels - first);
    for (int point = 0; point < kPoints; ++point) {
      const Scalars<float> inputs{band.from(first) + point * band.point_stride(), kDepth, 1};
      const int64_t line =
          args_.channels_last ? point / 4 * channels + point % 4 * kLineFloats : point * kLineFloats;
      for (int64_t i = 0, height; i < band.tiles; i += height) {
        height = next_height(band.tiles - i);
        int64_t ahead = (next + line) * sizeof(float);
        const int64_t stride = i ? 0 : 9 * channels * sizeof(float);
        with_constant<kTileRows>(height, [&]<int Height>() {
          multiply_tile<Height, 2>(depth, inputs.from_row(i),
                                   Rows<const float>{weights + point * kWeightStride, kWidth},
                                   Rows<float>{sums[point] + i * kWidth, kWidth}, first > 0,
                                   [&] { prefetch(args_.weights, ahead), ahead += stride; });
        });
      }
    }
  }

  template <class Extent>
  __attribute__((noinline, flatten)) void write(Band band, int64_t filter, Extent extent,
                                                Rows<const float> sums) const {
    const Finish finish(args_);
    const int64_t filters = args_.filters;
    float* result = args_.result + filter;
    for (int64_t tile = 0; tile < band.tiles; ++tile) {
      const Corner corner = corner_of(band.first + tile);
      const int64_t first = (corner.image * height_ + corner.y) * width_ + corner.x;
      const int64_t rows = height_ - corner.y, columns = width_ - corner.x, width = width_;
      both_ways<kSide, kOutputs>([](auto at, auto put) { gather_outputs(at, put); },
                                 [&](int y, int x) { return load(sums[kSide * y + x] + tile * kWidth); },
                                 [&](int y, int x, Floats sum) {
                                   const int64_t pixel = (first + y * width + x) * filters;
                                   if (y < rows && x < columns)
                                     store(result + pixel, finish(sum, pixel, filter, extent), extent);
                                 });
    }
  }

  const Convolution& args_;
  int64_t height_, width_, tiles_down_, tiles_across_;
};

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
