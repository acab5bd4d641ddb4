// Windows that keep the channels apart: depthwise convolution and pooling.
#pragma once

#include "cpu/convolution/finish.h"
#include "cpu/parallel.h"
#include "cpu/product/pack.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

// Folds each window with `add(total, value, tap, channel, extent)`, leaving out the padding, and hands it to
// `put(total, offset of the output pixel, channel, extent)`.
inline void fold_windows(const Images& x, float start, auto add, auto put) {
  const int64_t height = x.down.outputs(), width = x.across.outputs();
  const int64_t grain = grain_for(1 << 15, width * x.channels * x.taps());
  parallel_for(x.batch * height, grain, [&](int64_t begin, int64_t end) MXOPS_HOT {
    struct Tap {
      const float* pixel;
      int64_t number;
    };
    const Scratch<Tap> taps(x.taps());
    for (int64_t row = begin; row < end; ++row) {
      const int64_t image = row / height, output_row = row % height;
      for (int64_t column = 0; column < width; ++column) {
        int64_t count = 0;
        for (int64_t i = 0; i < x.down.taps; ++i) {
          const int64_t y = x.down.input(output_row, i);
          for (int64_t j = 0; j < x.across.taps && x.down.holds(y); ++j) {
            const int64_t at = x.across.input(column, j);
            if (x.across.holds(at)) taps[count++] = {x.at(image, y, at), i * x.across.taps + j};
          }
        }
        const auto fold = [&]<int Vectors>(int64_t c, auto extent) {
          Floats totals[Vectors];
          std::fill_n(totals, Vectors, splat(start));
          for (int64_t n = 0; n < count; ++n) {
            MXOPS_UNROLL
            for (int v = 0; v < Vectors; ++v) {
              const int64_t channel = c + v * kLanes<float>;
              totals[v] =
                  add(totals[v], load(taps[n].pixel + channel, extent), taps[n].number, channel, extent);
            }
          }
          MXOPS_UNROLL
          for (int v = 0; v < Vectors; ++v)
            put(totals[v], (row * width + column) * x.channels, c + v * kLanes<float>, extent);
        };
        int64_t c = 0;
        for (; c + 4 * kLanes<float> <= x.channels; c += 4 * kLanes<float>)
          fold.template operator()<4>(c, Full{});
        for_each_vector<float>(c, x.channels,
                               [&](int64_t at, auto extent) { fold.template operator()<1>(at, extent); });
      }
    }
  });
}

inline void convolve_depthwise(const Convolution& args) {
  const int64_t taps = args.x.taps(), stride = round_up(args.filters, kLanes<float>);
  const Scratch<float> memory(taps * stride);
  const Rows<float> weights{memory.data(), stride};
  copy_transposed<float>(args.filters, taps, {args.weights, taps}, weights);
  fold_windows(
      args.x, 0,
      [weights](Floats sum, Floats value, int64_t tap, int64_t channel, auto) {
        return fma(value, load(weights[tap] + channel), sum);
      },
      [result = args.result, finish = Finish(args)](Floats sum, int64_t pixel, int64_t channel, auto extent) {
        store(result + pixel + channel, finish(sum, pixel, channel, extent), extent);
      });
}

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
