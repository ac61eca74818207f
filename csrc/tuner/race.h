// The race and the confirmation: rules fed with numbers. No clock and no kernel appears here.
// Every loop has a bound of its own, whatever those numbers are and whether or not time is ever up.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

namespace gt {

struct Sample {
  double seconds;  // for one call
  bool disturbed;  // another process took a core meanwhile
};

// Whether a call can have taken this long. A sample that says otherwise counts as disturbed.
constexpr bool is_a_time(double seconds) { return seconds >= 1e-12 && seconds <= 1e9; }

// Once time is up, calls of this many seconds are made as seldom as a verdict allows.
constexpr double kLongCall = 0.05;

using Sampler = std::function<Sample(std::size_t contestant)>;
using TimeIsUp = std::function<bool()>;

struct Standing {
  std::size_t contestant;
  double seconds;
};

// Runs shuffled rounds, dropping clear losers after each. Returns all contestants, fastest first,
// or nothing if too many samples were disturbed. One round is run even when time is up.
std::optional<std::vector<Standing>> race(std::size_t contestants, const Sampler& sample,
                                          const TimeIsUp& time_is_up);

struct Confirmation {
  bool wins;
  double default_seconds;
  double finalist_seconds;
};

// Times the default (contestant 0) and the finalist (1) in fresh pairs. The finalist wins only if
// it is shown to be `margin` times as fast. Nothing if too many samples were disturbed.
std::optional<Confirmation> confirm(double margin, const Sampler& sample,
                                    const TimeIsUp& time_is_up);

}  // namespace gt
