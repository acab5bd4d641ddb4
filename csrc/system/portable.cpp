#include "system/system.h"

#ifndef MXOPS_LINUX

namespace mxops::os {

// Those of the oldest processor that the compiler aims at, which for macOS is the M1.
ArmFeatures arm_features() {
#ifdef __ARM_FEATURE_DOTPROD
  return {true, false, false};
#else
  return {};
#endif
}

std::optional<int64_t> cache_bytes(int) { return std::nullopt; }
bool was_forked() { return false; }
bool counts_resident_pages() { return false; }
std::optional<size_t> resident_bytes() { return std::nullopt; }
size_t resident_bytes(Range) { return 0; }
bool has_huge_pages_on_request() { return false; }
void ask_for_huge_pages(Range) {}
bool settle_on_huge_page(Range) { return true; }
bool unload_file_pages(Range) { return false; }
void trim_heap() {}

}  // namespace mxops::os

#endif
