// The operands that candidates are tried on. Each has its exact extent and holds random values,
// floats in [-1, 1) and bytes in their whole range, the same ones for the same problem.
#pragma once

#include <optional>

#include "common/memory.h"
#include "ops/operators.h"

namespace gt {

// One set of operands against their guard pages, with the inputs sealed.
class Operands {
 public:
  // `layout` has no addresses.
  Operands(const Problem& layout, Flush flush);

  [[nodiscard]] const Problem& problem() const { return *problem_; }
  [[nodiscard]] Flush flush() const { return flush_; }
  // Whether nothing was written beside an output, on the side that has no guard.
  [[nodiscard]] bool slack_is_untouched() const;

 private:
  std::shared_ptr<Problem> problem_;
  std::deque<Guarded> inputs_, outputs_;
  Flush flush_;
};

// Copies of a problem's inputs, so that each timed call finds its own out of the cache. The outputs
// stay where they are: a program's are mostly memory that it has just freed. Cold ones would slow
// PyTorch's AMX kernels by half, and ours hardly at all.
class Rotation {
 public:
  // The copies take at least `bytes` together, up to kMostCopies. 0 times on `source` itself.
  // The threads share the copying, so that the copies lie in the memory of all their nodes.
  Rotation(const Operands& source, Index bytes, int threads);

  [[nodiscard]] Index copies() const { return copies_; }
  [[nodiscard]] Index stride() const { return stride_; }  // in bytes, from copy to copy
  // It holds until the next is asked for.
  const Problem& copy(Index index);
  Index next() { return turn_++ % copies_; }

 private:
  // Operands so small that this many fit the cache stay there in a real program too.
  static constexpr Index kMostCopies = 2048;
  std::optional<Guarded> memory_;
  std::shared_ptr<Problem> problem_;
  std::vector<Operand> operands_;
  Index shown_ = 0;  // the copy that `problem_` points at
  Index copies_ = 1;
  Index stride_ = 0;
  Index turn_ = 0;
};

// A smaller problem on the same operands, for timing a default that is too slow to be run whole.
// Its sizes multiply to about `share` of the whole's. Its work need not: causal attention's goes
// with the square of its rows.
std::shared_ptr<Problem> part_of(const Problem& whole, double share);

}  // namespace gt
