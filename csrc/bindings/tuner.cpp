#include <pybind11/functional.h>

#include "bindings/bindings.h"
#include "common/judge.h"
#include "ops/order.h"
#include "simd/topology.h"
#include "tuner/cpu_bench.h"
#include "tuner/order_check.h"
#include "tuner/pace.h"
#include "tuner/search.h"
#include "tuner/signals.h"
#include "version.h"

namespace gt {
namespace {

class PythonBaseline final : public Baseline {
 public:
  explicit PythonBaseline(py::object stock) : stock_(std::move(stock)) {}

  void bind(const Problem& first, Index copies, Index stride) override {
    const py::gil_scoped_acquire gil;
    const py::tuple calls = stock_.attr("bind")(operator_of(first).copy(first), copies, stride);
    call_ = calls[0];
    call_empty_ = calls[1];
  }
  void call(Index copy) override {
    const py::gil_scoped_acquire gil;
    call_(copy);
  }
  void call_empty(Index copy) override {
    const py::gil_scoped_acquire gil;
    call_empty_(copy);
  }
  void set_threads(int threads) override {
    const py::gil_scoped_acquire gil;
    stock_.attr("set_threads")(threads);
  }

 private:
  py::object stock_, call_, call_empty_;
};

using Part = std::pair<double, double>;

// A bench that Python implements, where operands and checks need torch's kernels for the device.
class PythonBench final : public Bench {
 public:
  Finding verify(const std::string& name) override {
    PYBIND11_OVERRIDE_PURE(Finding, Bench, verify, name);
  }
  Finding check(const std::string& name, Index turn) override {
    PYBIND11_OVERRIDE_PURE(Finding, Bench, check, name, turn);
  }
  Sample time(const std::string& name) override {
    PYBIND11_OVERRIDE_PURE(Sample, Bench, time, name);
  }
  Sample time_host(const std::string& name) override {
    PYBIND11_OVERRIDE_PURE(Sample, Bench, time_host, name);
  }
  bool is_short(double seconds) override { PYBIND11_OVERRIDE_PURE(bool, Bench, is_short, seconds); }
  Holdings held() override { return {0, 0, 0, 0, device_bytes()}; }

  // The rest may be left out.
  double wall_seconds() override { PYBIND11_OVERRIDE(double, Bench, wall_seconds); }
  [[nodiscard]] Traits traits(const std::string& name) const override { return {origin(name)}; }
  Part time_part_of_default(double share) override {
    PYBIND11_OVERRIDE_IMPL(Part, Bench, "time_part_of_default", share);
    return {0, 1};
  }
  bool time_provisionally() override {
    PYBIND11_OVERRIDE_IMPL(bool, Bench, "time_provisionally");
    return false;
  }

 private:
  [[nodiscard]] Origin origin(const std::string& name) const {
    PYBIND11_OVERRIDE_IMPL(Origin, Bench, "origin", name);
    return Origin::torch;  // a vendor's library, which must always be examined
  }
  Index device_bytes() { PYBIND11_OVERRIDE_PURE(Index, Bench, device_bytes); }
};

void bind_kernels(py::module_& module) {
  module.attr("KERNELS_VERSION") = GT_KERNELS_VERSION;
  module.def("isas", [] {
    std::vector<std::string> names;
    for (const Isa* isa : usable_isas()) names.emplace_back(isa->name);
    return names;
  });
  module.def("has_amx", [] { return (processor_features() & feature::kAmx) != 0; });
  module.attr("ORDER_VERSION") = kOrderVersion;
  module.def("check_order", [] { return check_order(best_isa()); });
  py::class_<Library>(module, "Library")
      .def(py::init([](std::string name, std::string path, bool is_users) {
             return Library{std::move(name), std::move(path),
                            is_users ? Origin::user : Origin::torch};
           }),
           py::kw_only(), "name"_a, "path"_a, "is_users"_a);
  module.def(
      "candidate_names",
      [](const Problem& problem, int threads, const std::vector<Library>& libraries,
         std::vector<std::string> hints, bool exhaustive) {
        return Backends(libraries).list(problem, {threads, std::move(hints), exhaustive});
      },
      "problem"_a, "threads"_a, "libraries"_a, "hints"_a, "exhaustive"_a = false);
  module.def("is_coarse", [](const std::string& name) { return Backends({}).is_coarse(name); });
  module.def(
      "with_team",
      [](const std::string& name, int threads) { return Backends({}).with_team(name, threads); },
      "name"_a, "threads"_a);
  module.def("measure_pace", measure_pace, "dtype"_a);
  module.def(
      "describe_topology",
      [](Index level1, Index level2, int cores, int fast_cores, double slow_speed, int nodes,
         int domains, std::vector<int> domain_of_cpu) {
        describe_topology({level1, level2, cores, fast_cores, slow_speed, nodes, domains,
                           std::move(domain_of_cpu)});
      },
      py::kw_only(), "level1"_a, "level2"_a, "cores"_a, "fast_cores"_a, "slow_speed"_a, "nodes"_a,
      "domains"_a, "domain_of_cpu"_a);
  py::enum_<Origin>(module, "Origin")
      .value("ours", Origin::ours)
      .value("torch", Origin::torch)
      .value("user", Origin::user);
}

}  // namespace

void bind_tuner(py::module_& module) {
  bind_kernels(module);
  py::register_exception<Cancelled>(module, "Cancelled");
  module.def("live_bytes", live_bytes);
  module.def("install_signal_handlers", install_signal_handlers);
  py::class_<Marker>(module, "Marker")
      .def(py::init<int>())
      .def("announce", &Marker::announce, "phase"_a, "candidate"_a = "", "calls"_a = 0)
      .def("obey", &Marker::obey);
  py::enum_<Verdict>(module, "Verdict")
      .value("ok", Verdict::ok)
      .value("unsupported", Verdict::unsupported)
      .value("wrong", Verdict::wrong)
      .value("out_of_bounds", Verdict::out_of_bounds);
  py::class_<Finding>(module, "Finding")
      .def(py::init<Verdict, std::string>(), "verdict"_a, "detail"_a)
      .def_property_readonly("verdict", [](const Finding& f) { return name_of(f.verdict); })
      // A library's path, and so a loader's message, need not be valid UTF-8.
      .def_property_readonly("detail", [](const Finding& f) {
        return py::bytes(f.detail).attr("decode")("utf-8", "replace");
      });
  py::class_<Tried>(module, "Tried")
      .def_readonly("name", &Tried::name)
      .def_readonly("finding", &Tried::finding)
      .def_readonly("seconds", &Tried::seconds);
  py::class_<Outcome>(module, "Outcome")
      .def_readonly("winner", &Outcome::winner)
      .def_readonly("default_seconds", &Outcome::default_seconds)
      .def_readonly("best_seconds", &Outcome::best_seconds)
      .def_readonly("host_speedup", &Outcome::host_speedup)
      .def_readonly("provisional", &Outcome::provisional)
      .def_readonly("default_estimated", &Outcome::default_estimated)
      .def_readonly("candidates", &Outcome::candidates);
  py::class_<Baseline>(module, "Baseline")
      .def(py::init([](py::object stock) -> std::unique_ptr<Baseline> {
        return std::make_unique<PythonBaseline>(std::move(stock));
      }));
  py::class_<Sample>(module, "Sample")
      .def(py::init<double, bool>(), "seconds"_a, "disturbed"_a)
      .def_readonly("seconds", &Sample::seconds)
      .def_readonly("disturbed", &Sample::disturbed);
  py::class_<Bench, PythonBench>(module, "Bench")
      .def(py::init<>())
      .def("origin",
           [](const Bench& bench, const std::string& name) { return bench.traits(name).origin; })
      .def("verify", &Bench::verify, NoGil())
      .def("check", &Bench::check, "name"_a, "turn"_a, NoGil())
      .def("examine", &Bench::examine, "name"_a, "seconds"_a, "calls"_a, NoGil())
      .def("time", &Bench::time, NoGil());
  module.def(
      "cpu_bench",
      [](const Problem& problem, int threads, Index rotation_bytes, std::vector<Library> libraries,
         Baseline* baseline, Marker& marker) -> std::unique_ptr<Bench> {
        const py::gil_scoped_release release;
        return std::make_unique<CpuBench>(
            problem, CpuSetup{threads, rotation_bytes, std::move(libraries)}, baseline, marker);
      },
      py::kw_only(), "problem"_a, "threads"_a, "rotation_bytes"_a, "libraries"_a, "baseline"_a,
      "marker"_a, py::keep_alive<0, 5>(), py::keep_alive<0, 6>());
  module.def(
      "search",
      [](Bench& bench, double flops, const std::vector<std::string>& names, double budget,
         double margin, bool provisional, double started) {
        return search(bench, flops, names, {budget, margin, provisional}, started);
      },
      "bench"_a, "flops"_a, "names"_a, "budget"_a, "margin"_a, "provisional"_a, "started"_a,
      NoGil());

  py::class_<Standing>(module, "Standing")
      .def_readonly("contestant", &Standing::contestant)
      .def_readonly("seconds", &Standing::seconds);
  py::class_<Confirmation>(module, "Confirmation")
      .def_readonly("wins", &Confirmation::wins)
      .def_readonly("default_seconds", &Confirmation::default_seconds);
  module.def(
      "work_in_part",
      [](const Problem& whole, double share) {
        return operator_of(whole).flops(*part_of(whole, share)) / operator_of(whole).flops(whole);
      },
      "whole"_a, "share"_a);
  module.def("race", race, "contestants"_a, "sample"_a, "time_is_up"_a);
  module.def("confirm", confirm, "margin"_a, "sample"_a, "time_is_up"_a);
  py::enum_<Judge::Ruling>(module, "Ruling")
      .value("open", Judge::Ruling::open)
      .value("wins", Judge::Ruling::wins)
      .value("loses", Judge::Ruling::loses);
  py::class_<Judge>(module, "Judge")
      .def(py::init<double>())
      .def("add", &Judge::add, "in_use_seconds"_a, "challenger_seconds"_a);
}

}  // namespace gt
