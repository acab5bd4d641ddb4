// Dense products. The depth is cut by its size alone, so any split among threads gives the same sums.
#include "kernel/product.h"

#include "cpu/product_blocked.h"
#include "cpu/product_thin.h"

namespace mxops::cpu {
namespace {

template <class T>
void multiply(const Product& args) {
  min(args.rows, args.columns) <= Product::kThin ? ThinProduct<T>(args).run() : BlockedProduct<T>(args).run();
}

}  // namespace

void run(Target, const Product& args) {
  if (args.dtype == DType::float16) return multiply<Half>(args);
  if (args.dtype == DType::bfloat16) return multiply<BFloat16>(args);
  multiply<float>(args);
}

}  // namespace mxops::cpu
