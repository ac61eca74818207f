// Times a call between two events on its stream, which are read once they have passed.
#pragma once

#include <vector>

#include "common/timer.h"
#include "cuda/winner.h"

namespace gt::cuda {

class EventTimer final : public Timer {
 public:
  // `winners` is by contestant, with null for the default.
  EventTimer(std::vector<const Winner*> winners, int device)
      : winners_(std::move(winners)), device_(device) {}

  [[nodiscard]] bool is_usable(void* stream) const override;
  [[nodiscard]] bool is_warm(int contestant) const override;
  bool start(std::size_t place, double now, void* stream) override;
  bool stop(std::size_t place, double now, void* stream) override;
  std::optional<double> seconds(std::size_t place) override;

 private:
  std::vector<const Winner*> winners_;
  int device_;
  std::array<Event, kPlaces> starts_{}, stops_{};
};

}  // namespace gt::cuda
