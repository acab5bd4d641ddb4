#include "cpu/isa.h"

#include <stdexcept>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace mxops::cpu {

Isa active_isa = Isa::baseline;

const char* isa_name(Isa isa) {
  constexpr const char* kNames[] = {"baseline", "avx2", "avx512", "neon"};
  return kNames[static_cast<int>(isa)];
}

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas{Isa::baseline};
#if defined(__x86_64__)
  // Every processor with AVX2 and FMA also has F16C, which older compilers cannot ask about.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return isas;
  isas.push_back(Isa::avx2);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    isas.push_back(Isa::avx512);
  }
#elif defined(__aarch64__)
  isas.push_back(Isa::neon);
#endif
  return isas;
}

bool is_xeon() {
#if defined(__x86_64__)
  return __builtin_cpu_is("intel") && __builtin_cpu_supports("avx512f");
#else
  return false;
#endif
}

bool is_amd() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

bool multiplies_natively([[maybe_unused]] DType half_type) {
#if defined(__x86_64__)
  // Asked once, since a virtual machine traps the instruction.
  static const auto [bfloat16, float16] = [] {
    unsigned first[4] = {}, second[4] = {};
    __get_cpuid_count(7, 0, first, first + 1, first + 2, first + 3);
    __get_cpuid_count(7, 1, second, second + 1, second + 2, second + 3);
    constexpr unsigned kAvx512Bf16 = 1 << 5, kAvx512Fp16 = 1 << 23;
    return std::pair<bool, bool>(second[0] & kAvx512Bf16, first[3] & kAvx512Fp16);
  }();
  return half_type == DType::bfloat16 ? bfloat16 : float16;
#elif defined(__aarch64__)
  constexpr unsigned long kBf16 = 1 << 14, kFp16 = 1 << 10;
  return half_type == DType::bfloat16 ? getauxval(AT_HWCAP2) & kBf16 : getauxval(AT_HWCAP) & kFp16;
#else
  return false;
#endif
}

void select_isa(const std::string& name) {
  std::string choices;
  for (const Isa isa : supported_isas()) {
    if (name == isa_name(isa)) {
      active_isa = isa;
      return;
    }
    if (name.empty()) active_isa = isa;
    choices += (choices.empty() ? "" : ", ") + std::string(isa_name(isa));
  }
  if (!name.empty()) {
    throw std::invalid_argument("MXOPS_ISA: expected an instruction set that this processor runs (" +
                                choices + "), got '" + name + "'");
  }
}

}  // namespace mxops::cpu
