// A winner as a program runs it: one config, for one problem, on one device.
#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "cuda/matmul.h"
#include "routing/api.h"

namespace gt::cuda {

class Winner {
 public:
  // Touches no device. Throws std::runtime_error if the name is no config's.
  Winner(const std::string& name, const Mode& mode);

  // Queues the multiply, or queues nothing and says why.
  std::optional<Bypass> launch(const Gemm& gemm, const Queue& queue) const;

 private:
  [[nodiscard]] std::optional<Bypass> try_launch(const Gemm& gemm, const Queue& queue) const;

  Config config_{};
  Options options_;
  mutable std::atomic<bool> launched_{false};
  mutable std::atomic<bool> refused_{false};
};

}  // namespace gt::cuda
