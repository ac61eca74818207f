#include "ops/operators.h"

#include <algorithm>
#include <stdexcept>

#include "ops/attention/description.h"
#include "ops/conv/description.h"
#include "ops/gemm/description.h"
#include "simd/isa.h"

namespace gt {
namespace {

class Plain final : public Kernel {
 public:
  [[nodiscard]] bool supports(const Problem& /*problem*/) const override { return true; }
  void run(const Problem& problem, int threads, Scratch& scratch) const override {
    operator_of(problem).run_plain(best_isa(), problem, threads, scratch);
  }
};

}  // namespace

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): only if the module finds no memory
const Operators kOperators = std::array{&gemm_operator(), &attention_operator(), &conv_operator()};

std::unique_ptr<Kernel> plain_kernel() { return std::make_unique<Plain>(); }

Backends::Backends(const std::vector<Library>& libraries) {
  for (const Operator* each : kOperators) each->add_backends(libraries, all_);
}

std::vector<std::string> Backends::list(const Problem& problem, const Wish& wish) const {
  std::vector<Offer> offers;
  for (const auto& backend : all_) {
    for (Offer& offer : backend->list(problem, wish)) offers.push_back(std::move(offer));
  }
  std::stable_sort(offers.begin(), offers.end(),
                   [](const Offer& a, const Offer& b) { return a.rank < b.rank; });
  std::vector<std::string> names;
  for (const Offer& offer : offers) {
    if (std::find(names.begin(), names.end(), offer.name) == names.end()) {
      names.push_back(offer.name);
    }
  }
  return names;
}

std::unique_ptr<Kernel> Backends::prepare(const std::string& name) const {
  if (const Backend* owner = owner_of(name)) return owner->prepare(name);
  throw std::runtime_error("there is no kernel named " + name);
}

std::optional<std::string> Backends::with_team(const std::string& name, int threads) const {
  const Backend* owner = owner_of(name);
  return owner != nullptr ? owner->with_team(name, threads) : std::nullopt;
}

bool Backends::is_coarse(const std::string& name) const {
  return traits(name).origin == Origin::ours && prepare(name)->is_coarse();
}

Traits Backends::traits(const std::string& name) const {
  const Backend* owner = owner_of(name);
  return owner != nullptr ? owner->traits() : Traits{};
}

const Backend* Backends::owner_of(const std::string& name) const {
  const auto found =
      std::find_if(all_.begin(), all_.end(), [&](const auto& each) { return each->has(name); });
  return found != all_.end() ? found->get() : nullptr;
}

}  // namespace gt
