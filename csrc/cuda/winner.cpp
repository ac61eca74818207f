#include "cuda/winner.h"

#include <stdexcept>
#include <unordered_map>

#include "cuda/library.h"

namespace gt::cuda {
namespace {

struct Prepared {
  Matmul matmul;
  std::optional<Estimate> estimate;

  Prepared(const Gemm& gemm, const Options& options, const Pointers& pointers, const Config& config)
      : matmul(gemm, options, pointers), estimate(matmul.prepare(config)) {}
};

}  // namespace

Winner::Winner(const std::string& name, const Mode& mode) {
  const auto config = config_named(name);
  if (!config) throw std::runtime_error("there is no kernel named " + name);
  config_ = *config;
  options_.device = mode.gpu;
  options_.fast_accumulation = mode.fast_accumulation;
  lt();
  driver();
}

std::optional<Bypass> Winner::launch(const Gemm& gemm, const Queue& queue) const {
  if (refused_.load(std::memory_order_relaxed)) return Bypass::refused;
  try {
    return try_launch(gemm, queue);
  } catch (const std::bad_alloc&) {
    return Bypass::no_memory;
  } catch (const std::exception&) {
    refused_ = true;
    return Bypass::refused;
  }
}

std::optional<Bypass> Winner::try_launch(const Gemm& gemm, const Queue& queue) const {
  // A new thread may have no context yet, and cuBLASLt would then take the first device's.
  int current = -1;
  if (driver().current_device(&current) != kSuccess || current != options_.device) {
    return Bypass::not_warm;
  }
  // A first launch makes a handle and loads code, which could spoil a graph that is being captured.
  auto* const stream = static_cast<Stream>(queue.stream);
  if (int capture = kNotCapturing; !launched_.load(std::memory_order_acquire)) {
    if (driver().is_capturing(stream, &capture) != kSuccess || capture != kNotCapturing) {
      return Bypass::not_warm;
    }
  }

  const Pointers pointers{gemm.a.data, gemm.b.data,      gemm.c.data,
                          gemm.d.data, gemm.gpu.a_scale, gemm.gpu.b_scale};
  // Winners are never freed, so an address is never another's.
  thread_local std::unordered_map<const Winner*, Prepared> cache;
  auto& [matmul, estimate] =
      cache.try_emplace(this, gemm, options_, pointers, config_).first->second;
  if (!estimate) throw std::runtime_error("it does not fit the problem");
  void* workspace = nullptr;
  if (estimate->workspace_bytes > 0) {
    workspace = queue.allocate(queue.owner, static_cast<Index>(estimate->workspace_bytes));
    if (workspace == nullptr) return Bypass::no_memory;
  }
  const double beta = gemm.gpu.accumulates ? gemm.beta : 0;
  require(matmul.launch(*estimate, pointers, gemm.alpha, beta, workspace, stream), "launching");
  launched_.store(true, std::memory_order_release);
  return std::nullopt;
}

}  // namespace gt::cuda
