// Runs the real sources of our own GPU code on the host, a block at a time. A block's threads are
// coroutines, and this file stands in for csrc/cuda/device/instructions.h.
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "cuda/device/arguments.h"
#include "device.h"

#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define GT_A gt::device::a_type
#define GT_B gt::device::b_type

namespace gt::device {

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct uint2 {
  unsigned x, y;
};
using std::min;

// The stand-in device does one thing at a time.
uint2 threadIdx, blockIdx, blockDim;
Type a_type, b_type;
std::vector<float> shared;
ucontext_t scheduler;
std::vector<ucontext_t> threads;
std::function<void()> body;
unsigned ended;

struct Barrier {
  unsigned arrived = 0;

  void wait(unsigned count) {
    const unsigned goal = arrived++ / count * count + count;
    while (arrived < goal) swapcontext(&threads[threadIdx.x], &scheduler);
  }
};

struct Warp {
  Barrier barrier;
  uint4 left[32];
  uint2 right[32];
};

Barrier whole_block;
std::vector<Warp> warps;

stand_in::Matrix one(Type type, const void* data) {
  using T = stand_in::Type;
  return {data, std::array{T::f32, T::bf16, T::f16, T::f64, T::e4m3, T::e5m2}[int(type)]};
}

void __syncthreads() { whole_block.wait(blockDim.x); }
void wait_for_earlier_work() {}
float* shared_floats() { return shared.data(); }
uint4 load_once(const char* from) { return *(const uint4*)from; }
float widen(Type type, unsigned short bits) { return stand_in::get(one(type, &bits), 0, 0, 0); }

unsigned short narrow(Type type, float value) {
  unsigned short bits;
  stand_in::put(one(type, &bits), 0, 0, 0, value);
  return bits;
}

unsigned as_halves(Type type, unsigned short pair) {
  const auto half = [&](unsigned char bits) -> unsigned {
    return narrow(Type::float16, stand_in::get(one(type, &bits), 0, 0, 0));
  };
  return half(pair) | half(pair >> 8) << 16;
}

// The layout of mma.m16n8k16's fragments, from the PTX manual.
void multiply_add(Type type, float (&sums)[4], uint4 left, uint2 right) {
  Warp& warp = warps[threadIdx.x / 32];
  const int lane = threadIdx.x % 32;
  warp.left[lane] = left, warp.right[lane] = right;
  warp.barrier.wait(32);
  for (int place = 0; place < 4; ++place) {
    const int row = lane / 4 + place / 2 * 8, column = lane % 4 * 2 + place % 2;
    for (int k = 0; k < 16; ++k) {
      const auto* of_left = (const unsigned short*)&warp.left[row % 8 * 4 + k % 8 / 2];
      const auto* of_right = (const unsigned short*)&warp.right[column * 4 + k % 8 / 2];
      sums[place] += widen(type, of_left[k / 8 * 4 + row / 8 * 2 + k % 2]) *
                     widen(type, of_right[k / 8 * 2 + k % 2]);
    }
  }
  warp.barrier.wait(32);
}

void run_block(bool meets) {
  if (!meets) {
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) body();
    return;
  }
  constexpr std::size_t kStack = 1 << 15;
  static std::vector<char> stacks(1024 * kStack);
  static std::vector<bool> done;
  threads.resize(blockDim.x);
  done.assign(blockDim.x, false);
  warps.assign(blockDim.x / 32, {});
  whole_block = {}, ended = 0;
  for (unsigned each = 0; each < blockDim.x; ++each) {
    getcontext(&threads[each]);
    threads[each].uc_stack = {&stacks[each * kStack], 0, kStack};
    threads[each].uc_link = &scheduler;
    makecontext(&threads[each], [] { body(), done[threadIdx.x] = true, ++ended; }, 0);
  }
  for (threadIdx.x = 0; ended < blockDim.x; threadIdx.x = (threadIdx.x + 1) % blockDim.x) {
    if (!done[threadIdx.x]) swapcontext(&scheduler, &threads[threadIdx.x]);
  }
}

}  // namespace gt::device

#include "cuda/device/copy.h"
#include "cuda/device/thin.h"

namespace stand_in {

using namespace gt::device;

template <class Argument>
Binder binder(void (*function)(Argument)) {
  return
      [=](const void* at) { return [=, argument = *(const Argument*)at] { function(argument); }; };
}

Binder own_function(const std::string& name) {
#define THIN(rows, columns, loads)                                \
  if (name == "gemm_tuned_thin_" #rows "x" #columns "_" #loads) { \
    return binder(gemm_tuned_thin_##rows##x##columns##_##loads);  \
  }
  GT_THIN_TILES(THIN)
  if (name == "gemm_tuned_copy") return binder(gemm_tuned_copy);
  return name == "gemm_tuned_sum" ? binder(gemm_tuned_sum) : nullptr;
}

void run_grid(const Grid& grid, const std::string& options, const std::function<void()>& thread) {
  const auto type = [&](const std::string& name) {
    for (const auto& [text, value] :
         std::map<std::string, gt::device::Type>{{"float16", gt::device::Type::float16},
                                                 {"e4m3", gt::device::Type::e4m3},
                                                 {"e5m2", gt::device::Type::e5m2}}) {
      if (options.find(name + "=Type::" + text) != std::string::npos) return value;
    }
    return gt::device::Type::bfloat16;
  };
  a_type = type("GT_A"), b_type = type("GT_B");
  body = thread;
  blockDim = {grid.threads, 1};
  for (blockIdx.y = 0; blockIdx.y < grid.down; ++blockIdx.y) {
    for (blockIdx.x = 0; blockIdx.x < grid.across; ++blockIdx.x) {
      shared = std::vector<float>(grid.shared_bytes / 4, __builtin_nanf(""));
      run_block(grid.shared_bytes > 0);
    }
  }
}

}  // namespace stand_in
