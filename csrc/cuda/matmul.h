// One multiply, described to cuBLASLt.
//
// cuBLASLt is column-major, so it computes d' = b' @ a': its A is our b, and its B is our a.
// PyTorch describes a multiply the same way, which is what lets it load our winners.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cuda/config.h"
#include "cuda/lines.h"
#include "gemm.h"

namespace gt::cuda {

enum class Activation : std::uint8_t { none, relu, gelu };

struct Options {
  int device = 0;
  std::size_t workspace_bytes = SIZE_MAX;      // the most that an algorithm may ask for
  std::uint32_t reductions = kEveryReduction;  // the schemes allowed; with none, k is not split
  bool fast_accumulation = false;              // of float8
  Activation activation = Activation::none;
};

struct Pointers {
  const void* a;
  const void* b;
  const void* bias;
  void* d;
  const void* a_scale;
  const void* b_scale;
};

// What an algorithm's configs can vary in.
struct Capabilities {
  std::vector<std::uint32_t> tiles;
  std::vector<std::uint32_t> stages;
  std::uint32_t reductions = 0;  // none if it cannot split k
  bool swizzles = false;
  std::int32_t last_custom = 0;
};

// For one thread at a time: a launch writes its addresses into the description.
class Matmul {
 public:
  // Throws Refusal if BLAS cannot describe the operands. cuBLASLt looks at how
  // `pointers` are aligned, and launches may use others that are aligned as `gemm` says.
  Matmul(const Gemm& gemm, const Options& options, const Pointers& pointers);

  // cuBLASLt's own guesses, best first.
  [[nodiscard]] std::vector<Config> heuristic(int count) const;
  [[nodiscard]] std::vector<int> ids() const;
  [[nodiscard]] Capabilities capabilities(int id) const;
  // Nothing if cuBLASLt, the options or a known fault rule it out. A launch may still be refused.
  [[nodiscard]] std::optional<Estimate> prepare(const Config& config) const;
  // d = alpha * a @ b + beta * d, plus the bias. Only queues the work.
  Status launch(const Estimate& prepared, const Pointers& pointers, double alpha, double beta,
                void* workspace, Stream stream);

 private:
  template <class Pointer>
  using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, Status (*)(Pointer)>;

  struct Operand {
    Owned<Layout> layout{nullptr, nullptr};
    int type = 0;
    bool transposed = false;
    std::uint32_t alignment = 0;  // of its address and strides
  };

  static Operand describe(const Gemm& gemm, DType dtype, const View& view, Index rows, Index cols);
  void describe_operation(const Gemm& gemm);
  Status point_at(const Pointers& pointers);
  [[nodiscard]] std::optional<Algo> start(int id) const;
  [[nodiscard]] bool is_aligned_for(const Algo& algo) const;

  Options options_;
  Operand left_, right_, out_;  // cuBLASLt's A, B, and C and D
  Owned<Operation> operation_{nullptr, nullptr};
  Handle handle_;
  DType dtype_;
  Index k_;
  int compute_type_;
  int scale_type_;
  bool biased_;
  bool scaled_;
};

}  // namespace gt::cuda
