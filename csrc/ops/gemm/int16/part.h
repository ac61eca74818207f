// One thread's part of a multiply in 16-bit integers.
//
//   for each block of the depth:  pack that block of a and of b, unless it is shared
//     for each panel of b:        all tiles of a
//
// If any line cannot be scaled, the whole part is multiplied in float32 instead. Nothing has been
// written to the output by then.
#pragma once

#include "ops/gemm/int16/packed.h"
#include "ops/gemm/multiply.h"

namespace gt::int16 {

// An operand that is packed already, from the part's first tile or panel on.
struct Packed {
  char* first = nullptr;
  Index block_bytes = 0;  // from one block of the depth to the next
};

class Multiplier {
 public:
  // For parts of at most the sizes of `largest`, with its depth and its strides.
  Multiplier(const Isa& isa, const Kernel& kernel, const Gemm& largest, bool packs_a, bool packs_b,
             Arena& arena);

  // `next` is the part that is likely to follow.
  void run(const Gemm& part, const Packed& a = {}, const Packed& b = {},
           const Gemm* next = nullptr);
  void run_in_float32(const Gemm& part) const;

  // Both pack one block of the depth, for all of a part's rows or columns.
  [[nodiscard]] bool pack_a(const Gemm& part, Index block, char* to) const;
  [[nodiscard]] bool pack_b(const Gemm& part, Index block, char* to) const;

 private:
  [[nodiscard]] Index depth_of(const Gemm& part, Index block) const {
    return std::min(depth_, part.k - block * depth_);
  }
  [[nodiscard]] Tiles tiles_at(char* first, Index depth) const {
    return {first, tile_bytes_, groups_in(kernel_, depth)};
  }
  void list_lines(const Gemm& largest);
  [[nodiscard]] Prefetcher prefetcher(const Gemm& part, Index block, const Gemm* next) const;
  void multiply_block(const Gemm& part, Index block, char* a, const char* b,
                      Prefetcher ahead) const;

  const Kernel& kernel_;
  const TypedSteps& steps_;
  const MicroKernel& ordinary_;
  Index depth_, blocks_, tile_bytes_, panel_bytes_;
  bool streams_b_;  // or else it is a that comes from memory
  char *own_a_, *own_b_;
  float *sums_, *room_, *exact_rows_;
  bool* has_exact_row_;
  Index* lines_;
  Index line_count_ = 0;
  void* for_float32_;
};

}  // namespace gt::int16
