// The list of all operators, and of all backends on the CPU.
#pragma once

#include "common/backend.h"
#include "common/operator.h"

namespace gt {

const Operator& operator_of(const Problem& problem);

// All backends together.
class Backends {
 public:
  explicit Backends(const std::vector<Library>& libraries);

  // In the order to try them.
  [[nodiscard]] std::vector<std::string> list(const Problem& problem, const Wish& wish) const;
  // Throws std::runtime_error.
  [[nodiscard]] std::unique_ptr<Kernel> prepare(const std::string& name) const;
  // Those of PyTorch's own kernel, for a name that no backend has.
  [[nodiscard]] Traits traits(const std::string& name) const;

 private:
  [[nodiscard]] const Backend* owner_of(const std::string& name) const;

  std::vector<std::unique_ptr<Backend>> all_;
};

}  // namespace gt
