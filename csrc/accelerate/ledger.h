// What `mxops run --report` prints: calls and time for what the stand-ins served, for what they declined and
// why, and for the rest of torch's operators. It lies in memory that all processes of a run share, so that
// nothing is lost with one that is killed. mxops/_startup/_mxops_report.py reads it.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>

namespace mxops::accelerate::ledger {

inline std::atomic<bool> is_open = false;

// `memory` starts as zeros, and has to last as long as the process.
void open(std::span<std::byte> memory);

// A call of one of torch's operators or of a stand-in, among those that this thread is in.
struct Frame {
  const char *name, *reason;
  Frame* outer;
  int64_t start, inner_time;
  // A stand-in counts as served until it declines.
  bool is_stand_in, is_served, is_within_served, is_counted_within;
};

void enter(Frame& frame, const char* name, bool is_stand_in);
void leave(Frame& frame);

// About the innermost stand-in. Its first reason counts.
void note_reason(const char* reason);

class StandInCall {
 public:
  explicit StandInCall(const char* name) : is_noted_(is_open.load(std::memory_order_acquire)) {
    if (is_noted_) enter(frame_, name, true);
  }
  StandInCall(const StandInCall&) = delete;
  ~StandInCall() {
    if (is_noted_) leave(frame_);
  }

  void decline() { frame_.is_served = false; }

 private:
  bool is_noted_;
  Frame frame_;
};

}  // namespace mxops::accelerate::ledger
