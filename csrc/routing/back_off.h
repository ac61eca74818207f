// Tries ever more seldom what keeps failing. A kernel that meets a NaN gives up, and the default
// then runs too, so a shape whose every call has one would pay for both for ever.
#pragma once

#include <algorithm>
#include <atomic>

namespace gt {

// Threads may lose each other's counts, which only moves the next try.
class BackOff {
 public:
  // Counts a call, and says whether it should not try.
  bool skips() {
    const int left = left_.load(kRelaxed);
    if (left > 0) left_.store(left - 1, kRelaxed);
    return left > 0;
  }

  // One failure skips nothing, and those in a row after it skip 1, 3, 7 and so on.
  void met() {
    const int pause = pause_.load(kRelaxed);
    left_.store(pause, kRelaxed);
    pause_.store(std::min(2 * pause + 1, kLongestPause), kRelaxed);
  }

  void passed() {
    if (pause_.load(kRelaxed) != 0) pause_.store(0, kRelaxed);
  }

 private:
  static constexpr auto kRelaxed = std::memory_order_relaxed;
  static constexpr int kLongestPause = 255;
  std::atomic<int> left_{0};
  std::atomic<int> pause_{0};
};

}  // namespace gt
