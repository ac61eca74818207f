#include "bindings/bindings.h"
#include "ops/gemm/estimate.h"

namespace gt {

void bind_gemm(py::module_& module) {
  py::enum_<Weights>(module, "Weights")
      .value("floats", Weights::floats)
      .value("int8", Weights::int8)
      .value("int4", Weights::int4);
  py::enum_<Scaling>(module, "Scaling")
      .value("none", Scaling::none)
      .value("tensor", Scaling::tensor)
      .value("row", Scaling::row);
  py::class_<OnGpu>(module, "OnGpu")
      .def(py::init([](DType b, DType out, Scaling scaling, bool tf32, std::uint8_t alignment) {
             return OnGpu{b, out, scaling, tf32, false, alignment};
           }),
           py::kw_only(), "b_dtype"_a, "out_dtype"_a, "scaling"_a, "tf32"_a, "alignment"_a)
      .def_readonly("b_dtype", &OnGpu::b_dtype)
      .def_readonly("out_dtype", &OnGpu::out_dtype)
      .def_readonly("scaling", &OnGpu::scaling)
      .def_readonly("tf32", &OnGpu::tf32)
      .def_readonly("alignment", &OnGpu::alignment);
  // `pack` takes the rows of a sample, and gives the bytes that PyTorch makes of them.
  module.def("find_int4_packing", [](const py::function& pack) {
    std::vector rows(kSampleColumns, std::vector<int>(kSampleDepth));
    for (int i = 0; i < kSampleColumns * kSampleDepth; ++i)
      rows[i / kSampleDepth][i % kSampleDepth] = sample_int4(i);
    auto bytes = pack(rows).cast<std::vector<std::uint8_t>>();
    bytes.resize(kSampleColumns * kSampleDepth / 2);
    const Int4Weights found = packing_of_sample(bytes.data());
    return std::pair{found.block, found.halves};
  });
  using Strides = std::array<Index, 3>;
  const auto make = [](DType dtype, Index batch, Index m, Index n, Index k, Strides a, Strides b,
                       Strides d, bool bias, bool is_mv, const OnGpu& gpu) {
    const auto view = [](const Strides& of) { return View{nullptr, of[0], of[1], of[2]}; };
    const View c = view({0, is_mv ? 1 : 0, 1});
    return Gemm{{dtype}, batch,          m,   n,    k, view(a), view(b), c, view(d),
                1,       bias ? 1.0 : 0, gpu, is_mv};
  };
  const auto quantize = [](Gemm& gemm, Weights weights, int group, int block, bool halves) {
    const int n = static_cast<int>(gemm.n), k = static_cast<int>(gemm.k);
    gemm.weights = weights;
    gemm.b = {nullptr, 0, 1, k};
    gemm.int4 = {nullptr, nullptr, n, k, group, block, 0, 0, halves};
  };
  const py::dict limits("LARGEST_SIZE"_a = kLargestSize, "FULL_ALIGNMENT"_a = kFullAlignment);
  problem_class<Gemm>(module, "Gemm", limits)
      .def(py::init(make), py::kw_only(), "dtype"_a, "batch"_a, "m"_a, "n"_a, "k"_a, "a"_a, "b"_a,
           "d"_a, "bias"_a, "is_mv"_a, "gpu"_a)
      .def("quantize", quantize, py::kw_only(), "weights"_a, "group_size"_a, "block"_a, "halves"_a)
      .def_readonly("gpu", &Gemm::gpu)
      .def_readonly("is_mv", &Gemm::is_mv)
      .def_readonly("weights", &Gemm::weights)
      .def_property_readonly("group_size", [](const Gemm& g) { return g.int4.group; })
      .def_property_readonly("bias", &Gemm::has_bias)
      .def_property_readonly("strides", [](const Gemm& g) {
        std::vector<Strides> all;
        for (const View& of : {g.a, g.b, g.c, g.d}) all.push_back({of.batch, of.row, of.col});
        return all;
      });
  module.def(
      "load_of",
      [](const Gemm& gemm, const std::string& name, int threads) {
        const auto plan = plan_named(name);
        if (!plan) throw std::invalid_argument("there is no plan named " + name);
        const Load load = load_of(best_isa(), *plan, gemm, threads);
        return std::tuple{load.workers, load.multiply_adds, load.packed_bytes, load.read_bytes};
      },
      "gemm"_a, "name"_a, "threads"_a);
}

}  // namespace gt
