// For the untimed run of `gemm-tuned compare`: the time in each operator that we do not cover.
//
// torch's profiler keeps every event, sees one thread, and cannot run beside a program's own. This
// keeps one sum for each operator's name, for all threads, and takes no lock, so a fork is safe. An
// operator's time leaves out the operators that it calls. A call is covered if the router takes it
// for a shape, whichever kernel then runs it.
#pragma once

#include <ATen/record_function.h>

#include <array>
#include <atomic>
#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "hook/override.h"

namespace gt {

class OperatorTimes {
 public:
  struct Sum {
    std::atomic<const std::string*> name;
    std::atomic<std::int64_t> calls;
    std::atomic<std::int64_t> nanoseconds;
  };
  // Names beyond these go uncounted.
  static inline std::array<Sum, 4096> sums;

  // It takes effect when the hook is next turned on, and lasts until the process ends.
  static void start() {
    if (std::exchange(is_on_, true)) return;
    at::addGlobalCallback(
        at::RecordFunctionCallback(begin, end).scopes({at::RecordScope::FUNCTION}));
  }

  // What the adapters are to call in place of `api`.
  static const Api* in_place_of(const Api* api) {
    if (!is_on_ || api == nullptr) return api;
    if (api->is_reproducible()) return observed<1>(*api);
    return api->precision_high ? observed<2>(*api) : observed<0>(*api);
  }

 private:
  using Clock = std::chrono::steady_clock;
  struct Call final : at::ObserverContext {
    Clock::time_point began = Clock::now();
    std::int64_t callers_nested_ns = std::exchange(nested_ns_, 0);
    std::size_t callers_name = 0;
  };

  static inline bool is_on_ = false;
  static inline thread_local bool is_covered_ = false;
  // What the current operator has spent in those that it called.
  static inline thread_local std::int64_t nested_ns_ = 0;
  static inline thread_local std::size_t current_name_ = 0;  // as a hash

  // Each of the router's tables has a copy of its own.
  template <int kWhich>
  static const Api* observed(const Api& api) {
    static const Api real = api;
    static const Api copy = [] {
      Api changed = real;
      changed.find = [](const Problem& call, Mode mode, bool deterministic) {
        const Route route = real.find(call, mode, deterministic);
        is_covered_ = route.slot != nullptr;
        return route;
      };
      changed.bypassed = [](Bypass reason) {
        is_covered_ = false;
        real.bypassed(reason);
      };
      return changed;
    }();
    return &copy;
  }

  // What runs inside the hook, or inside a parallel loop, is part of the call around it.
  static std::unique_ptr<at::ObserverContext> begin(const at::RecordFunction& function) {
    if (inside || at::in_parallel_region()) return nullptr;
    auto call = std::make_unique<Call>();
    call->callers_name =
        std::exchange(current_name_, std::hash<std::string_view>()(function.name()));
    return call;
  }

  static void end(const at::RecordFunction& function, at::ObserverContext* context) {
    const auto* call = static_cast<const Call*>(context);
    if (call == nullptr || function.isAsync()) return;
    const std::int64_t whole_ns = std::chrono::nanoseconds(Clock::now() - call->began).count();
    const std::int64_t own_ns =
        whole_ns - std::exchange(nested_ns_, call->callers_nested_ns + whole_ns);
    // One overload that calls another is one call to the user.
    const bool is_inner = std::exchange(current_name_, call->callers_name) == call->callers_name;
    if (std::exchange(is_covered_, false)) return;
    if (Sum* sum = sum_for(function.name())) {
      sum->calls += is_inner ? 0 : 1;
      sum->nanoseconds += own_ns;
    }
  }

  static Sum* sum_for(std::string_view name) {
    const std::size_t first = std::hash<std::string_view>()(name);
    for (std::size_t step = 0; step < sums.size(); ++step) {
      Sum& sum = sums[(first + step) % sums.size()];
      const std::string* known = sum.name;
      if (known == nullptr) {
        auto fresh = std::make_unique<const std::string>(name);
        if (sum.name.compare_exchange_strong(known, fresh.get())) known = fresh.release();
      }
      if (*known == name) return &sum;
    }
    return nullptr;
  }
};

}  // namespace gt
