#include "common/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <new>

namespace gt {
namespace {

constexpr Index kGuard = Index{1} << 20;  // wide enough to catch an overrun by whole rows
constexpr char kSlack = 0x5a;

std::array<std::atomic<const Guarded*>, 256> registry;
std::atomic<Index> live{0};
std::atomic<bool> out_of_bounds{false};
std::atomic<bool> wrote_input{false};

Index page_size() { return getpagesize(); }

}  // namespace

Guarded::Guarded(Index bytes, Flush flush) : bytes_(bytes), usable_(round_up(bytes, page_size())) {
  void* mapping =
      mmap(nullptr, usable_ + 2 * kGuard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  mapping_ = static_cast<char*>(mapping);
  char* const first = mapping_ + kGuard;
  const auto claim = [this](std::atomic<const Guarded*>& slot) {
    const Guarded* none = nullptr;
    return slot.compare_exchange_strong(none, this);
  };
  data_ = flush == Flush::start ? first : first + usable_ - bytes_;
  auto* slot = registry.end();
  if (usable_ == 0 || mprotect(first, usable_, PROT_READ | PROT_WRITE) == 0) {  // qemu refuses 0
    slot = std::find_if(registry.begin(), registry.end(), claim);
  }
  if (slot == registry.end()) {
    munmap(mapping_, usable_ + 2 * kGuard);
    throw std::bad_alloc();
  }
  madvise(first, usable_, MADV_HUGEPAGE);  // page faults are otherwise much of a check's time
  slot_ = static_cast<int>(slot - registry.begin());
  std::memset(flush == Flush::start ? first + bytes_ : first, kSlack, usable_ - bytes_);
  live += usable_;
}

Guarded::~Guarded() {
  registry[slot_] = nullptr;
  munmap(mapping_, usable_ + 2 * kGuard);
  live -= usable_;
}

void Guarded::seal() const { mprotect(mapping_ + kGuard, usable_, PROT_READ); }

bool Guarded::slack_is_untouched() const {
  char* const first = mapping_ + kGuard;
  const auto untouched = [](char byte) { return byte == kSlack; };
  return std::all_of(first, data_, untouched) &&
         std::all_of(data_ + bytes_, first + usable_, untouched);
}

bool Guarded::forgive(char* address) const {
  if (address < mapping_ || address >= mapping_ + usable_ + 2 * kGuard) return false;
  (address >= data_ && address < data_ + bytes_ ? wrote_input : out_of_bounds) = true;
  char* const page = mapping_ + (address - mapping_) / page_size() * page_size();
  return mprotect(page, page_size(), PROT_READ | PROT_WRITE) == 0;
}

void* GuardedScratch::take(Index bytes) {
  const Guarded& buffer = taken_.emplace_back(bytes, flush_);
  // NaN, so that a kernel which reads scratch that it never wrote is found out.
  return std::memset(buffer.data(), 0xff, bytes);
}

Violations take_violations() {
  return {out_of_bounds.exchange(false), wrote_input.exchange(false)};
}

bool forgive_fault(void* address) {
  return std::any_of(registry.begin(), registry.end(), [&](const auto& slot) {
    const Guarded* memory = slot.load();
    return memory != nullptr && memory->forgive(static_cast<char*>(address));
  });
}

Index live_bytes() { return live; }

}  // namespace gt
