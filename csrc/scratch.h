// Working memory for one kernel call. Kernels allocate nothing themselves, so that the verifier
// can put guard pages around their buffers and the hook can reuse its own.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

#include "gemm.h"

namespace gt {

constexpr Index kCacheLine = 64;

// Rows that are an odd number of cache lines apart do not compete for the same cache sets.
constexpr Index odd_lines(Index bytes) { return (ceil_div(bytes, kCacheLine) | 1) * kCacheLine; }

class Scratch {
 public:
  virtual ~Scratch() = default;
  // Only the calling thread takes memory. A size that is a multiple of kCacheLine is so aligned.
  virtual void* take(Index bytes) = 0;
  // Ends the call: what was taken may be handed out again.
  virtual void release() = 0;
};

// Keeps small buffers from call to call, so that the steady state allocates nothing.
class ReusedScratch final : public Scratch {
 public:
  // Call with the thread count before taking memory. A buffer holds a share for each thread, so the
  // size up to which it is kept grows with their number.
  void serve(int threads) { largest_kept_ = kKeptForEachThread * std::max(threads, 2); }

  void* take(Index bytes) override {
    if (taken_ == buffers_.size()) buffers_.emplace_back();
    Buffer& buffer = buffers_[taken_++];
    if (buffer.bytes < bytes) {
      buffer = {};
      buffer.data.reset(std::aligned_alloc(kCacheLine, round_up(bytes, kCacheLine)));
      if (!buffer.data) throw std::bad_alloc();
      buffer.bytes = bytes;
    }
    return buffer.data.get();
  }

  void release() override {
    for (; taken_ > 0; --taken_) {
      if (buffers_[taken_ - 1].bytes > largest_kept_) buffers_[taken_ - 1] = {};
    }
  }

 private:
  static constexpr Index kKeptForEachThread = Index{32} << 20;
  struct Free {
    void operator()(void* data) const { std::free(data); }
  };
  struct Buffer {
    std::unique_ptr<void, Free> data;
    Index bytes = 0;
  };
  std::vector<Buffer> buffers_;
  std::size_t taken_ = 0;
  Index largest_kept_ = 2 * kKeptForEachThread;
};

}  // namespace gt
