// What the operating system knows about this process: what it holds, and whether it had to wait.
#pragma once

#include <array>
#include <vector>

#include "common/types.h"

namespace gt {

// Everything that a candidate could leak.
using Holdings = std::array<Index, 5>;
inline constexpr std::array kHoldingNames{"bytes of heap", "bytes of mapped memory",
                                          "file descriptors", "threads", "bytes of device memory"};
// All but the device's memory.
Holdings holdings();

// Seconds of processor time that the calling thread has used.
double thread_seconds();

// Tells whether other processes took cores from our threads. It watches those that exist now.
class Contention {
 public:
  Contention();
  ~Contention();
  Contention(const Contention&) = delete;
  Contention& operator=(const Contention&) = delete;

  // The most seconds that any thread has been kept from running since the last call.
  double longest_wait();

 private:
  struct Thread {
    int file;
    Index waited;
  };
  std::vector<Thread> threads_;
  Index preemptions_ = 0;
};

}  // namespace gt
