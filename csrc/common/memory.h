// The tuner's memory: counted exactly, and fenced by guard pages.
//
// An operand can touch only one of its two guards, so it is placed against either end. A stray
// access to a guard, or a write to a sealed operand, is recorded and let through: it lands in our
// own pages, and the candidate gets its verdict without costing a worker.
#pragma once

#include <cstdint>
#include <deque>

#include "common/scratch.h"
#include "common/types.h"

namespace gt {

enum class Flush : std::uint8_t { start, end };

class Guarded {
 public:
  Guarded(Index bytes, Flush flush);
  ~Guarded();
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;

  [[nodiscard]] char* data() const { return data_; }
  [[nodiscard]] Index bytes() const { return bytes_; }
  // Makes the data read-only.
  void seal() const;
  // Whether the rest of the page, on the side without a guard, is as it was.
  [[nodiscard]] bool slack_is_untouched() const;
  // For the signal handler: if `address` is ours, records the violation and opens its page.
  bool forgive(char* address) const;

 private:
  Index bytes_;
  Index usable_;  // whole pages between the guards
  char* mapping_;
  char* data_;
  int slot_ = 0;
};

class GuardedScratch final : public Scratch {
 public:
  explicit GuardedScratch(Flush flush) : flush_(flush) {}
  void* take(Index bytes) override;
  void release() override { taken_.clear(); }

 private:
  Flush flush_;
  std::deque<Guarded> taken_;
};

struct Violations {
  bool out_of_bounds;
  bool wrote_input;
};

// What has happened since the last call.
Violations take_violations();

// For the signal handler. False if the address belongs to no Guarded.
bool forgive_fault(void* address);

// The bytes that all Guarded hold, guards apart.
Index live_bytes();

}  // namespace gt
