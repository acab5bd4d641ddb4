// What the system says of this process's memory, and advice to it.
#pragma once

#include <optional>

#include "runtime/page_ranges.h"

namespace mxops::system_memory {

std::optional<size_t> resident_bytes();
size_t resident_bytes(Range range);

// Whether `ulimit -v` or `-d` is set, under which even pages that hold nothing count.
bool limits_addresses();

// Whether the system gives huge pages to those who ask, and only to them.
bool has_huge_pages_on_request();

// Moves the range onto a huge page if all of it has been written, which then costs no memory. False if it has
// not, and is worth another try.
bool settle_on_huge_page(Range range);

// Stops counting the range's pages as the process's, if all are those of a mapped file. Nothing is lost.
// Returns whether they are.
bool unload_file_pages(Range range);

// Gives back what malloc holds for later.
void trim_heap();

}  // namespace mxops::system_memory
