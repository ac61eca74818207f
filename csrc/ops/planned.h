// What the backends of our own kernels share: a candidate is a plan, and its name spells the plan.
#pragma once

#include "common/backend.h"

namespace gt {

// The base of a kernel that is made from a plan. That adds `kOp`, `plan_named(name)`,
// `team_of(plan)`, and `plans_for(problem, wish)`, which lists the likeliest first.
class PlannedKernel : public Kernel {
 public:
  static Rank rank_at(std::size_t place, const Problem& /*problem*/) { return rank_of(place); }
};

template <class Ours>
class PlannedBackend final : public Backend {
  // Stores and exported files of earlier releases have `turned` for `transposed`.
  static auto plan_named(std::string name) {
    const std::string old = "turned";
    if (const auto at = name.find(old); at != std::string::npos)
      name.replace(at, old.size(), "transposed");
    return Ours::plan_named(name);
  }

 public:
  [[nodiscard]] Traits traits() const override { return {Origin::ours}; }

  [[nodiscard]] std::vector<Offer> list(const Problem& problem, const Wish& wish) const override {
    std::vector<Offer> offers;
    if (problem.op != Ours::kOp) return offers;
    for (const auto& plan : Ours::plans_for(problem, wish)) {
      offers.push_back({name_of(plan), Ours::rank_at(offers.size(), problem)});
    }
    for (const std::string& hint : wish.hints) {
      const auto kernel = prepare(hint);
      if (kernel && (!kernel->is_coarse() || kernel->supports(problem)))
        offers.push_back({hint, Rank::hinted});
    }
    return offers;
  }

  [[nodiscard]] std::optional<std::string> with_team(const std::string& name,
                                                     int threads) const override {
    auto plan = plan_named(name);
    if (!plan) return std::nullopt;
    Ours::team_of(*plan) = threads;
    return name_of(*plan);
  }

  [[nodiscard]] bool has(const std::string& name) const override {
    return plan_named(name).has_value();
  }
  [[nodiscard]] std::unique_ptr<Kernel> prepare(const std::string& name) const override {
    const auto plan = plan_named(name);
    return plan ? std::make_unique<Ours>(*plan) : nullptr;
  }
};

}  // namespace gt
