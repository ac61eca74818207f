// Our own GPU code (device/), compiled for one pair of input types and one kind of GPU.
#pragma once

#include <array>
#include <atomic>
#include <string>

#include "cuda/abi.h"
#include "ops/gemm/problem.h"

namespace gt::cuda {

// One of its functions, with the shape of a launch.
struct Entry {
  Function function = nullptr;
  std::array<unsigned, 2> blocks{1, 1};
  unsigned threads = 0;
  unsigned shared_bytes = 0;
  bool starts_early = false;

  // Only queues the work. Throws Refusal.
  void launch(const void* argument, Stream stream) const;
};

class Code {
 public:
  // Touches no device. `capability` is 90 for compute capability 9.0.
  Code(std::string cubin, int capability) : cubin_(std::move(cubin)), capability_(capability) {}

  [[nodiscard]] int capability() const { return capability_; }
  // Loads the code at the first call for a device, which must be the current one. Throws Refusal.
  [[nodiscard]] Entry entry(const std::string& name, int device) const;

 private:
  std::string cubin_;
  int capability_;
  mutable std::array<std::atomic<Module>, kMostGpus> modules_{};
};

}  // namespace gt::cuda
