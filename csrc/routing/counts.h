// Reading what the process's calls have added up to.
#pragma once

#include <optional>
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
  // On the calling threads, if the program has timed the winner against PyTorch's kernel.
  std::optional<double> least_saved_seconds;
  std::string key;                // of the rule that ran last
  double missed_cost;             // as the slot has it
  double gain_at_precision_high;  // as Operator has it
};

// Of those among these ids that have had a call.
std::vector<Tally> tallies(std::size_t first, std::size_t count);
// The ids of a device's untuned shapes, costliest first.
std::vector<std::size_t> untuned_shapes(int gpu);
std::array<Index, static_cast<int>(Bypass::count)> bypass_counts();

// Seconds are summed over the threads that made the calls.
struct Totals {
  Index tuned_calls = 0;
  Index default_calls = 0;  // those that a slot counts
  double tuned_seconds = 0;
  double default_seconds = 0;
  double guessed_saved_seconds = 0;  // by whatever is known of each winner
  double least_saved_seconds = 0;
  double measured_seconds = 0;  // the part of `tuned_seconds` that has a least saving
  bool has_gpu_calls = false;
  // Each thread counts once in each period in which it makes a call.
  Index callers = 0;
  // Between those first calls: the time that passed, and how much of it the thread was running.
  double caller_seconds = 0;
  double caller_running_seconds = 0;
};
Totals totals();

// Time in calls becomes a program's time only once it is known how many threads made them, and
// whether those had time to spare. So the reader cuts the program's life into periods.
inline Counter period{0};
inline thread_local Index period_of_last_call = -1;
void count_first_call_in_period();
inline void count_caller() {
  if (period_of_last_call != period.load(std::memory_order_relaxed)) count_first_call_in_period();
}

void reset_counts();

}  // namespace gt
