// One problem set up on one device: what the search needs in order to try candidates on it.
#pragma once

#include <string>

#include "backends/traits.h"
#include "tuner/marker.h"
#include "tuner/process.h"
#include "tuner/race.h"
#include "tuner/verdict.h"

namespace gt {

constexpr const char* kDefault = "default";

class Bench {
 public:
  virtual ~Bench() = default;

  // The clock that budgets are kept by.
  virtual double wall_seconds() { return now(); }
  // Of the candidate's backend.
  [[nodiscard]] virtual Traits traits(const std::string& name) const = 0;
  // Prepares the candidate, and checks a plain call and a scaled one.
  virtual Finding verify(const std::string& name) = 0;
  // Checks one call. Turns take the kinds of call in order.
  virtual Finding check(const std::string& name, Index turn) = 0;
  virtual Holdings held() = 0;
  // Times a verified candidate, or kDefault.
  virtual Sample time(const std::string& name) = 0;
  // What a program's thread spends on queuing one call, where the device works apart from it.
  virtual Sample time_host(const std::string& /*name*/) { return {0, false}; }
  // Whether a call of this length can leave the device waiting for the host.
  virtual bool is_short(double /*seconds*/) { return false; }
  // Seconds for the default on about this share of the problem, and the share it really was.
  virtual std::pair<double, double> time_part_of_default(double share) = 0;
  // From here on, times in a way that other processes cannot disturb, and that is good only for a
  // provisional result. False if there is none.
  virtual bool time_provisionally() = 0;

  // Checks further calls, watching for leaks: at least `calls`, and more for about `seconds`.
  // Whatever the clock says, there are at most 800 more than `calls`.
  Finding examine(const std::string& name, double seconds, Index calls);
};

}  // namespace gt
