#include "cuda/timer.h"

#include <cmath>

#include "cuda/library.h"

namespace gt::cuda {
namespace {

// Asking about an event would otherwise spoil a capture that is under way on any other stream.
class RelaxedCapture {
 public:
  RelaxedCapture() { driver().exchange_capture_mode(&mode_); }
  ~RelaxedCapture() { exchange_(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  int mode_ = kRelaxedCapture;
  Status (*exchange_)(int*) = driver().exchange_capture_mode;
};

bool record(Event& event, void* stream) {
  const RelaxedCapture relaxed;
  return (event != nullptr || driver().create_event(&event, 0) == kSuccess) &&
         driver().record_event(event, static_cast<Stream>(stream)) == kSuccess;
}

}  // namespace

bool EventTimer::is_usable(void* stream) const {
  return is_current(device_) && !is_capturing(static_cast<Stream>(stream));
}

// A first launch loads the kernel's code.
bool EventTimer::is_warm(int contestant) const {
  return winners_[contestant] == nullptr || winners_[contestant]->has_launched();
}

bool EventTimer::start(std::size_t place, double /*now*/, void* stream) {
  return record(starts_[place], stream);
}

bool EventTimer::stop(std::size_t place, double /*now*/, void* stream) {
  return record(stops_[place], stream);
}

std::optional<double> EventTimer::seconds(std::size_t place) {
  const RelaxedCapture relaxed;
  const Status status = driver().query_event(stops_[place]);
  if (status == kNotReady) return std::nullopt;
  float ms = 0;
  const bool is_read =
      status == kSuccess && driver().elapsed(&ms, starts_[place], stops_[place]) == kSuccess;
  return is_read && ms > 0 ? ms / 1e3 : INFINITY;
}

}  // namespace gt::cuda
