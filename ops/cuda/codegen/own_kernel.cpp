#include "ops/cuda/codegen/own_kernel.h"

#include "ops/cuda/codegen/code.h"

namespace netlap::cuda {
namespace {

/// NVRTC gets one text, which is also the key of the cubin, so includes of our files are expanded.
void append_file(const std::string& name, std::set<std::string>& seen, std::string& source) {
  if (!seen.insert(name).second) return;
  constexpr std::string_view kInclude = "#include \"ops/cuda/";
  std::string_view rest = embedded_file(name);
  for (size_t start = 0; (start = rest.find(kInclude)) != std::string_view::npos;) {
    const size_t end = rest.find('"', start + kInclude.size());
    const size_t base = rest.rfind('/', end) + 1;
    source += rest.substr(0, start);
    append_file(std::string(rest.substr(base, end - base)), seen, source);
    rest.remove_prefix(end + 1);
  }
  source += rest;
}

}  // namespace

TensorMap TensorMap::of(size_t operand, const Matrices& matrix, int64_t box_rows) {
  View view{
      .dtype = DType::F16, .shape = {matrix.rows, matrix.columns}, .strides = {matrix.leading, 1}};
  if (!matrix.row_major) std::swap(view.shape[0], view.shape[1]);
  return {operand, view, {box_rows, 64}};
}

std::string definition_of(const Stage& stage, const Call& call) {
  const size_t operands = call.inputs.size() + call.outputs.size();
  const int resident = stage.blocks_per_multiprocessor;
  Code code;
  code.open(
      R"(extern "C" __global__ void __launch_bounds__({}{}) {}(Addresses<{}> addresses{}))",
      stage.threads, resident > 0 ? fmt::format(", {}", resident) : "", stage.name, operands + 2,
      stage.maps.empty() ? ""
                         : fmt::format(", const __grid_constant__ netlap::TensorMaps<{}> maps",
                                       stage.maps.size()));
  size_t next = 0;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    code.line("auto* in{} = (const {}*)addresses.of[{}];", i, name_of(call.inputs[i].dtype),
              next++);
  }
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    code.line("auto* out{} = ({}*)addresses.of[{}];", i, name_of(call.outputs[i].dtype), next++);
  }
  code.line("auto* workspace = (char*)addresses.of[{}];", next);
  code.line("auto* fault = (unsigned*)addresses.of[{}];", next + 1);
  if (!stage.awaits_in_body) code.line("await_earlier_kernels();");
  return stage.declarations + code.text() + stage.body + "}\n";
}

std::string prelude() {
  return std::string(embedded_file("scalar_math.h"))
      .append(embedded_file("float8.h"))
      .append(embedded_file("prelude.cuh"));
}

std::string includes_of(const Stage& stage, std::set<std::string>& seen) {
  std::string text;
  for (const std::string& file : stage.includes) append_file(file, seen, text);
  return text;
}

std::string source_of(const Stage& stage, const Call& call) {
  std::set<std::string> seen;
  return prelude() + includes_of(stage, seen) + definition_of(stage, call);
}

}  // namespace netlap::cuda
