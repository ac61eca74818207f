// The list of all operators, and of all backends on the CPU.
#pragma once

#include "common/operator.h"

namespace gt {

// In the order of Op.
using Operators = std::array<const Operator*, static_cast<std::size_t>(Op::count)>;
extern const Operators kOperators;

inline const Operator& operator_of(const Problem& problem) {
  return *kOperators[static_cast<std::size_t>(problem.op)];
}

// The default for a reproducible problem, of any operator.
std::unique_ptr<Kernel> plain_kernel();

// All backends together.
class Backends {
 public:
  explicit Backends(const std::vector<Library>& libraries);

  // In the order to try them.
  [[nodiscard]] std::vector<std::string> list(const Problem& problem, const Wish& wish) const;
  // Throws std::runtime_error.
  [[nodiscard]] std::unique_ptr<Kernel> prepare(const std::string& name) const;
  [[nodiscard]] std::optional<std::string> with_team(const std::string& name, int threads) const;
  // False for all but our own kernels, so that nothing has to be loaded.
  [[nodiscard]] bool is_coarse(const std::string& name) const;
  // Those of PyTorch's own kernel, for a name that no backend has.
  [[nodiscard]] Traits traits(const std::string& name) const;

 private:
  [[nodiscard]] const Backend* owner_of(const std::string& name) const;

  BackendList all_;
};

}  // namespace gt
