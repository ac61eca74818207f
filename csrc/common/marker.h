// How a worker announces what it is about to run: a page that it shares with the daemon, which
// reads it for deadlines and, after a crash, for blame. A message would wake the daemon before
// every timed call, and the daemon would then disturb that call.
//
// tuned/daemon/workers/marker.py reads the same layout.
#pragma once

#include <atomic>
#include <cstdint>
#include <stdexcept>
#include <string_view>

namespace gt {

// Seconds on the clock of Python's time.monotonic().
double now() noexcept;

struct Cancelled : std::runtime_error {
  Cancelled() : std::runtime_error("cancelled") {}
};

class Marker {
 public:
  // With a descriptor of -1, nobody is listening.
  explicit Marker(int descriptor);
  ~Marker();
  Marker(const Marker&) = delete;
  Marker& operator=(const Marker&) = delete;

  // `calls` is how often this process has called the candidate so far.
  void announce(std::string_view phase, std::string_view candidate = "", std::uint64_t calls = 0);
  // Throws Cancelled if the daemon has asked for that.
  void obey() const;

 private:
  struct Page {
    std::atomic<std::uint64_t> sequence;  // odd during a write
    std::atomic<std::uint64_t> cancel;
    double started;
    std::uint64_t calls;
    char phase[32];
    char candidate[320];
  };
  Page* page_;
};

}  // namespace gt
