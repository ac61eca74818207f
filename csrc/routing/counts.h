// Reading what the process's calls have added up to.
#pragma once

#include <string>

#include "routing/slots.h"

namespace gt {

// One slot's calls so far.
struct Tally {
  std::size_t id;
  std::shared_ptr<Problem> problem;  // the first that missed, if one has
  Mode mode;
  Axes low;
  Axes high;
  bool untuned;   // `problem` still has no rule
  bool held;      // no trial may run on it
  bool on_trial;  // some candidate has yet to be judged
  Index missed_calls;
  double missed_seconds;
  Index tuned_calls;
  double tuned_seconds;
  double default_seconds;  // where a rule left the call to the default
  double saved_seconds;
  std::string key;  // of the rule that ran last
};

// Of those among these ids that have had a call.
std::vector<Tally> tallies(std::size_t first, std::size_t count);
// The ids of a device's untuned shapes, costliest first.
std::vector<std::size_t> untuned_shapes(int gpu);
std::array<Index, static_cast<int>(Bypass::count)> bypass_counts();

struct Totals {
  Index tuned_calls = 0;
  double saved_seconds = 0;
};
Totals totals();

void reset_counts();

}  // namespace gt
