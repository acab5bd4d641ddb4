// All that mxops asks of the operating system beyond POSIX. linux.cpp has the answers, and portable.cpp what
// is safe to assume anywhere else. MXOPS_PORTABLE_SYSTEM chooses the latter on Linux too.
#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#if defined(__linux__) && !defined(MXOPS_PORTABLE_SYSTEM)
#define MXOPS_LINUX
#endif

namespace mxops {

struct Range {
  uintptr_t start;
  size_t size;

  uintptr_t end() const { return start + size; }
  void* data() const { return reinterpret_cast<void*>(start); }
};

namespace os {

// The processor

struct ArmFeatures {
  bool has_dot_product, multiplies_bfloat16, multiplies_float16;
};

ArmFeatures arm_features();
std::optional<int64_t> cache_bytes(int level);

// The process

// Whether it was forked before mxops was loaded, and has not called exec since.
bool was_forked();

// Whether `ulimit -v` or `-d` is set, under which even pages that hold nothing count.
inline bool limits_addresses() {
  const auto is_set = [](auto kind) {
    rlimit limit;
    return getrlimit(kind, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  };
  return is_set(RLIMIT_AS) || is_set(RLIMIT_DATA);
}

// Its memory

inline size_t page_bytes() { return sysconf(_SC_PAGESIZE); }

// Whether the next two can answer.
bool counts_resident_pages();
std::optional<size_t> resident_bytes();
size_t resident_bytes(Range pages);

// Whether the system gives huge pages to those who ask, and only to them.
bool has_huge_pages_on_request();
void ask_for_huge_pages(Range range);

// Moves the range onto a huge page if all of it has been written, which then costs no memory. False if it has
// not, and is worth another try.
bool settle_on_huge_page(Range range);

// Stops counting the range's pages as the process's, if all are those of a mapped file. Nothing is lost.
// Returns whether they are.
bool unload_file_pages(Range range);

// Gives back what malloc holds for later.
void trim_heap();

}  // namespace os
}  // namespace mxops
