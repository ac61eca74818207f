#include "kernels/plan.h"

#include <algorithm>
#include <array>
#include <regex>

namespace gt {
namespace {

constexpr std::array kMethods{"dot", "stream", "packed"};
constexpr std::array kSplits{"n", "m", "k", "batch", "grid"};

template <class Enum, class Names>
Enum value_named(const Names& names, const std::string& name) {
  return static_cast<Enum>(std::find(names.begin(), names.end(), name) - names.begin());
}

}  // namespace

std::string name_of(const Plan& plan) {
  using std::to_string;
  return kMethods.at(static_cast<int>(plan.method)) + to_string(plan.width) + "_" +
         to_string(plan.mc) + "x" + to_string(plan.nc) + "x" + to_string(plan.kc) + "_b" +
         to_string(plan.nb) + "_p" + to_string(plan.prefetch) + "_" +
         kSplits.at(static_cast<int>(plan.split)) +
         (plan.threads > 0 ? "_t" + to_string(plan.threads) : "") + (plan.swap ? "_swap" : "");
}

std::optional<Plan> plan_named(const std::string& name) {
  static const std::regex grammar(
      R"((dot|stream|packed)([2-4])_([1-9]\d{0,3})x([1-9]\d{0,3})x([1-9]\d{0,3}))"
      R"(_b([1-9]\d{0,3})_p(\d)_(n|m|k|batch|grid)(?:_t([1-9]\d{0,3}))?(_swap)?)");
  std::smatch field;
  if (name.size() > 64 || !std::regex_match(name, field, grammar)) return std::nullopt;
  const auto number = [&](int index) { return field[index].matched ? std::stoi(field[index]) : 0; };
  return Plan{value_named<Method>(kMethods, field[1]),
              number(2),
              number(3),
              number(4),
              number(5),
              number(6),
              number(7),
              value_named<Split>(kSplits, field[8]),
              number(9),
              field[10].matched};
}

}  // namespace gt
