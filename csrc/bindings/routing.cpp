#include <pthread.h>

#include <mutex>

#include "backends/shared_scratch.h"
#include "bindings/bindings.h"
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
                       std::uint32_t seed, double speedup, double default_cost) {
             return std::make_unique<Trial>(contestants, Findings{in_use, 0, speedup, default_cost},
                                            margin, allowance, seed);
           }),
           py::keep_alive<1, 5>())
      .def_property_readonly("in_use", &Trial::in_use)
      .def_property_readonly("judged", [](const Trial& trial) { return trial.findings().judged; })
      .def("stop", &Trial::stop)
      .def("is_due", &Trial::is_due)
      .def("begin", &Trial::begin)
      .def("end", &Trial::end)
      .def("ran", &Trial::ran)
      .def("saved_by", &Trial::saved_by);
}

// A call may come on any thread, with any locks held, so it must not wait for the GIL. Python runs
// `tell` on its main thread, as soon as that gets back to it.
void tell_of_first_uncovered(py::function tell) {
  static py::handle function;
  static const char* name = nullptr;
  static Bypass reason{};
  function = tell.release();
  on_first_uncovered = [](const char* its_name, Bypass its_reason) {
    name = its_name;
    reason = its_reason;
    if (Py_IsInitialized() == 0) return;
    Py_AddPendingCall(
        [](void* /*nothing*/) {
          PyObject* const result =
              PyObject_CallFunction(function.ptr(), "si", name, static_cast<int>(reason));
          Py_XDECREF(result);
          return result != nullptr ? 0 : -1;
        },
        nullptr);
  };
}

}  // namespace

void bind_routing(py::module_& module) {
  bind_trial(module);
  py::class_<Mode>(module, "Mode")
      .def(py::init<int, int, bool, int, int, bool, bool, bool>())
      .def_readonly("gpu", &Mode::gpu)
      .def_readonly("reduction", &Mode::reduction)
      .def_readonly("fast_accumulation", &Mode::fast_accumulation)
      .def_readonly("prefers_lt", &Mode::prefers_lt)
      .def_readonly("reproducible", &Mode::reproducible)
      .def_readonly("threads", &Mode::threads)
      .def_readonly("precision", &Mode::precision)
      .def_readonly("onednn", &Mode::onednn);
  py::class_<Rule>(module, "Rule")
      .def(py::init<std::string, std::shared_ptr<Problem>, Mode, std::string, double, double, bool,
                    Sizes, Sizes, bool, Sizes>())
      .def("use", [](Rule& rule, std::shared_ptr<cuda::Code> code) { rule.code = std::move(code); })
      .def_readwrite("trials", &Rule::trials)
      .def_readwrite("created", &Rule::created)
      .def_readwrite("margin", &Rule::margin);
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
      .def_readonly("tuned_calls", &Tally::tuned_calls)
      .def_readonly("tuned_seconds", &Tally::tuned_seconds)
      .def_readonly("default_seconds", &Tally::default_seconds)
      .def_readonly("saved_seconds", &Tally::saved_seconds);
  module.def("router_api", [](bool reproducible) {
    return reinterpret_cast<std::uintptr_t>(&router_api(reproducible));
  });
  module.def("uncovered_calls", [] { return uncovered_calls.load(); });
  module.def("on_first_uncovered", tell_of_first_uncovered);
  const py::call_guard<OneAtATime> alone;
  // A staged rule is known by its address.
  module.def(
      "stage",
      [](const Rule& rule, const std::vector<Library>& libraries) {
        return reinterpret_cast<std::uintptr_t>(stage(rule, libraries));
      },
      alone);
  module.def(
      "publish",
      [](const Staged& added, const Staged& removed) {
        publish(rules_at(added), rules_at(removed));
      },
      alone);
  module.def("shape_count", shape_count);
  module.def("untuned_shapes", untuned_shapes, NoGil());
  module.def("edition", edition);
  module.def("use_edition", use_edition);
  module.def("stop_trials", stop_trials, alone);
  module.def("take_verdicts", take_verdicts, alone);
  module.def("most_scratch_bytes", most_scratch_bytes);
  module.def("scratch_bytes", SharedScratch::bytes_held);
  module.def("trial_seconds", trial_seconds);
  module.def("totals", [] {
    const Totals sum = totals();
    return std::pair{sum.tuned_calls, sum.saved_seconds};
  });
  module.def("tallies", tallies);
  module.def("bypass_counts", bypass_counts);
  module.def("reset_counts", reset_counts);
}

}  // namespace gt
