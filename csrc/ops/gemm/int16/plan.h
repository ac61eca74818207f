// The parameters of a multiply in 16-bit integers. They change its speed, and not how it rounds.
#pragma once

#include <optional>
#include <string>

namespace gt::int16 {

struct Plan {
  bool crossed = false;
  int rows = 256;  // the most in a task
  int cols = 256;
  // Such an operand is packed whole, by all threads together, before any of them multiplies.
  // Otherwise each task packs the blocks that it needs.
  bool shares_a = false;
  bool shares_b = false;
  int threads = 0;  // at most this many; 0 is all of torch's
};

std::string name_of(const Plan& plan);
std::optional<Plan> plan_named(const std::string& name);

}  // namespace gt::int16
