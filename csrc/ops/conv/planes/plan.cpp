#include "ops/conv/planes/plan.h"

#include <array>

#include "ops/name_reader.h"

namespace gt::conv {
namespace {

constexpr std::array kAlgorithms{"direct",     "depthwise",  "winograd2", "winograd4",
                                 "winogradc2", "winogradc4", "winogradp"};

}  // namespace

std::string name_of(const PlanesPlan& plan) {
  using std::to_string;
  return kAlgorithms.at(static_cast<int>(plan.algorithm)) + ("_" + to_string(plan.units)) + "x" +
         to_string(plan.channels) + (plan.threads > 0 ? "_t" + to_string(plan.threads) : "");
}

std::optional<PlanesPlan> planes_plan_named(const std::string& name) {
  NameReader reader(name);
  const PlanesPlan plan{reader.choice<Algorithm>("", kAlgorithms), reader.number("_"),
                        reader.number("x"), reader.number("_t")};
  if (plan.units == 0 || plan.channels == 0 || name_of(plan) != name) return std::nullopt;
  return plan;
}

}  // namespace gt::conv
