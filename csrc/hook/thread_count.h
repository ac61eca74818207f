// Asking PyTorch for the calling thread's thread count, which also sets that thread up.
#pragma once

#include <ATen/Parallel.h>
#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace gt {

// After a fork, the first thread that PyTorch sets up rebuilds a pool with no lock, and any other
// that is set up meanwhile raises "Invalid thread pool!". Stock multiplies set their threads up
// later or never, so ours take turns, and try again if an operator of PyTorch's got in the way.
// A thread waits for about a second at most, once.
inline void set_up_this_thread() {
  constexpr int kMostTries = 10'000;
  // A fork may come in the middle of a turn, which must not count in the child.
  static std::atomic<pid_t> process_in_a_turn{0};
  const pid_t process = getpid();
  for (int tries = 0; tries < kMostTries; ++tries) {
    if (process_in_a_turn.exchange(process) != process) {
      const auto end_turn = c10::make_scope_exit([] { process_in_a_turn = 0; });
      try {
        at::get_num_threads();
        return;
      } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): it is tried again
      }
    }
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

inline int thread_count() {
  thread_local bool is_set_up = false;
  if (!is_set_up) [[unlikely]] {
    set_up_this_thread();
    is_set_up = true;
  }
  return at::get_num_threads();
}

}  // namespace gt
