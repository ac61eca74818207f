#include "ops/gemm/plan.h"

#include <algorithm>
#include <array>

#include "ops/name_reader.h"

namespace gt {
namespace {

constexpr std::array kMethods{"dot", "stream", "packed", "quad", "transposed"};
constexpr std::array kSplits{"n", "m", "k", "batch", "grid"};

}  // namespace

std::string name_of(const Plan& plan) {
  using std::to_string;
  return kMethods.at(static_cast<int>(plan.method)) + to_string(plan.width) + "_" +
         to_string(plan.mc) + "x" + to_string(plan.nc) + "x" + to_string(plan.kc) + "_b" +
         to_string(plan.nb) + "_p" + to_string(plan.prefetch) + "_" +
         kSplits.at(static_cast<int>(plan.split)) +
         (plan.threads > 0 ? "_t" + to_string(plan.threads) : "") + (plan.swap ? "_swap" : "") +
         (plan.pairs ? "_pairs" : "") + (plan.pieces > 1 ? "_d" + to_string(plan.pieces) : "") +
         (plan.shares ? "_shared" : "");
}

std::optional<Plan> plan_named(const std::string& name) {
  NameReader reader(name);
  const Plan plan{reader.choice<Method>("", kMethods),
                  reader.number(""),
                  reader.number("_"),
                  reader.number("x"),
                  reader.number("x"),
                  reader.number("_b"),
                  reader.number("_p"),
                  reader.choice<Split>("_", kSplits),
                  reader.number("_t"),
                  reader.take("_swap"),
                  reader.take("_pairs"),
                  std::max(reader.number("_d"), 1),
                  reader.take("_shared")};
  const bool in_range = plan.width >= kMinWidth && plan.width <= kQuadWidth && plan.mc > 0 &&
                        plan.nc > 0 && plan.kc > 0 && plan.nb > 0 && plan.prefetch <= 9 &&
                        plan.pieces <= 16;
  if (!in_range || name_of(plan) != name) return std::nullopt;
  return plan;
}

}  // namespace gt
