// Dense products of floats, from three parts: pack.h lays the operands out, tile.h sums, and epilogue.h
// writes the result. The depth is cut by its size alone, so any split among threads gives the same sums.
#include "kernel/product.h"

#include "cpu/product/blocked.h"
#include "cpu/product/thin.h"

namespace mxops::cpu {

void run(Target, const Product& args) {
  visit_stored<float>(args.dtype, [&]<class T>(T) {
    args.method == Product::Method::thin ? ThinProduct<T>(args).run() : BlockedProduct<T>(args).run();
  });
}

void run(Target, const PanelColumns& args) { *args.count = kPanel; }

void run(Target, const PackPanels& args) {
  visit_stored<float>(args.dtype, [&]<class T>(T) {
    const int64_t size = args.depth * kPanel;
    parallel_for(ceil_div(args.columns, kPanel), grain_for(1 << 15, size), [&](int64_t begin, int64_t end) {
      const int64_t first = begin * kPanel, count = min(end * kPanel, args.columns) - first;
      if (count % kPanel) std::fill_n(args.panels + (end - 1) * size, size, 0.0f);
      pack_panels(args.b, args.b.at<T>(0, 0, first), args.depth, count, args.panels + begin * size);
    });
  });
}

}  // namespace mxops::cpu
