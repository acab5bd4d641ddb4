// The depth is cut by its size alone, so any split among threads gives the same sums.
#include "kernel/convolution.h"

#include "cpu/convolution/channelwise.h"
#include "cpu/convolution/direct.h"
#include "cpu/convolution/winograd.h"

namespace mxops::cpu {

void run(Target, const Convolution& args) {
  if (args.method == Convolution::Method::direct) return DirectConvolution(args).run();
  args.method == Convolution::Method::winograd ? WinogradConvolution(args).run() : convolve_depthwise(args);
  if (is_clamp(args.activation)) return;
  run(Target{}, Pointwise{DType::float32, args.activation, args.x.outputs() * args.filters, args.result,
                          nullptr, args.result});
}

void run(Target, const MaxPool& args) {
  fold_windows(
      args.x, -__builtin_inff(),
      [](Floats most, Floats value, auto...) { return value != value ? value : max(value, most); },
      [result = args.result](Floats most, int64_t pixel, int64_t channel, auto extent) {
        store(result + pixel + channel, most, extent);
      });
}

}  // namespace mxops::cpu
