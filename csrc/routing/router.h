// The way of one call: finding its rule, taking its turn in a trial, and running its winner.
#pragma once

#include "routing/api.h"
#include "routing/slots.h"

namespace gt {

const Api& router_api(bool reproducible = false, bool precision_high = false);

inline Counter uncovered_calls{0};
// Called at most once, on the thread of that call.
inline std::atomic<void (*)(const char* name, Bypass reason)> on_first_uncovered{nullptr};

// Whether today's rules leave this problem of the slot's a miss.
bool is_miss(Slot& slot, const Problem& problem);

// Of the reasons that no slot counts.
struct alignas(kCacheLine) Bypasses : std::array<Counter, static_cast<int>(Bypass::count)> {};
inline std::array<Bypasses, kCopies> bypasses;

}  // namespace gt
