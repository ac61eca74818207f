#include "backends/shared_scratch.h"

#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <new>

namespace gt {
namespace {

constexpr std::size_t kMostTakes = 3;      // of any kernel's call
constexpr std::size_t kMostCallers = 256;  // at once, whose buffers are kept

std::atomic<Index> held{0};

struct Buffer {
  void* data = nullptr;
  Index bytes = 0;

  void clear() {
    std::free(data);
    held -= bytes;
    *this = {};
  }
};

}  // namespace

// One call's. Whoever has set `busy` owns the rest.
struct alignas(kCacheLine) SharedScratch::Buffers {
  std::atomic<bool> busy{false};
  bool is_pooled = true;
  std::array<Buffer, kMostTakes> all{};

  bool claim() { return !busy.load(std::memory_order_relaxed) && !busy.exchange(true); }
  void clear_from(std::size_t first) {
    for (; first < all.size(); ++first) all[first].clear();
  }
};

namespace {

using Buffers = SharedScratch::Buffers;

std::array<Buffers, kMostCallers> pool;  // never freed: a call may come while the process exits

// The threads that were in a call do not exist in the child, and may have left their buffers in any
// state.
void forget_other_threads() {
  held = 0;
  for (Buffers& buffers : pool) {
    if (buffers.busy.exchange(false)) buffers.all = {};
    for (const Buffer& buffer : buffers.all) held += buffer.bytes;
  }
}

// A thread's last ones are the likeliest to be in its cache. Otherwise the first that are idle, so
// that only as many are ever filled as there are calls at once.
Buffers* claim_buffers() {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, forget_other_threads);
  thread_local Buffers* last = pool.data();
  if (last->claim()) return last;
  for (Buffers& buffers : pool) {
    if (buffers.claim()) return last = &buffers;
  }
  auto* spare = new Buffers;
  spare->is_pooled = false;
  return spare;
}

bool free_idle_down_to(Index cap) {
  for (Buffers& buffers : pool) {
    if (held <= cap) break;
    if (!buffers.claim()) continue;
    buffers.clear_from(0);
    buffers.busy = false;
  }
  return held <= cap;
}

}  // namespace

void* SharedScratch::take(Index bytes) {
  bytes = round_up(bytes, kCacheLine);
  if (taken_ == kMostTakes || (bytes > cap_ && over_cap_ == OverCap::refuse))
    throw std::bad_alloc();
  if (buffers_ == nullptr) buffers_ = claim_buffers();
  Buffer& buffer = buffers_->all[taken_++];
  if (buffer.bytes >= bytes) return buffer.data;

  buffer.clear();
  buffer.bytes = bytes;
  held += bytes;
  if (held > cap_) buffers_->clear_from(taken_);
  const bool fits = free_idle_down_to(cap_);
  keeps_ = keeps_ && fits;
  if (fits || over_cap_ == OverCap::free_afterwards)
    buffer.data = std::aligned_alloc(kCacheLine, bytes);
  if (buffer.data != nullptr) return buffer.data;
  buffer.clear();
  throw std::bad_alloc();
}

void SharedScratch::release() {
  if (buffers_ == nullptr) return;
  if (!keeps_ || !buffers_->is_pooled) buffers_->clear_from(0);
  if (buffers_->is_pooled) {
    buffers_->busy.store(false, std::memory_order_release);
  } else {
    delete buffers_;
  }
  buffers_ = nullptr;
  taken_ = 0;
  keeps_ = true;
}

Index SharedScratch::bytes_held() { return held; }

}  // namespace gt
