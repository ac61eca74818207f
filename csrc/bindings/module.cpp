#include <cmath>

#include "bindings/bindings.h"
#include "cuda/bindings.h"
#include "gemm.h"
#include "operators/attention/description.h"
#include "operators/conv/description.h"

namespace gt {
namespace {

using Strides = std::array<Index, 3>;

View view_of(const Strides& strides) { return {nullptr, strides[0], strides[1], strides[2]}; }
Strides strides_of(const View& view) { return {view.batch, view.row, view.col}; }

std::vector<Index> of_operands(Problem& problem, Index (*read)(const Operand&)) {
  std::vector<Index> values;
  for (const Operand& operand : operator_of(problem).operands_of(problem)) {
    values.push_back(read(operand));
  }
  return values;
}

void bind_problems(py::module_& module) {
  py::enum_<DType>(module, "DType")
      .value("float32", DType::float32)
      .value("bfloat16", DType::bfloat16)
      .value("float16", DType::float16)
      .value("float64", DType::float64)
      .value("float8_e4m3fn", DType::float8_e4m3fn)
      .value("float8_e5m2", DType::float8_e5m2)
      .value("int8", DType::int8)
      .value("uint8", DType::uint8);
  py::enum_<Weights>(module, "Weights")
      .value("plain", Weights::plain)
      .value("int8", Weights::int8)
      .value("int4", Weights::int4);
  py::enum_<Scaling>(module, "Scaling")
      .value("none", Scaling::none)
      .value("tensor", Scaling::tensor)
      .value("row", Scaling::row);
  py::class_<OnGpu>(module, "OnGpu")
      .def(py::init([](DType b, DType out, Scaling scaling, bool tf32, std::uint8_t alignment) {
        return OnGpu{b, out, scaling, tf32, false, alignment};
      }))
      .def_readonly("b_dtype", &OnGpu::b_dtype)
      .def_readonly("out_dtype", &OnGpu::out_dtype)
      .def_readonly("scaling", &OnGpu::scaling)
      .def_readonly("tf32", &OnGpu::tf32)
      .def_readonly("alignment", &OnGpu::alignment);
  py::class_<Problem, std::shared_ptr<Problem>>(module, "Problem")
      .def_readonly("dtype", &Problem::dtype)
      .def_readwrite("reproducible", &Problem::reproducible)
      .def_property_readonly(
          "sizes", [](const Problem& p) { return py::make_tuple(p.batch, p.m, p.n, p.k); })
      .def_property_readonly("addresses",
                             [](Problem& problem) {
                               return of_operands(problem, [](const Operand& operand) {
                                 return reinterpret_cast<std::intptr_t>(*operand.address);
                               });
                             })
      .def_property_readonly("extents", [](Problem& problem) {
        return of_operands(problem, [](const Operand& operand) { return operand.bytes; });
      });
  // `pack` takes the rows of a sample, and gives the bytes that PyTorch makes of them.
  module.def("find_int4_packing", [](const py::function& pack) {
    std::vector rows(kSampleColumns, std::vector<int>(kSampleDepth));
    for (int i = 0; i < kSampleColumns * kSampleDepth; ++i)
      rows[i / kSampleDepth][i % kSampleDepth] = sample_nibble(i);
    auto bytes = pack(rows).cast<std::vector<std::uint8_t>>();
    bytes.resize(kSampleColumns * kSampleDepth / 2);
    const Nibbles found = packing_of_sample(bytes.data());
    return std::pair{found.block, found.halves};
  });
  py::class_<Gemm, Problem, std::shared_ptr<Gemm>>(module, "Gemm")
      .def(py::init([](DType dtype, Sizes sizes, Strides a, Strides b, Strides d, bool bias) {
        return Gemm{{dtype, sizes[0], sizes[1], sizes[2], sizes[3]},
                    view_of(a),
                    view_of(b),
                    view_of({0, 0, 1}),
                    view_of(d),
                    1,
                    bias ? 1.0 : 0.0};
      }))
      .def("make_mv",
           [](Gemm& gemm) {
             gemm.is_mv = true;
             gemm.c = view_of({0, 1, 1});
           })
      .def("quantize",
           [](Gemm& gemm, Weights weights, int group, int block, bool halves) {
             gemm.weights = weights;
             gemm.b = view_of({0, 1, gemm.k});
             gemm.nibbles = {nullptr,
                             nullptr,
                             static_cast<int>(gemm.n),
                             static_cast<int>(gemm.k),
                             group,
                             block,
                             0,
                             0,
                             halves};
           })
      .def_readwrite("gpu", &Gemm::gpu)
      .def_readonly("is_mv", &Gemm::is_mv)
      .def_readonly("weights", &Gemm::weights)
      .def_property_readonly("group_size", [](const Gemm& g) { return g.nibbles.group; })
      .def_property_readonly("bias", &Gemm::has_bias)
      .def_property_readonly("strides", [](const Gemm& g) {
        return std::array{strides_of(g.a), strides_of(g.b), strides_of(g.c), strides_of(g.d)};
      });
}

void bind_attention(py::module_& module) {
  py::enum_<Masking>(module, "Masking")
      .value("none", Masking::none)
      .value("keys", Masking::keys)
      .value("queries", Masking::queries)
      .value("full", Masking::full);
  py::class_<Attention, Problem, std::shared_ptr<Attention>>(module, "Attention")
      .def(py::init([](DType dtype, Sizes sizes, Index heads, Index kv_heads, bool causal,
                       bool backward, Masking masking) {
        Attention call{{dtype, sizes[0], sizes[1], sizes[2], sizes[3], Op::attention},
                       heads,
                       kv_heads,
                       causal,
                       backward,
                       masking,
                       dtype,
                       1 / std::sqrt(static_cast<double>(sizes[3]))};
        lay_out(call, call.m > 1);  // as a model's projections leave them, or as a cache does
        return call;
      }))
      .def_readonly("heads", &Attention::heads)
      .def_readonly("kv_heads", &Attention::kv_heads)
      .def_readonly("causal", &Attention::causal)
      .def_readonly("backward", &Attention::backward)
      .def_readonly("masking", &Attention::masking)
      .def_property_readonly("strides", [](const Attention& c) {
        std::vector<Strides> all;
        for (const Heads& of : {c.query, c.key, c.value, c.mask, c.out, c.logsumexp, c.grad_out}) {
          all.push_back({of.batch, of.head, of.row});
        }
        return all;
      });
}

void bind_conv(py::module_& module) {
  using Both = std::array<Sizes, 2>;  // down and across: kernel, stride, padding and dilation
  py::class_<Conv, Problem, std::shared_ptr<Conv>>(module, "Conv")
      .def(py::init([](DType dtype, Sizes sizes, int dims, Index width, Both axes, bool bias,
                       bool input_last, bool weight_last) {
        const auto axis = [](const Sizes& of) { return Axis{of[0], of[1], of[2], of[3]}; };
        Conv call{{dtype, sizes[0], sizes[1], sizes[2], sizes[3], Op::conv},
                  dims,
                  width,
                  axis(axes[0]),
                  axis(axes[1]),
                  bias,
                  input_last,
                  weight_last};
        lay_out(call);
        return call;
      }))
      .def_readonly("dims", &Conv::dims)
      .def_readonly("width", &Conv::width)
      .def_readonly("bias", &Conv::has_bias)
      .def_readonly("input_last", &Conv::input_last)
      .def_readonly("weight_last", &Conv::weight_last)
      .def_property_readonly("axes", [](const Conv& c) {
        const auto sizes = [](const Axis& of) {
          return Sizes{of.kernel, of.stride, of.padding, of.dilation};
        };
        return Both{sizes(c.down), sizes(c.across)};
      });
}

}  // namespace
}  // namespace gt

PYBIND11_MODULE(_native, module, pybind11::mod_gil_not_used()) {
  gt::bind_problems(module);
  gt::bind_attention(module);
  gt::bind_conv(module);
  gt::bind_tuner(module);
  gt::cuda::bind(module);
  gt::bind_routing(module);
}
