#include "backends/kernel.h"

#include <algorithm>
#include <stdexcept>

#include "backends/blas.h"
#include "backends/planner.h"
#include "kernels/multiply.h"

namespace gt {
namespace {

constexpr const char* kSwapped = "_swapped";

class BuiltIn final : public Kernel {
 public:
  explicit BuiltIn(const Plan& plan) : plan_(plan) {}
  [[nodiscard]] bool supports(const Gemm& /*gemm*/) const override { return true; }
  void run(const Gemm& gemm, int threads, Scratch& scratch) const override {
    multiply(best_isa(), plan_, gemm, threads, scratch);
  }

 private:
  Plan plan_;
};

}  // namespace

std::unique_ptr<Kernel> kernel_named(const std::string& name,
                                     const std::vector<Library>& libraries) {
  if (const auto plan = plan_named(name)) return std::make_unique<BuiltIn>(*plan);
  for (const Library& library : libraries) {
    if (name == library.name) return load_blas(library, false);
    if (name == library.name + kSwapped) return load_blas(library, true);
  }
  throw std::runtime_error("there is no kernel named " + name);
}

std::vector<std::string> candidate_names(const Gemm& gemm, int threads,
                                         const std::vector<Library>& libraries,
                                         const std::vector<std::string>& hints, bool exhaustive) {
  std::vector<std::string> names;
  const auto add = [&](const std::string& name) {
    if (std::find(names.begin(), names.end(), name) == names.end()) names.push_back(name);
  };
  const std::vector<Plan> plans = plans_for(best_isa(), gemm, threads, exhaustive);
  const auto add_plans = [&](std::size_t count) {
    for (std::size_t i = 0; i < std::min(count, plans.size()); ++i) add(name_of(plans[i]));
  };
  // A short budget reaches only the first few: our best guess, then what the user asked for.
  add_plans(1);
  for (const Library& library : libraries) {
    if (library.foreign) add(library.name);
  }
  add_plans(3);
  for (const std::string& hint : hints) {
    if (plan_named(hint)) add(hint);
  }
  add_plans(10);
  for (const Library& library : libraries) {
    if (library.foreign) continue;
    add(library.name);
    add(library.name + kSwapped);
  }
  add_plans(plans.size());
  return names;
}

}  // namespace gt
