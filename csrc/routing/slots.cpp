#include "routing/slots.h"

#include <algorithm>
#include <memory>

namespace gt {
namespace {

constexpr std::size_t kPlaces = 1 << 18;  // untouched pages cost nothing
constexpr std::size_t kMostSlots = kPlaces / 2;

std::array<std::atomic<Slot*>, kPlaces> places;
std::array<std::atomic<Slot*>, kMostSlots> slots;
std::atomic<std::size_t> slot_count{0};
const RuleList kNoRules;

std::size_t first_place(const Key& key) {
  auto hash = static_cast<std::uint64_t>(key.op);
  const auto mix = [&](Index field) {
    hash = (hash ^ field) * 0x9e3779b97f4a7c15U + (hash >> 32U);
  };
#pragma GCC unroll 8
  for (const Index size : key.high) mix(size);
  mix(key.rest);
  return hash >> 46U;
}

}  // namespace

void SpreadCounts::change_hands(std::size_t number) {
  constexpr Index kOften = 64;
  constexpr Index kMostSpread = 2048;  // slots, of 4 KiB each
  static Counter spread{0};
  last_thread_.store(number, std::memory_order_relaxed);
  if (++changes_ == kOften && spread++ < kMostSpread) {
    copies_ = new (std::nothrow) std::array<Counts, kCopies>;
  }
}

Index SpreadCounts::sum(Counter Counts::* count) const {
  Index total = first_.*count;
  if (const auto* const copies = copies_.load()) {
    for (const Counts& copy : *copies) total += copy.*count;
  }
  return total;
}

void SpreadCounts::reset() {
  const auto clear = [](Counts& counts) {
    for (Counter* counter :
         {&counts.missed_calls, &counts.missed_ns, &counts.tuned_calls, &counts.tuned_ns,
          &counts.default_calls, &counts.default_ns, &counts.saved_ns, &counts.trial_calls}) {
      *counter = 0;
    }
  };
  clear(first_);
  if (auto* const copies = copies_.load()) std::for_each(copies->begin(), copies->end(), clear);
}

Slot* slot_for(const Bucket& bucket, const Mode& mode, bool create) {
  for (std::size_t place = first_place(bucket.key);; place = (place + 1) % kPlaces) {
    Slot* slot = places[place].load(std::memory_order_acquire);
    if (slot == nullptr) {
      if (!create || slot_count >= kMostSlots) return nullptr;
      std::unique_ptr<Slot> fresh(new (std::nothrow) Slot{bucket.key, mode, bucket.low, &kNoRules});
      if (!fresh) return nullptr;
      if (places[place].compare_exchange_strong(slot, fresh.get())) {
        if (const std::size_t index = slot_count++; index < kMostSlots) slots[index] = fresh.get();
        return fresh.release();
      }
    }
    if (slot->key == bucket.key) return slot;
  }
}

std::size_t shape_count() { return std::min(slot_count.load(), kMostSlots); }
Slot* slot_at(std::size_t id) { return slots[id]; }

}  // namespace gt
