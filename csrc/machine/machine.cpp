#include "machine/machine.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "system/system.h"

namespace mxops {
namespace {

using cpu::Isa;

struct Processor {
  std::string maker;
  std::vector<Isa> isas{Isa::baseline};
  bool multiplies_bfloat16 = false, multiplies_float16 = false;
};

#if defined(__x86_64__)
Processor ask_processor() {
  enum { eax, ebx, ecx, edx };
  const auto ask = [](unsigned leaf, unsigned part) {
    std::array<unsigned, 4> words{};
    __get_cpuid_count(leaf, part, &words[eax], &words[ebx], &words[ecx], &words[edx]);
    return words;
  };
  const auto name = ask(0, 0), first = ask(7, 0), second = ask(7, 1);
  const bool avx_vnni = second[eax] >> 4 & 1, avx512_vnni = first[ecx] >> 11 & 1;
  const unsigned letters[] = {name[ebx], name[edx], name[ecx]};
  Processor found{.maker = {reinterpret_cast<const char*>(letters), sizeof(letters)},
                  .multiplies_bfloat16 = bool(second[eax] >> 5 & 1),
                  .multiplies_float16 = bool(first[edx] >> 23 & 1)};
  __builtin_cpu_init();
  // These also ask whether the system saves the registers. Every processor with AVX2 and FMA has F16C.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return found;
  found.isas.push_back(Isa::avx2);
  if (avx_vnni) found.isas.push_back(Isa::avx_vnni);
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
    return found;
  }
  found.isas.push_back(Isa::avx512);
  if (avx512_vnni) found.isas.push_back(Isa::avx512_vnni);
  if (avx512_vnni && found.multiplies_bfloat16) found.isas.push_back(Isa::avx512_bf16);
  return found;
}
#elif defined(__aarch64__)
Processor ask_processor() {
  const os::ArmFeatures features = os::arm_features();
  Processor found{.isas = {Isa::baseline, Isa::neon},
                  .multiplies_bfloat16 = features.multiplies_bfloat16,
                  .multiplies_float16 = features.multiplies_float16};
  if (features.has_dot_product) found.isas.push_back(Isa::neon_dot);
  return found;
}
#else
Processor ask_processor() { return {}; }
#endif

// Asked once, since a virtual machine traps the question.
const Processor& processor() {
  static const Processor found = ask_processor();
  return found;
}

Machine this_machine() {
  const Processor& found = processor();
  const int64_t second_cache = os::cache_bytes(2).value_or(512 << 10);
  return {found.maker,
          found.isas.back(),
          std::ranges::count(found.isas, Isa::avx512) > 0,
          found.multiplies_bfloat16,
          found.multiplies_float16,
          os::cache_bytes(1).value_or(32 << 10),
          second_cache,
          os::cache_bytes(3).value_or(second_cache)};
}

}  // namespace

Machine machine = this_machine();

const char* isa_name(Isa isa) {
  constexpr const char* kNames[] = {"baseline",    "avx2",        "avx_vnni", "avx512",
                                    "avx512_vnni", "avx512_bf16", "neon",     "neon_dot"};
  return kNames[static_cast<int>(isa)];
}

std::vector<Isa> supported_isas() { return processor().isas; }

Isa supported_isa(const std::string& name) {
  if (name.empty()) return processor().isas.back();
  std::string choices;
  for (const Isa isa : processor().isas) {
    if (name == isa_name(isa)) return isa;
    choices += (choices.empty() ? "" : ", ") + std::string(isa_name(isa));
  }
  throw std::invalid_argument("MXOPS_ISA: expected an instruction set that this processor runs (" + choices +
                              "), got '" + name + "'");
}

}  // namespace mxops
