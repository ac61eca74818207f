// Where candidates on the CPU come from. The tuner and the hook prepare and run the same objects.
// Each backend has a file of its own, and its operator's description lists it.
#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/problem.h"
#include "common/scratch.h"

namespace gt {

// A kernel has met an infinity or a NaN that only the default can treat as PyTorch does. Only an
// operator whose outputs are always new tensors may give up so.
struct NotFinite : std::exception {};

// A candidate that is ready to run.
class Kernel {
 public:
  virtual ~Kernel() = default;
  [[nodiscard]] virtual bool supports(const Problem& problem) const = 0;
  // It rounds its operands, so it supports only problems with `precision_high`. Any other kernel
  // is held to the usual bounds on those too.
  [[nodiscard]] virtual bool is_coarse() const { return false; }
  // `threads` is torch's thread count. Throws only NotFinite or std::bad_alloc, and the latter
  // before it writes, unless its outputs are always new tensors.
  virtual void run(const Problem& problem, int threads, Scratch& scratch) const = 0;
};

// What a backend states about its candidates, on any device. Nothing is guessed from their names.
enum class Origin : std::uint8_t {
  ours,   // tested on all sizes and strides, so it may be tried in a program
  torch,  // a library that comes with PyTorch
  user,   // examined for leaks before it is timed, and run only as it was verified
};

struct Traits {
  Origin origin = Origin::torch;
  bool has_own_threads = false;  // so it cannot be held to one, and may be in the way of torch's
};

// Candidates are tried in this order, and a short budget reaches only the first few.
enum class Rank : std::uint8_t { best_guess, asked_for, likely, hinted, possible, spare, unlikely };

// For a backend whose own list has the likeliest first.
inline Rank rank_of(std::size_t place) {
  if (place < 3) return place == 0 ? Rank::best_guess : Rank::likely;
  return place < 10 ? Rank::possible : Rank::unlikely;
}

struct Offer {
  std::string name;
  Rank rank;
};

struct Wish {
  int threads = 1;
  std::vector<std::string> hints;  // other problems' winners
  bool exhaustive = false;         // keeps those that look hopeless
};

class Backend {
 public:
  virtual ~Backend() = default;
  [[nodiscard]] virtual Traits traits() const = 0;
  // Nothing for an operator that it has no kernels for.
  [[nodiscard]] virtual std::vector<Offer> list(const Problem& problem, const Wish& wish) const = 0;
  [[nodiscard]] virtual bool has(const std::string& name) const = 0;
  // For a name that it has: the same kernel on at most so many threads, where 0 is all of torch's.
  [[nodiscard]] virtual std::optional<std::string> with_team(const std::string& /*name*/,
                                                             int /*threads*/) const {
    return std::nullopt;
  }
  // For a name that it has. Throws std::runtime_error if the kernel cannot be loaded.
  [[nodiscard]] virtual std::unique_ptr<Kernel> prepare(const std::string& name) const = 0;
};

// A shared library with a BLAS in it. `name` is its candidate's name.
struct Library {
  std::string name;
  std::string path;
  Origin origin = Origin::user;
};

}  // namespace gt
