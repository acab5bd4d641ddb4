// Instruction sets. Each kernel file is compiled once for each, and `launch` calls the active one.
#pragma once

#include <string>
#include <vector>

#include "kernel/declare.h"

namespace mxops::cpu {

const char* isa_name(Isa isa);

// Those that were built and that this processor runs, from the oldest to the newest.
std::vector<Isa> supported_isas();

// Activates the set called `name`, or the default one if `name` is empty. Throws std::invalid_argument.
void select_isa(const std::string& name);

extern Isa active_isa;

inline bool has_wide_vectors() { return active_isa == Isa::avx2 || active_isa == Isa::avx512; }

// One core of a Xeon gets little more from the shared cache than from memory. There, streaming stores pay
// sooner, and so does fetching results ahead.
bool is_xeon();

// torch's MKL runs its slower code there.
bool is_amd();

// Whether the processor has instructions that multiply this half type.
bool multiplies_natively(DType half_type);

template <class Args>
void launch(const Args& args) {
#if defined(__x86_64__)
  if (active_isa == Isa::avx2) return run(On<Isa::avx2>{}, args);
  if (active_isa == Isa::avx512) return run(On<Isa::avx512>{}, args);
#elif defined(__aarch64__)
  if (active_isa == Isa::neon) return run(On<Isa::neon>{}, args);
#endif
  run(On<Isa::baseline>{}, args);
}

}  // namespace mxops::cpu
