// How a trial times a program's calls on one kind of device. Nothing here ever waits.
#pragma once

#include <array>
#include <cstddef>
#include <optional>

namespace gt {

// One thread at a time uses it, except for `is_usable`. `now` is the host's clock in seconds, and
// only a GPU has a `stream`.
class Timer {
 public:
  // The calls whose times may be unread at once. Each has a place below this.
  static constexpr std::size_t kPlaces = 8;

  virtual ~Timer() = default;
  [[nodiscard]] virtual bool is_usable(void* /*stream*/) const { return true; }
  // False while the contestant's next call would say nothing of its speed.
  [[nodiscard]] virtual bool is_warm(int /*contestant*/) const { return true; }
  // Both are false if the call cannot be timed.
  virtual bool start(std::size_t place, double now, void* stream) = 0;
  virtual bool stop(std::size_t place, double now, void* stream) = 0;
  // Nothing while the call is under way, and infinity if its time cannot be read.
  virtual std::optional<double> seconds(std::size_t place) = 0;
};

// For calls that are over when they return.
class HostTimer final : public Timer {
 public:
  bool start(std::size_t place, double now, void* /*stream*/) override {
    seconds_[place] = -now;
    return true;
  }
  bool stop(std::size_t place, double now, void* /*stream*/) override {
    seconds_[place] += now;
    return true;
  }
  std::optional<double> seconds(std::size_t place) override { return seconds_[place]; }

 private:
  std::array<double, kPlaces> seconds_{};
};

}  // namespace gt
