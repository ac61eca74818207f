// Sending an understood call where the router says, whatever its operator.
#pragma once

#include <ATen/Context.h>
#include <ATen/SavedTensorHooks.h>
#include <ATen/record_function.h>
#include <c10/core/AutogradState.h>
#include <c10/util/ScopeExit.h>

#include <chrono>

#include "hook/thread_count.h"
#include "routing/api.h"

namespace gt {

// A checkpoint runs its forward pass again, and needs the same bits then. One kind hooks the saved
// tensors. The other kind, and torch.compile, run inside an autograd Function, which turns forward
// gradients off, as otherwise only inference mode does.
inline bool may_be_recomputed() {
  const c10::AutogradState& autograd = c10::AutogradState::get_tls_state();
  return !at::SavedTensorDefaultHooks::get_tls_state().stack.empty() ||
         (!autograd.get_fw_grad_mode() && !autograd.get_inference_mode());
}

inline Route find_route(const Api& api, const Problem& call, const Mode& mode) {
  Route route = api.find(call, mode, at::globalContext().deterministicAlgorithms());
  if (route.may_be_tried && may_be_recomputed()) api.hold(route, call);
  return route;
}

inline Mode cpu_mode(DType dtype) {
  const at::Context& context = at::globalContext();
  Mode mode{thread_count(), 0, context.userEnabledMkldnn()};
  if (dtype == DType::float32) {
    const auto precision =
        context.float32Precision(at::Float32Backend::MKLDNN, at::Float32Op::MATMUL);
    if (precision == at::Float32Precision::TF32) mode.precision = 1;
    if (precision == at::Float32Precision::BF16) mode.precision = 2;
  }
  return mode;
}

// Shows `work` to torch's profiler under the name of the route's kernel. While no profiler is on,
// this is the same look at a thread's state that PyTorch takes for every operator.
template <class Work>
auto under_kernels_name(const Api& api, const Route& route, const Work& work) {
  auto callbacks = at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION);
  std::optional<at::RecordFunction> event;
  if (callbacks) [[unlikely]] {
    event.emplace(std::move(*callbacks));
    event->before(std::string("gemm_tuned::") + api.kernel_name(route),
                  c10::ArrayRef<const c10::IValue>());
  }
  return work();
}

// `tuned(route, threads)` makes the outputs and calls `api.run`. It returns nothing if the previous
// kernel must run after all.
template <class Tuned, class Previous>
auto run_on_cpu(const Api& api, Problem& call, const Tuned& tuned, const Previous& previous) {
  Mode mode = cpu_mode(call.dtype);
  call.reproducible = mode.reproducible = api.is_reproducible();
  call.precision_high = mode.precision_high = api.precision_high;
  const auto run_ours = [&](const Route& route) {
    return under_kernels_name(api, route, [&] { return tuned(route, mode.threads); });
  };
  const auto run_default = [&] {
    if (!call.reproducible) return previous();
    auto outputs = run_ours(Route{});
    return outputs ? std::move(*outputs) : previous();
  };
  Route route = find_route(api, call, mode);
  if (route.on_trial) api.begin_turn(route, call, nullptr);
  bool as_told = false;
  const auto end = c10::make_scope_exit([&] {
    if (route.is_timed) api.end_turn(route, nullptr, as_told);
  });
  if (route.tuned) {
    auto outputs = run_ours(route);
    as_told = outputs.has_value();
    return as_told ? std::move(*outputs) : previous();
  }
  using Clock = std::chrono::steady_clock;
  const int weight = route.slot != nullptr ? api.count_default(route, call) : 0;
  const auto start = weight > 0 ? Clock::now() : Clock::time_point{};
  auto outputs = run_default();
  if (weight > 0) {
    api.time_default(route, weight * std::chrono::nanoseconds(Clock::now() - start).count());
  }
  as_told = true;
  return outputs;
}

}  // namespace gt
