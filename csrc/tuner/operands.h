// The operands that candidates are tried on. Each has its exact extent and holds random values in
// [-1, 1), the same ones for the same problem.
#pragma once

#include <optional>

#include "tuner/memory.h"

namespace gt {

// One set of operands against their guard pages, with the inputs sealed.
class Operands {
 public:
  // `layout` has no addresses. Its beta is 1 if there is a bias, else 0.
  Operands(const Gemm& layout, Flush flush);

  [[nodiscard]] const Gemm& gemm() const { return gemm_; }
  [[nodiscard]] const Guarded& output() const { return d_; }
  [[nodiscard]] Flush flush() const { return flush_; }

 private:
  Guarded a_, b_, c_, d_;
  Gemm gemm_;
  Flush flush_;
};

// Copies of a set of operands, so that each timed call finds its own out of the cache.
class Rotation {
 public:
  // The copies take at least `bytes` together, up to kMostCopies. 0 times on `source` itself.
  Rotation(const Operands& source, Index bytes);

  [[nodiscard]] Index copies() const { return copies_; }
  [[nodiscard]] Index stride() const { return stride_; }  // in bytes, from copy to copy
  [[nodiscard]] Gemm copy(Index index) const;
  Index next() { return turn_++ % copies_; }

 private:
  // Operands so small that this many fit the cache stay there in a real program too.
  static constexpr Index kMostCopies = 2048;
  std::optional<Guarded> memory_;
  Gemm first_;
  Index copies_ = 1;
  Index stride_ = 0;
  Index turn_ = 0;
};

// The bytes of a, b, c and d, from the first element to the last.
struct Extents {
  Index a, b, c, d;
};
Extents extents_of(const Gemm& gemm);

// A well-mixed function of `index`, in [-1, 1).
inline double noise(std::uint64_t index) {
  std::uint64_t bits = (index + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 32U)) * 0xd6e8feb86659fd93U;
  return static_cast<double>(static_cast<std::int64_t>(bits)) * 0x1p-63;
}

}  // namespace gt
