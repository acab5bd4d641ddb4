// The one record of the processor. Choices are made from it in policy.cpp, and tests may put another in
// place.
#pragma once

#include <string>
#include <vector>

#include "kernel/declare.h"

namespace mxops {

struct Machine {
  std::string maker;  // as the processor spells it, on x86
  cpu::Isa isa;       // in use
  // What torch's kernels can use, whichever set ours do.
  bool has_avx512, multiplies_bfloat16, multiplies_float16;
  int64_t first_cache, second_cache, last_cache;  // in bytes; the first is that for data
};

extern Machine machine;

const char* isa_name(cpu::Isa isa);

// Those that were built and that this processor runs, from the oldest to the newest.
std::vector<cpu::Isa> supported_isas();

// The newest if `name` is empty. Throws std::invalid_argument.
cpu::Isa supported_isa(const std::string& name);

}  // namespace mxops
