// One build of the kernels. GT_ISA names it, and the compiler's flags choose its instructions.
#include "kernels/isa.h"

#include "kernels/blocks.h"

namespace gt::GT_ISA {
namespace {

Index scratch_bytes(const Plan& plan, const Gemm& gemm) {
  // A part of a dot product that is split along k may be too shallow for it, and is then packed.
  Gemm shallow = gemm;
  shallow.k = lesser(gemm.k, kBytes / size_of(accumulator_of(gemm.dtype)) - 1);
  const Index whole = Blocking(plan, gemm).bytes;
  const Index part = Blocking(plan, shallow).bytes;
  return whole > part ? whole : part;
}

void multiply(const Plan& plan, const Gemm& gemm, bool raw, void* scratch) {
  with_type(gemm.dtype, [&](auto type) {
    using T = decltype(type);
    static_assert(kMinWidth == 2 && kMaxWidth == 4);
    if (plan.width == 2) return Multiplier<T, 2>(plan, gemm, raw, scratch).run();
    if (plan.width == 3) return Multiplier<T, 3>(plan, gemm, raw, scratch).run();
    return Multiplier<T, 4>(plan, gemm, raw, scratch).run();
  });
}

void widen_matrix(DType dtype, const View& from, Index rows, Index cols, void* to, Index stride) {
  with_type(dtype, [&](auto type) {
    using T = decltype(type);
    pack(matrix_of<const T>(from), rows, cols, static_cast<Acc<T>*>(to), stride);
  });
}

void finish_matrix(const Gemm& gemm, const void* sums, Index stride) {
  with_type(gemm.dtype, [&](auto type) {
    using T = decltype(type);
    finish(Output<T>::of(gemm, 0), static_cast<const Acc<T>*>(sums), stride, gemm.m, gemm.n);
  });
}

}  // namespace
}  // namespace gt::GT_ISA

#define GT_JOIN(a, b) a##b
#define GT_TABLE(isa) GT_JOIN(isa_, isa)

namespace gt {
extern const Isa GT_TABLE(GT_ISA);
const Isa GT_TABLE(GT_ISA){GT_ISA::kName,         GT_ISA::kBytes,   GT_ISA::kRegisters,
                           GT_ISA::scratch_bytes, GT_ISA::multiply, GT_ISA::widen_matrix,
                           GT_ISA::finish_matrix};
}  // namespace gt
