// Tuning one problem within a budget: verify candidates, race them, and confirm the best against
// the default. Every loop has a bound that depends on no clock and no measured time.
//
// Where calls are so long that the budget is spent at once, a quiet search makes six of one
// candidate's and at most four of the default's.
#pragma once

#include <string>
#include <vector>

#include "tuner/bench.h"

namespace gt {

struct Terms {
  // A budget never cuts short the verifying and confirming of the first candidate.
  double budget_seconds = 1.5;
  double margin = 1.03;
  bool provisional = false;  // the machine is known to be busy
};

struct Tried {
  std::string name;
  Finding finding{Verdict::skipped, ""};
  double seconds = 0;  // 0 if it was never timed
};

struct Outcome {
  std::string winner = kDefault;
  double default_seconds = 0;
  double best_seconds = 0;
  double host_speedup = 0;   // set if the winner won on the host's time, and ties on the device
  bool provisional = false;  // the machine was busy
  bool default_estimated = false;  // scaled up from a part of the problem
  std::vector<Tried> candidates;
};

// `started` is when work on the problem began, setting up the bench included.
Outcome search(Bench& bench, double flops, const std::vector<std::string>& names,
               const Terms& terms, double started);

}  // namespace gt
