// Products of bytes, on the same tile as those of floats: four steps of depth share a lane.
#include <cstring>

#include "cpu/parallel.h"
#include "cpu/product/pack.h"

namespace mxops::cpu {

void run(Target, const ByteProduct& args) {
  const int64_t quads = args.depth / 4;
  parallel_for(
      ceil_div(args.columns, kPanel), grain_for(1 << 16, args.rows * quads * kPanel),
      [&](int64_t begin, int64_t end) {
        const Scratch<int32_t> panel(quads * kPanel), sums(args.rows * kPanel);
        for (int64_t j = begin * kPanel; j < min(end * kPanel, args.columns); j += kPanel) {
          const int64_t width = min<int64_t>(kPanel, args.columns - j);
          copy_transposed<int32_t>(width, quads, {args.b + j * quads, quads}, {panel.data(), kPanel});
          multiply_block<int32_t>(args.rows, width, quads, {args.a, quads, 1}, {panel.data(), kPanel},
                                  {sums.data(), kPanel}, false);
          for (int64_t i = 0; i < args.rows; ++i)
            std::memcpy(args.result + i * args.columns + j, &sums[i * kPanel], width * sizeof(int32_t));
        }
      });
}

}  // namespace mxops::cpu
