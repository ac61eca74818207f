// A candidate on the CPU, and finding one by name. The tuner and the hook run the same objects.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "gemm.h"
#include "scratch.h"

namespace gt {

class Kernel {
 public:
  virtual ~Kernel() = default;
  [[nodiscard]] virtual bool supports(const Gemm& gemm) const = 0;
  // `threads` is torch's thread count. Throws only std::bad_alloc, and only before it writes to d.
  virtual void run(const Gemm& gemm, int threads, Scratch& scratch) const = 0;
};

// A shared library with a BLAS in it. `name` is its candidate's name.
struct Library {
  std::string name;
  std::string path;
  bool foreign = true;  // false for the one inside torch
};

// Loads the library if the name is one's. Throws std::runtime_error if it cannot be had.
std::unique_ptr<Kernel> kernel_named(const std::string& name,
                                     const std::vector<Library>& libraries);

// The candidates worth trying, in the order to try them. `hints` are other problems' winners.
std::vector<std::string> candidate_names(const Gemm& gemm, int threads,
                                         const std::vector<Library>& libraries,
                                         const std::vector<std::string>& hints, bool exhaustive);

}  // namespace gt
