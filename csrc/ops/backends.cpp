#include <algorithm>
#include <stdexcept>

#include "ops/attention/backend.h"
#include "ops/conv/backend.h"
#include "ops/gemm/backend.h"
#include "ops/gemm/blas.h"
#include "ops/operators.h"

namespace gt {

Backends::Backends(const std::vector<Library>& libraries) {
  all_.push_back(built_in_backend());
  all_.push_back(attention_backend());
  all_.push_back(conv_backend());
  for (const Library& library : libraries) all_.push_back(blas_backend(library));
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
