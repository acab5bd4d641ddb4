// Each kernel file is compiled once for each instruction set, and `launch` calls the one that is in use.
#pragma once

#include "machine/machine.h"

namespace mxops::cpu {

template <Isa... Sets, class Args>
void launch_among(const Args& args) {
  if (!((machine.isa == Sets && (run(On<Sets>{}, args), true)) || ...)) run(On<Isa::baseline>{}, args);
}

template <class Args>
void launch(const Args& args) {
#if defined(__x86_64__)
  launch_among<Isa::avx2, Isa::avx_vnni, Isa::avx512, Isa::avx512_vnni, Isa::avx512_bf16>(args);
#elif defined(__aarch64__)
  launch_among<Isa::neon, Isa::neon_dot>(args);
#else
  launch_among<>(args);
#endif
}

}  // namespace mxops::cpu
