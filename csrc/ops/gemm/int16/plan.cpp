#include "ops/gemm/int16/plan.h"

#include "ops/name_reader.h"

namespace gt::int16 {

std::string name_of(const Plan& plan) {
  using std::to_string;
  return "int16_" + to_string(plan.rows) + "x" + to_string(plan.cols) +
         (plan.crossed ? "_crossed" : "") + (plan.shares_a ? "_shared_a" : "") +
         (plan.shares_b ? "_shared_b" : "") +
         (plan.threads > 0 ? "_t" + to_string(plan.threads) : "");
}

std::optional<Plan> plan_named(const std::string& name) {
  constexpr int kMostSums = 1 << 19;  // of a task, so that they fit a thread's working memory
  NameReader reader(name);
  Plan plan;
  plan.rows = reader.number("int16_");
  plan.cols = reader.number("x");
  plan.crossed = reader.take("_crossed");
  plan.shares_a = reader.take("_shared_a");
  plan.shares_b = reader.take("_shared_b");
  plan.threads = reader.number("_t");
  const bool in_range = plan.rows > 0 && plan.cols > 0 && plan.rows <= 2048 && plan.cols <= 2048 &&
                        plan.rows * plan.cols <= kMostSums;
  if (!in_range || name_of(plan) != name) return std::nullopt;
  return plan;
}

}  // namespace gt::int16
