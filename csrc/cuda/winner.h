// A verified candidate as a program runs it: on one device, for the sizes of one rule.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "common/call.h"
#include "cuda/kernel.h"

namespace gt::cuda {

class Winner {
 public:
  // Touches no device. Throws std::runtime_error if the name is no recipe's.
  Winner(const std::string& name, const Mode& mode, std::shared_ptr<const Code> code);

  // Queues the multiply, or says why the default must run. A new size is checked first.
  std::optional<Bypass> launch(const Gemm& gemm, const Queue& queue) const;
  [[nodiscard]] bool has_launched() const { return launched_.load(std::memory_order_acquire); }

 private:
  [[nodiscard]] bool is_warm_for(Stream stream) const;
  [[nodiscard]] void* allocate(const Queue& queue, Index bytes) const;

  Recipe recipe_;
  Options options_;
  std::shared_ptr<const Code> code_;
  mutable std::atomic<bool> launched_{false};
  mutable std::atomic<Index> calls_without_memory_{0};
};

// Whether the calling thread has this device's context. A new thread may have none yet, and
// cuBLASLt would then take the first device's.
bool is_current(int device);
// True as well if the driver cannot tell.
bool is_capturing(Stream stream);

}  // namespace gt::cuda
