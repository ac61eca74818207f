// Standing in for one of PyTorch's kernels, and reaching the one that was there before.
#pragma once

#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <atomic>
#include <string>
#include <vector>

#include "routing/api.h"

namespace gt {

inline std::atomic<const Api*> active{nullptr};
// PyTorch runs some batches as a loop of addmm, maybe in parallel, which is all one call to us.
inline thread_local bool inside = false;

using at::Tensor;

// What most adapters for the CPU derive from.
struct OnCpu {
  static constexpr auto kKey = c10::DispatchKey::CPU;
  static constexpr const char* kStockFile = "RegisterCPU";
};

// One that the hook can stand in for.
struct Overload {
  std::string name;  // as in "mm.out"
  c10::DispatchKey device;
  void (*install)(const std::string& name);
};
using Overloads = std::vector<Overload>;

// Never removed: that would free a kernel that another thread may be in. Adding is safe while
// others call, as after a build in the background: the stock kernel stays registered, and both are
// bare functions, so a caller that sees half of the new entry still runs one of the two.
inline torch::Library& new_library(const std::string& space, c10::DispatchKey key) {
  return *new torch::Library(torch::Library::IMPL, space, key, "gemm-tuned", 0);
}

// One overload. kStock is PyTorch's own kernel, and its arguments are the overload's. The adapter
// names its dispatch key and the file that PyTorch registers in, and has
// `run(api, previous, out, inputs...)`, where `out` is null unless the caller gave one.
template <class Adapter, auto kStock, class Signature = decltype(kStock)>
struct Override;

template <class Adapter, auto kStock, class Return, class... Arguments>
struct Override<Adapter, kStock, Return (*)(Arguments...)> {
  static constexpr bool kWrites = std::is_reference_v<Return>;
  static constexpr bool kInPlace =
      std::is_same_v<std::tuple_element_t<0, std::tuple<Arguments...>>, Tensor&>;
  static constexpr std::size_t kOut = kInPlace ? 0 : sizeof...(Arguments) - 1;
  using Outputs = std::decay_t<Return>;

  // Someone else's override, if one was there. PyTorch's own kernel is called directly.
  static inline const c10::SafeKernelFunction* theirs = nullptr;
  // PyTorch's own overrides are there for speed, and may be raced. Another library's stays in
  // charge.
  static inline std::atomic<bool> is_another_librarys{false};

  static inline const char* full_name = nullptr;

  static Outputs previous(Arguments... arguments) {
    if (theirs == nullptr) return kStock(arguments...);
    torch::jit::Stack stack{c10::IValue(arguments)...};
    try {
      const Tensor& first = std::get<0>(std::tie(arguments...));
      const c10::DispatchKeySet keys(c10::highestPriorityBackendTypeId(first.key_set()));
      theirs->callBoxed(theirs->opHandle(), keys, &stack);
    } catch (const c10::Error& error) {
      // Its owner has since removed it, which only the message tells.
      if (error.msg().find("has been invalidated") == std::string::npos) throw;
      is_another_librarys = false;
      return kStock(arguments...);
    }
    return c10::impl::PopResult<Outputs>::call(stack);
  }

  // After `bypassed`. A call that fails, or has an empty input, has no bits that could vary.
  static Outputs leave_to_previous(const Api& api, Arguments&... arguments) {
    Outputs outputs = previous(arguments...);
    const auto is_empty = []<class T>(const T& argument) {
      if constexpr (std::is_same_v<T, Tensor>) return argument.defined() && argument.numel() == 0;
      return false;
    };
    if (api.is_reproducible() && !(is_empty(arguments) || ...)) api.uncovered(full_name);
    return outputs;
  }

  static Return kernel(Arguments... arguments) {
    const auto run = [&] {
      const Api* api = active.load(std::memory_order_acquire);
      if (api == nullptr || inside || (!api->is_reproducible() && at::in_parallel_region())) {
        return previous(arguments...);
      }
      if constexpr (requires { Adapter::ignores(*api, arguments...); }) {
        if (Adapter::ignores(*api, arguments...)) return previous(arguments...);
      }
      if (is_another_librarys.load(std::memory_order_relaxed)) {
        api->bypassed(Bypass::overridden);
        return leave_to_previous(*api, arguments...);
      }
      inside = true;
      const auto leave = c10::make_scope_exit([flag = &inside] { *flag = false; });
      if (api->was_ever_paused->load(std::memory_order_relaxed) && api->is_paused()) [[unlikely]] {
        api->bypassed(Bypass::paused);
        return leave_to_previous(*api, arguments...);
      }
      return adapt(*api, arguments...);
    };
    if constexpr (kWrites) {
      run();
      return std::get<kOut>(std::tie(arguments...));
    } else {
      return run();
    }
  }

  static Outputs adapt(const Api& api, Arguments&... arguments) {
    const auto given = std::tie(arguments...);
    const auto fall_back = [&] { return leave_to_previous(api, arguments...); };
    const Tensor* out = nullptr;
    if constexpr (kWrites) out = &std::get<kOut>(given);
    constexpr std::size_t kInputs = sizeof...(Arguments) - (kWrites && !kInPlace ? 1 : 0);
    return [&]<std::size_t... kPlaces>(std::index_sequence<kPlaces...>) {
      return Adapter::run(api, fall_back, out, std::get<kPlaces>(given)...);
    }(std::make_index_sequence<kInputs>());
  }

  static void install(const std::string& name) {
    const std::size_t dot = name.find('.');
    full_name = (new std::string("aten::" + name.substr(0, dot)))->c_str();
    const std::string overload = dot == std::string::npos ? "" : name.substr(dot + 1);
    const auto handle = c10::Dispatcher::singleton().findSchemaOrThrow(full_name, overload.c_str());
    auto found = handle.getComputedKernelForDispatchKey(Adapter::kKey);
    if (found.debug().find(Adapter::kStockFile) == std::string::npos) {
      is_another_librarys = found.debug().find("/torch/_native/") == std::string::npos;
      theirs = new c10::SafeKernelFunction(std::move(found));
    }
    // Ours takes the very key of the kernel that it replaces. A device's key outranks the one for
    // all devices, so under that it would hide a library that overrides the latter later.
    const auto key = handle.hasKernelForDispatchKey(Adapter::kKey)
                         ? Adapter::kKey
                         : c10::DispatchKey::CompositeExplicitAutograd;
    new_library("aten", key).impl(name.c_str(), TORCH_FN(kernel));
  }

  static void list(Overloads& all, const std::string& name, const std::string& overload) {
    all.push_back({overload.empty() ? name : name + "." + overload, Adapter::kKey, install});
  }
};

}  // namespace gt
