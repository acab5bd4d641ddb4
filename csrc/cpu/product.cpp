// Dense products. The depth is cut by its size alone, so any split among threads gives the same sums.
#include "kernel/product.h"

#include "cpu/product_blocked.h"
#include "cpu/product_thin.h"

namespace mxops::cpu {

void run(Target, const Product& args) {
  visit_stored<float>(args.dtype, [&]<class T>(T) {
    const bool is_thin = min(args.rows, args.columns) <= Product::kThin;
    is_thin ? ThinProduct<T>(args).run() : BlockedProduct<T>(args).run();
  });
}

}  // namespace mxops::cpu
