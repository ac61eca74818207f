// A candidate, ready to launch on one problem. The worker and the hook both launch through this.
#pragma once

#include <deque>

#include "cuda/code.h"
#include "cuda/device/arguments.h"
#include "cuda/matmul.h"
#include "cuda/plan.h"

namespace gt::cuda {

Misaligned misaligned_in(const Gemm& gemm, const Pointers& pointers);

// The first multiply of these steps, to ask cuBLASLt about. Throws Refusal.
Matmul matmul_within(const Gemm& gemm, const Steps& steps, const Options& options,
                     const Pointers& pointers);

// For one thread at a time.
class Kernel {
 public:
  // Throws Refusal if the recipe does not suit the problem. Launches may use other addresses than
  // `pointers`, if they are aligned alike. cuBLASLt alone needs no `code`.
  Kernel(const Gemm& gemm, const Recipe& recipe, const Options& options, const Pointers& pointers,
         const Code* code);

  // cuBLASLt's workspace included.
  [[nodiscard]] Index temporary_bytes() const { return plan_.temporary_bytes + workspace_bytes_; }
  // Whether beta may be other than 0. Not where a refusal could leave the output half updated.
  [[nodiscard]] bool can_accumulate() const { return plan_.writes_once; }

  // d = alpha * a @ b + beta * d, plus the bias. Only queues the work. Throws Refusal.
  void launch(const Pointers& pointers, double alpha, double beta, void* temporary, Stream stream);

 private:
  // What a step needs beyond the plan: our own code, or cuBLASLt's.
  struct Ready {
    Entry entry{};
    Matmul* matmul = nullptr;
    Estimate estimate{};
  };
  struct Call;

  [[nodiscard]] Entry entry(const std::string& name) const;
  Ready prepare(const Product& product, const Config& config);
  [[nodiscard]] Ready prepare(const Product& product, const Thin& thin) const;
  static void run(const std::vector<Copy>& copies, const Ready& ready, const Call& call);
  static void run(const Sum& sum, const Ready& ready, const Call& call);
  void run(const Product& product, const Ready& ready, const Call& call) const;

  Gemm gemm_;
  Options options_;
  const Code* code_;
  Plan plan_;
  std::vector<Ready> ready_;  // one for each step
  std::deque<Matmul> matmuls_;
  Index workspace_bytes_ = 0;
};

}  // namespace gt::cuda
