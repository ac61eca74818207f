// Working memory from the process's one pool, which keeps buffers from call to call so that the
// steady state allocates nothing. All calling threads share the pool and its cap, and none waits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "scratch.h"

namespace gt {

// What a call does that would take the pool past `most_scratch_bytes`, even without idle buffers.
enum class OverCap : std::uint8_t { refuse, free_afterwards };

// For one call at a time. A refusal is a std::bad_alloc.
class SharedScratch final : public Scratch {
 public:
  SharedScratch(int threads, OverCap over_cap)
      : cap_(most_scratch_bytes(threads)), over_cap_(over_cap) {}
  SharedScratch(const SharedScratch&) = delete;
  SharedScratch& operator=(const SharedScratch&) = delete;
  ~SharedScratch() override { release(); }

  void* take(Index bytes) override;
  void release() override;

  // By the whole pool, in use or idle.
  static Index bytes_held();

  struct Buffers;

 private:
  Index cap_;
  OverCap over_cap_;
  Buffers* buffers_ = nullptr;  // null until memory is taken
  std::size_t taken_ = 0;
  bool keeps_ = true;
};

}  // namespace gt
