// Working memory for one kernel call. Kernels allocate nothing themselves, so that the verifier
// can put guard pages around their buffers and the hook can reuse its own.
#pragma once

#include <cstddef>
#include <cstdint>

#include "common/types.h"

namespace gt {

constexpr Index kCacheLine = 64;

// Rows that are an odd number of cache lines apart do not compete for the same cache sets.
constexpr Index odd_lines(Index bytes) { return (ceil_div(bytes, kCacheLine) | 1) * kCacheLine; }

// The cap on a process's working memory, for all its calls together. `threads` is torch's count.
constexpr Index most_scratch_bytes(int threads) { return (256 + Index{8} * threads) << 20; }

class Scratch {
 public:
  virtual ~Scratch() = default;
  // Only the calling thread takes memory. A size that is a multiple of kCacheLine is so aligned.
  virtual void* take(Index bytes) = 0;
  // Ends the call: what was taken may be handed out again.
  virtual void release() = 0;
};

// Hands out consecutive pieces of memory. With none to start from, it only counts them.
class Arena {
 public:
  explicit Arena(void* start = nullptr) : start_(static_cast<char*>(start)) {}

  template <class T>
  T* take(Index count) {
    const Index at = bytes_;
    bytes_ += round_up(count * Index{sizeof(T)}, kCacheLine);
    return start_ != nullptr ? reinterpret_cast<T*>(start_ + at) : nullptr;
  }
  [[nodiscard]] Index bytes() const { return bytes_; }

 private:
  char* start_;
  Index bytes_ = 0;
};

// What a call does that would take the pool past `most_scratch_bytes`, even without idle buffers.
enum class OverCap : std::uint8_t { refuse, free_afterwards };

// From the process's one pool, which keeps buffers from call to call so that the steady state
// allocates nothing. All calling threads share the pool and its cap, and none waits.
//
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
