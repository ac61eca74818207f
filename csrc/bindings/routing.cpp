#include <pthread.h>

#include <mutex>
#include <utility>

#include "bindings/bindings.h"
#include "common/scratch.h"
#include "routing/counts.h"
#include "routing/router.h"
#include "routing/rules.h"

namespace gt {
namespace {

using Staged = std::vector<std::uintptr_t>;

std::vector<const Rule*> rules_at(const Staged& addresses) {
  std::vector<const Rule*> rules;
  rules.reserve(addresses.size());
  for (const std::uintptr_t address : addresses) {
    rules.push_back(reinterpret_cast<const Rule*>(address));  // NOLINT(performance-no-int-to-ptr)
  }
  return rules;
}

// Keeps the changes of rules apart, also in a Python that has no GIL. Nothing that runs under it
// calls Python, and the child of a fork finds it free.
struct OneAtATime {
  static std::mutex& mutex() {
    static std::mutex& only = *[] {
      pthread_atfork([] { mutex().lock(); }, [] { mutex().unlock(); }, [] { mutex().unlock(); });
      return new std::mutex;
    }();
    return only;
  }
  std::scoped_lock<std::mutex> lock{mutex()};
};

// For playing a trial through on made-up times.
void bind_trial(py::module_& module) {
  py::class_<Allowance>(module, "Allowance")
      .def(py::init<double>())
      .def_property_readonly("spent", &Allowance::spent);
  py::class_<Trial>(module, "Trial")
      .def(py::init([](int contestants, int in_use, double margin, Allowance& allowance,
                       std::uint32_t seed, double speedup, std::optional<double> default_cost) {
             return std::make_unique<Trial>(contestants, Findings{in_use, 0, speedup, default_cost},
                                            margin, allowance, std::make_unique<HostTimer>(), seed);
           }),
           "contestants"_a, "in_use"_a, "margin"_a, "allowance"_a, "seed"_a, "speedup"_a = 1,
           "default_cost"_a = py::none(), py::keep_alive<1, 5>())
      .def_property_readonly("in_use", &Trial::in_use)
      .def_property_readonly("judged", [](const Trial& trial) { return trial.findings().judged; })
      .def_property_readonly("least_speedup", &Trial::least_speedup)
      .def("stop", &Trial::stop)
      .def("is_due", &Trial::is_due, "weight"_a = 1)
      .def(
          "begin",
          [](Trial& trial, double now, double flops) {
            const auto turn = trial.begin(now, flops, nullptr);
            return turn ? std::optional(turn->contestant) : std::nullopt;
          },
          "now"_a, "flops"_a)
      .def(
          "end", [](Trial& trial, double now, bool as_told) { trial.end(now, as_told, nullptr); },
          "now"_a, "as_told"_a)
      .def("ran", &Trial::ran, "contestant"_a, "seconds"_a, "flops"_a, "weight"_a = 1)
      .def("saved_by", &Trial::saved_by, "contestant"_a, "seconds"_a, "flops"_a);
}

// A call may come on any thread, with any locks held, so it must not wait for the GIL. Python runs
// `call` on its main thread, as soon as that gets back to it.
template <PyObject* (*kCall)()>
void call_soon() {
  if (Py_IsInitialized() == 0) return;
  Py_AddPendingCall(
      [](void* /*nothing*/) {
        PyObject* const result = kCall();
        Py_XDECREF(result);
        return result != nullptr ? 0 : -1;
      },
      nullptr);
}

struct FirstUncovered {
  static inline py::handle function;
  static inline const char* name = nullptr;
  static inline Bypass reason{};

  static PyObject* call() {
    return PyObject_CallFunction(function.ptr(), "si", name, static_cast<int>(reason));
  }

  static void listen(py::function tell) {
    function = tell.release();
    on_first_uncovered = [](const char* its_name, Bypass its_reason) {
      name = its_name;
      reason = its_reason;
      call_soon<call>();
    };
  }
};

struct EachWrongOutput {
  static inline py::handle function;

  static PyObject* call() { return PyObject_CallNoArgs(function.ptr()); }

  static void listen(py::function tell) {
    function = tell.release();
    on_wrong_output = call_soon<call>;
  }
};

void bind_audit(py::module_& module) {
  py::class_<WrongOutput>(module, "WrongOutput")
      .def_readonly("kernel", &WrongOutput::kernel)
      .def_readonly("problem", &WrongOutput::problem)
      .def_readonly("mode", &WrongOutput::mode);
  module.def("wrong_outputs", wrong_outputs);
  module.def("on_wrong_output", EachWrongOutput::listen);
  module.def("audit_every_call", [](bool every) { audits_every_call = every; });
  module.def("audit_totals", [] {
    const AuditTotals totals = audit_totals();
    return std::tuple{totals.calls, totals.seconds, totals.largest_error};
  });
}

}  // namespace

void bind_routing(py::module_& module) {
  bind_trial(module);
  py::class_<Mode>(module, "Mode")
      .def(py::init<int, int, bool, int, int, bool, bool, bool, bool>(), py::kw_only(), "threads"_a,
           "precision"_a, "onednn"_a, "gpu"_a, "reduction"_a, "fast_accumulation"_a, "prefers_lt"_a,
           "reproducible"_a, "precision_high"_a = false)
      .def_readonly("gpu", &Mode::gpu)
      .def_readonly("reduction", &Mode::reduction)
      .def_readonly("fast_accumulation", &Mode::fast_accumulation)
      .def_readonly("prefers_lt", &Mode::prefers_lt)
      .def_readonly("reproducible", &Mode::reproducible)
      .def_readonly("precision_high", &Mode::precision_high)
      .def_readonly("threads", &Mode::threads)
      .def_readonly("precision", &Mode::precision)
      .def_readonly("onednn", &Mode::onednn);
  module.attr("MOST_AXES") = kMostAxes;
  py::class_<Span>(module, "Span")
      .def(py::init<Axes, Axes>(), py::kw_only(), "low"_a, "high"_a)
      .def_readonly("low", &Span::low)
      .def_readonly("high", &Span::high);
  module.def(
      "bucket_of",
      [](const Problem& problem, const Mode& mode, bool wide) {
        const auto bucket = operator_of(problem).bucket_of(problem, mode, wide);
        return bucket ? std::optional(Span{bucket->low, bucket->key.high}) : std::nullopt;
      },
      "problem"_a, "mode"_a, "wide"_a);
  using Maybe = std::optional<double>;
  py::class_<Rule>(module, "Rule")
      .def(py::init<std::string, std::shared_ptr<Problem>, Mode, std::optional<std::string>, double,
                    Maybe, std::optional<Span>, std::optional<Span>, std::vector<std::string>,
                    Maybe, double, std::shared_ptr<cuda::Code>>(),
           py::kw_only(), "key"_a, "problem"_a, "mode"_a, "winner"_a, "speedup"_a, "seconds"_a,
           "covers"_a, "bucket"_a, "trials"_a, "margin"_a, "created"_a, "code"_a);
  py::class_<LiveVerdict>(module, "LiveVerdict")
      .def_readonly("key", &LiveVerdict::key)
      .def_readonly("created", &LiveVerdict::created)
      .def_readonly("winner", &LiveVerdict::winner)
      .def_readonly("speedup", &LiveVerdict::speedup)
      .def_readonly("default_seconds", &LiveVerdict::default_seconds)
      .def_readonly("pairs", &LiveVerdict::pairs)
      .def_readonly("beaten", &LiveVerdict::beaten);
  py::class_<Tally>(module, "Tally")
      .def_readonly("problem", &Tally::problem)
      .def_readonly("mode", &Tally::mode)
      .def_readonly("low", &Tally::low)
      .def_readonly("high", &Tally::high)
      .def_readonly("id", &Tally::id)
      .def_readonly("key", &Tally::key)
      .def_readonly("untuned", &Tally::untuned)
      .def_readonly("held", &Tally::held)
      .def_readonly("on_trial", &Tally::on_trial)
      .def_readonly("missed_calls", &Tally::missed_calls)
      .def_readonly("missed_seconds", &Tally::missed_seconds)
      .def_readonly("missed_cost", &Tally::missed_cost)
      .def_readonly("gain_at_precision_high", &Tally::gain_at_precision_high)
      .def_readonly("tuned_calls", &Tally::tuned_calls)
      .def_readonly("tuned_seconds", &Tally::tuned_seconds)
      .def_readonly("default_seconds", &Tally::default_seconds)
      .def_readonly("least_saved_seconds", &Tally::least_saved_seconds);
  py::class_<Totals>(module, "Totals")
      .def(py::init<>())
      .def_readonly("tuned_calls", &Totals::tuned_calls)
      .def_readonly("default_calls", &Totals::default_calls)
      .def_readonly("tuned_seconds", &Totals::tuned_seconds)
      .def_readonly("default_seconds", &Totals::default_seconds)
      .def_readonly("guessed_saved_seconds", &Totals::guessed_saved_seconds)
      .def_readonly("least_saved_seconds", &Totals::least_saved_seconds)
      .def_readonly("measured_seconds", &Totals::measured_seconds)
      .def_readonly("has_gpu_calls", &Totals::has_gpu_calls)
      .def_readonly("callers", &Totals::callers)
      .def_readonly("caller_seconds", &Totals::caller_seconds)
      .def_readonly("caller_running_seconds", &Totals::caller_running_seconds);
  module.def(
      "router_api",
      [](bool reproducible, bool precision_high) {
        return reinterpret_cast<std::uintptr_t>(&router_api(reproducible, precision_high));
      },
      "reproducible"_a, "precision_high"_a = false);
  module.def("uncovered_calls", [] { return uncovered_calls.load(); });
  module.def("on_first_uncovered", FirstUncovered::listen);
  bind_audit(module);
  const py::call_guard<OneAtATime> alone;
  // A staged rule is known by its address.
  module.def(
      "stage",
      [](const Rule& rule, const std::vector<Library>& libraries) {
        return reinterpret_cast<std::uintptr_t>(stage(rule, libraries));
      },
      "rule"_a, "libraries"_a, alone);
  module.def(
      "publish",
      [](const Staged& added, const Staged& removed) {
        publish(rules_at(added), rules_at(removed));
      },
      "added"_a, "removed"_a, alone);
  module.def("shape_count", shape_count);
  module.def("untuned_shapes", untuned_shapes, NoGil());
  module.def("generation", generation);
  module.def("use_generation", use_generation);
  module.def("pause_trials", [](bool paused) { return std::exchange(trials_paused, paused); });
  module.def("set_paused", set_paused, alone);
  module.def("stop_trials", stop_trials, alone);
  module.def("take_verdicts", take_verdicts, "most"_a, "figures_too"_a, alone);
  module.def("most_scratch_bytes", most_scratch_bytes);
  module.def("scratch_bytes", SharedScratch::bytes_held);
  module.def("trial_seconds", trial_seconds);
  module.def("totals", [] {
    const Totals sum = totals();
    return std::pair{sum.tuned_calls, sum.guessed_saved_seconds};
  });
  module.def("all_totals", totals);
  module.def("begin_period", [] { ++period; });
  module.def("tallies", tallies, "first"_a, "count"_a);
  module.def("bypass_counts", bypass_counts);
  module.def("reset_counts", reset_counts);
}

}  // namespace gt
