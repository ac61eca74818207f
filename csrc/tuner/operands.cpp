#include "tuner/operands.h"

#include <algorithm>
#include <cstring>

#include "numbers.h"

namespace gt {
namespace {

void fill(const Guarded& memory, DType dtype, std::uint64_t seed) {
  with_type(dtype, [&](auto type) {
    using T = decltype(type);
    auto* values = reinterpret_cast<T*>(memory.data());
    const Index count = memory.bytes() / Index{sizeof(T)};
    for (Index i = 0; i < count; ++i) {
      values[i] = narrow<T>(static_cast<Acc<T>>(noise((seed << 56U) + i)));
    }
  });
  memory.seal();
}

}  // namespace

Extents extents_of(const Gemm& gemm) {
  const Index size = size_of(gemm.dtype);
  return {gemm.a.extent(gemm.batch, gemm.m, gemm.k) * size,
          gemm.b.extent(gemm.batch, gemm.k, gemm.n) * size,
          gemm.beta == 0 ? 0 : gemm.c.extent(1, 1, gemm.n) * size,
          gemm.d.extent(gemm.batch, gemm.m, gemm.n) * size};
}

Operands::Operands(const Gemm& layout, Flush flush)
    : a_(extents_of(layout).a, flush),
      b_(extents_of(layout).b, flush),
      c_(extents_of(layout).c, flush),
      d_(extents_of(layout).d, flush),
      gemm_(layout),
      flush_(flush) {
  fill(a_, layout.dtype, 1);
  fill(b_, layout.dtype, 2);
  fill(c_, layout.dtype, 3);
  gemm_.a.data = a_.data();
  gemm_.b.data = b_.data();
  gemm_.c.data = c_.data();
  gemm_.d.data = d_.data();
}

Rotation::Rotation(const Operands& source, Index bytes) : first_(source.gemm()) {
  const Extents extents = extents_of(first_);
  const std::pair<View*, Index> parts[] = {{&first_.a, extents.a},
                                           {&first_.b, extents.b},
                                           {&first_.c, extents.c},
                                           {&first_.d, extents.d}};
  // torch aligns to a cache line, not to a page, so each operand is set off by one more line.
  const auto room = [](Index extent) { return round_up(extent, kCacheLine) + kCacheLine; };
  Index stride = 0;
  for (const auto& part : parts) stride += room(part.second);
  if (bytes <= stride) return;
  stride_ = stride;
  copies_ = std::min(ceil_div(bytes, stride), kMostCopies);
  char* const start = memory_.emplace(copies_ * stride_, Flush::start).data();
  char* at = start;
  for (const auto& [view, extent] : parts) {
    view->data = std::memcpy(at + kCacheLine, view->data, extent);
    at += room(extent);
  }
  for (Index copy = 1; copy < copies_; ++copy) std::memcpy(start + copy * stride_, start, stride_);
}

Gemm Rotation::copy(Index index) const {
  Gemm gemm = first_;
  for (View* view : {&gemm.a, &gemm.b, &gemm.c, &gemm.d}) {
    view->data = static_cast<char*>(view->data) + index * stride_;
  }
  return gemm;
}

}  // namespace gt
