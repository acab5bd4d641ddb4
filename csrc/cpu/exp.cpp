#include "kernel/exp.h"

#include "cpu/parallel.h"
#include "cpu/simd/exp.h"
#include "cpu/simd/memory.h"

namespace mxops::cpu {

void run(Target, const Exp& args) {
  constexpr int64_t kGrain = 8192;
  visit_float(args.dtype, [&]<class T>(T) {
    parallel_for(args.numel, kGrain, [&](int64_t begin, int64_t end) MXOPS_HOT {
      const auto* x = static_cast<const T*>(args.x);
      auto* y = static_cast<T*>(args.y);
      for_each_vector<T>(begin, end,
                         [&](int64_t i, auto extent) { store(y + i, exp_any(load(x + i, extent)), extent); });
    });
  });
}

}  // namespace mxops::cpu
