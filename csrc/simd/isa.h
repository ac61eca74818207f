// An instruction family: the micro-kernels that one file in families/ builds with its own flags,
// and the processor features that they need. Nothing in a family starts a thread or allocates.
#pragma once

#include <cstddef>
#include <vector>

#include "simd/attention/steps.h"
#include "simd/conv/steps.h"
#include "simd/features.h"
#include "simd/int16/kernel.h"
#include "simd/microkernel.h"

namespace gt {

// Between one operand type and its accumulator type.
struct Conversions {
  // Copies one matrix into rows of the accumulator type, `stride` apart.
  void (*widen)(const Block& from, Index rows, Index cols, void* to, Index stride);
  Finish finish;
};

struct Isa {
  const char* name;
  Features needs;
  const MicroKernel* kernels;
  std::size_t kernel_count;
  // A family either serves every type and has conversions, listed by DType, or extends
  // another family, which serves what it does not.
  const Conversions* conversions;
  const Isa* extends;
  const attention::Steps* attention = nullptr;  // null leaves it to the family that it extends
  const attention::PairSteps* attention_in_pairs = nullptr;
  const int16::Kernel* int16_kernels = nullptr;  // the plain one and the crossed one
  const conv::Steps* convolution = nullptr;      // null leaves it to the family that it extends

  // Null if neither this family has any, nor one that it extends.
  [[nodiscard]] const int16::Kernel* int16_kernel(bool crossed) const;
  [[nodiscard]] const attention::Steps& attention_steps() const;
  [[nodiscard]] const conv::Steps& conv_steps() const;
  [[nodiscard]] const Conversions& conversions_for(DType dtype) const;
};

// Declares a family's Isa. It must be defined as a constant, because code that initialised it would
// run on every processor.
#define GT_DECLARE_FAMILY(name) extern "C" const ::gt::Isa gt_family_##name;

// The families that this processor can run, fastest first.
const std::vector<const Isa*>& usable_isas();

const Isa& best_isa();

}  // namespace gt
