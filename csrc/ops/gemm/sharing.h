// Packing an operand once for all the parts of a call that read it, instead of once in each.
//
// Each cache domain gets a copy, since another domain's cache is as far away as memory. A part
// first helps to pack its domain's copy, piece by piece, and then multiplies. No thread waits for
// another for over some microseconds: if a block is not ready by then, it packs that one for
// itself. Packed values are the same whoever packs them, so sharing never changes a bit.
#pragma once

#include <algorithm>
#include <atomic>
#include <new>

#include "common/scratch.h"
#include "simd/topology.h"

namespace gt {

// One domain's blocks, for one range of a's rows or of b's columns.
class SharedBlocks {
 public:
  struct Size {
    Index blocks = 0;
    Index block_bytes = 0;

    [[nodiscard]] Index header_bytes() const {
      return kCacheLine + round_up(blocks * Index{sizeof(Count)}, kCacheLine);
    }
    [[nodiscard]] Index bytes() const { return header_bytes() + blocks * block_bytes; }
  };

  SharedBlocks() = default;
  SharedBlocks(char* memory, const Size& size) : memory_(memory), size_(size) {}
  explicit operator bool() const { return memory_ != nullptr; }

  // On the calling thread, before any part begins.
  void clear() const {
    new (memory_) Count(0);
    for (Index block = 0; block < size_.blocks; ++block) new (&packed_pieces(block)) Count(0);
  }

  // Pieces are numbered through all blocks, and each number is given out once.
  [[nodiscard]] Index claim_piece() const {
    return reinterpret_cast<Count*>(memory_)->fetch_add(1, std::memory_order_relaxed);
  }
  [[nodiscard]] char* data_of(Index block) const {
    return memory_ + size_.header_bytes() + block * size_.block_bytes;
  }
  void add_piece(Index block) const {
    packed_pieces(block).fetch_add(1, std::memory_order_release);
  }

  // Null if the caller must pack the block for itself.
  [[nodiscard]] const char* if_ready(Index block, Index pieces) const {
    for (int look = 0; memory_ != nullptr && look < kMostLooks; ++look) {
      if (packed_pieces(block).load(std::memory_order_acquire) == pieces) return data_of(block);
    }
    return nullptr;
  }

 private:
  using Count = std::atomic<std::int32_t>;
  static constexpr int kMostLooks = 20'000;  // of about a cycle each

  [[nodiscard]] Count& packed_pieces(Index block) const {
    return reinterpret_cast<Count*>(memory_ + kCacheLine)[block];
  }

  char* memory_ = nullptr;
  Size size_;
};

// All ranges and domains of one operand.
class Sharing {
 public:
  static constexpr Index kMostBytes = Index{48} << 20;

  Sharing() = default;
  // Nothing is shared if it would take more than kMostBytes.
  Sharing(const SharedBlocks::Size& size, Index ranges, Index workers)
      : size_(size), ranges_(ranges), copies_(std::min<Index>(topology().domains, workers)) {
    if (size.blocks == 0 || size.bytes() > kMostBytes / ranges / copies_) copies_ = 0;
  }

  [[nodiscard]] Index bytes() const { return copies_ * ranges_ * size_.bytes(); }
  [[nodiscard]] Index copies() const { return copies_; }

  void begin(char* memory) {
    memory_ = memory;
    for (Index place = 0; place < copies_ * ranges_; ++place) at(place).clear();
  }

  // For the thread that asks.
  [[nodiscard]] SharedBlocks of(Index range) const {
    if (copies_ == 0) return {};
    return at((copies_ > 1 ? current_domain() % copies_ : 0) * ranges_ + range);
  }

 private:
  [[nodiscard]] SharedBlocks at(Index place) const {
    return {memory_ + place * size_.bytes(), size_};
  }

  SharedBlocks::Size size_;
  Index ranges_ = 0;
  Index copies_ = 0;
  char* memory_ = nullptr;
};

// What one part shares with others.
struct Shared {
  SharedBlocks a{}, b{};
};

}  // namespace gt
