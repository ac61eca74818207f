#include "ops/attention/plan.h"

#include "ops/gemm/plan.h"
#include "ops/name_reader.h"

namespace gt::attention {

std::string name_of(const Plan& plan) {
  using std::to_string;
  return (plan.by_lanes ? "attend_lanes" : "attend_rows") + to_string(plan.width) + "_" +
         to_string(plan.queries) + "x" + to_string(plan.keys) + "_s" + to_string(plan.split) +
         (plan.prefetch ? "_p1" : "_p0") + (plan.pairs ? "_pairs" : "") +
         (plan.in_int16 ? "_int16" : "") + (plan.crossed ? "_crossed" : "") +
         (plan.threads > 0 ? "_t" + to_string(plan.threads) : "");
}

std::optional<Plan> plan_named(const std::string& name) {
  NameReader reader(name);
  Plan plan{!reader.take("attend_rows") && reader.take("attend_lanes"),
            reader.number(""),
            reader.number("_"),
            reader.number("x"),
            reader.number("_s"),
            reader.number("_p") == 1,
            reader.take("_pairs")};
  plan.in_int16 = reader.take("_int16");
  plan.crossed = plan.in_int16 && reader.take("_crossed");
  plan.threads = reader.number("_t");
  const bool in_range =
      plan.width >= 2 && plan.width <= kMaxWidth && plan.queries > 0 && plan.keys > 0;
  if (!in_range || name_of(plan) != name) return std::nullopt;
  return plan;
}

}  // namespace gt::attention
