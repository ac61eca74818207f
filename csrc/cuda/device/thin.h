// A multiply with at most 16 rows, which is all about reading b once at the memory's speed.
//
// A block takes a few columns of b, and its warps take turns along k. The loads go straight into
// the tensor cores' registers: that shuffles k, but for a and b alike, so the sums are the same.
// A warp has two sets of them, so the next turn's loads are under way while it multiplies.
// The warps' sums are added in a fixed order.
//
// GT_A and GT_B are the inputs' types.
#pragma once

#include "sum.h"

namespace gt::device {

// Adds 64 bytes of k: a piece from each of four threads, for 16 columns of b and 8 rows of a.
__device__ inline void add_pieces(float (&sums)[4], uint4 low, uint4 high, uint4 a) {
  if (GT_A < Type::e4m3) {
    multiply_add(GT_A, sums, {low.x, high.x, low.y, high.y}, {a.x, a.y});
    multiply_add(GT_A, sums, {low.z, high.z, low.w, high.w}, {a.z, a.w});
    return;
  }
  const auto add = [&](unsigned first, unsigned second, unsigned row) {
    multiply_add(Type::float16, sums,
                 {as_halves(GT_B, first), as_halves(GT_B, second), as_halves(GT_B, first >> 16),
                  as_halves(GT_B, second >> 16)},
                 {as_halves(GT_A, row), as_halves(GT_A, row >> 16)});
  };
  add(low.x, high.x, a.x);
  add(low.y, high.y, a.y);
  add(low.z, high.z, a.z);
  add(low.w, high.w, a.w);
}

template <int kRows, int kColumns, int kLoads>
__device__ inline void thin(const Thin& job) {
  constexpr int kA = kRows / 8, kB = kColumns / 8, kStep = 4 * kPieceBytes;
  // The tensor cores take two groups of 8 columns at once. A tile with one gives them zeros for the
  // other: they have time to spare, and twice the blocks keep more multiprocessors reading.
  constexpr int kPairs = (kB + 1) / 2;
  const int warp = threadIdx.x / 32, warps = blockDim.x / 32;
  const int line = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
  const int first_column = blockIdx.x * kColumns;

  // Lines beyond the last repeat it, and their sums are left unused.
  const char* a[kA];
  const char* b[kB];
#pragma unroll
  for (int i = 0; i < kA; ++i) {
    a[i] = job.a + blockIdx.y * job.a_matrix + min(8 * i + line, job.m - 1) * job.a_line;
  }
#pragma unroll
  for (int j = 0; j < kB; ++j) {
    const int column = min(first_column + 8 * j + line, job.n - 1);
    b[j] = job.b + blockIdx.y * job.b_matrix + column * job.b_line;
  }
  wait_for_earlier_work();

  struct Pieces {
    uint4 a[kLoads][kA];
    uint4 b[kLoads][2 * kPairs];
  };
  const auto fetch = [&](int start) {
    Pieces of{};
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const int at = start + load * kStep + quarter * kPieceBytes;
#pragma unroll
      for (int j = 0; j < kB; ++j) of.b[load][j] = at < job.length ? load_once(b[j] + at) : uint4{};
#pragma unroll
      for (int i = 0; i < kA; ++i) {
        of.a[load][i] = at < job.length ? *reinterpret_cast<const uint4*>(a[i] + at) : uint4{};
      }
    }
    return of;
  };

  const int first = warp * kLoads * kStep, turn = warps * kLoads * kStep;
  float sums[kA][kPairs][4] = {};
  Pieces next = fetch(first);
  // A warp can only wait for all of its loads at once. So it takes over those that have come before
  // it starts the next, and the compiler must not unroll that copy away.
#pragma unroll 1
  for (int start = first; start < job.length; start += turn) {
    const Pieces of = next;
    next = fetch(start + turn);
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
#pragma unroll
      for (int tile = 0; tile < kA * kPairs; ++tile) {
        const int i = tile % kA, j = tile / kA;
        add_pieces(sums[i][j], of.b[load][2 * j], of.b[load][2 * j + 1], of.a[load][i]);
      }
    }
  }

  constexpr int kRow = kColumns + kSkew;
  float* const shared = shared_floats();
#pragma unroll
  for (int held = 0; held < kA * kPairs * 4; ++held) {
    const int i = held / 4 % kA, j = held / 4 / kA, place = held % 4;
    const int row = 8 * i + 2 * quarter + place % 2, column = 16 * j + place / 2 * 8 + line;
    if (column < kColumns) shared[(warp * kRows + row) * kRow + column] = sums[i][j][place];
  }
  __syncthreads();
  for (int element = threadIdx.x; element < job.m * kColumns; element += blockDim.x) {
    const int i = element / kColumns, column = element % kColumns, j = first_column + column;
    if (j >= job.n) continue;
    float value = 0;
    for (int each = 0; each < warps; ++each) value += shared[(each * kRows + i) * kRow + column];
    if (job.a_scale != nullptr) {
      value = value * job.a_scale[i * job.scale_step] * job.b_scale[j * job.scale_step];
    }
    finish(job.out, blockIdx.y, i, j, job.alpha * value);
  }
}

// Told that one block on a multiprocessor will do, the compiler keeps every load under way.
#define GT_THIN(rows, columns, loads)                                                  \
  extern "C" __global__ void __launch_bounds__(32 * kMostWarps, 1)                     \
      gemm_tuned_thin_##rows##x##columns##_##loads(const __grid_constant__ Thin job) { \
    thin<rows, columns, loads>(job);                                                   \
  }
GT_THIN_TILES(GT_THIN)
#undef GT_THIN

}  // namespace gt::device
