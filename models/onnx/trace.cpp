#include "models/onnx/trace.h"

#include <algorithm>

#include "graph/ir/constants.h"
#include "graph/ir/leaves.h"
#include "models/onnx/importer.h"
#include "models/onnx/padding/padder.h"
#include "ops/primitives/movement.h"

namespace netlap::onnx {
namespace {

/// The inputs, with a symbol for each free axis. Axes of one name and size share theirs.
struct Symbols {
  std::vector<Extents::Input> inputs;
  std::vector<std::string> names;
  Shape sizes;
  Shape capacities;

  Symbols(const Network& network, const TraceRequest& request) {
    for (const auto* declared : {&network.inputs(), &network.optional_inputs()}) {
      for (const Signature& input : *declared) {
        if (request.inputs.contains(input.name)) add(input, request);
      }
    }
  }

  void add(const Signature& declared, const TraceRequest& request) {
    const TensorType& type = request.inputs.at(declared.name).type();
    Extents::Input& input = inputs.emplace_back(Extents::Input{declared.name, type.dtype});
    for (int64_t axis = 0; axis < type.rank(); ++axis) {
      const int64_t size = type.shape[axis];
      if (!request.free_axes.contains({declared.name, axis})) {
        input.axes.push_back({size});
        continue;
      }
      const std::string name = declared.shape ? (*declared.shape)[axis].name : "";
      size_t symbol = 0;
      while (symbol < names.size() && (names[symbol] != name || sizes[symbol] != size)) ++symbol;
      if (symbol == names.size()) {
        names.push_back(name);
        sizes.push_back(size);
        capacities.push_back(request.capacity(size));
      }
      input.axes.push_back({capacities[symbol], static_cast<int>(symbol)});
    }
  }

  InputAxes axes_of(const std::set<int>& symbols) const {
    InputAxes axes;
    for (const Extents::Input& input : inputs) {
      for (int64_t axis = 0; axis < std::ssize(input.axes); ++axis) {
        if (symbols.contains(input.axes[axis].symbol)) axes.emplace(input.name, axis);
      }
    }
    return axes;
  }
};

void add_input(Importer& importer, const Extents::Input& input, const Tensor& value) {
  TensorType type{input.dtype};
  Sizes shape;
  for (const auto& [size, symbol] : input.axes) {
    type.shape.push_back(size);
    shape.push_back(symbol < 0 ? Size(size) : Size::symbol(symbol));
  }
  if (std::ranges::all_of(shape, &Size::is_constant)) {
    importer.add_input(input.name, type, value);
  } else {
    importer.add_padded_input(input.name, type, std::make_shared<Dynamic>(Dynamic{shape}));
  }
}

/// Computes the example's measured sizes, on inputs that are padded with zeros.
class Example {
 public:
  Example(Builder& b, const TraceRequest& request) : b_(b), request_(request), tracer_(b) {}

  int64_t size(const std::string& name, Value value, int64_t bound, const Padder& padder) {
    if (const auto found = request_.known.find(name); found != request_.known.end()) {
      return found->second;
    }
    if (const std::optional<Measurements>& guessed = request_.guessed) {
      constexpr int64_t kLikely = 256;
      const auto found = guessed->find(name);
      return std::min(found != guessed->end() ? found->second : kLikely, bound);
    }
    for (; provided_ < b_.graph().inputs.size(); ++provided_) {
      const Value input = b_.graph().inputs[provided_];
      const auto& [given, type] = *b_.producer(input).as<Input>();
      tracer_.provide(input, given == kSizesInput ? padder.example_sizes()
                                                  : padded(request_.inputs.at(given), type));
    }
    return tracer_.peek(value).values<int64_t>()[0];
  }

 private:
  static Tensor padded(const Tensor& value, const TensorType& type) {
    if (value.type() == type) return value;
    const Pad pad{Shape(type.rank(), 0), Shape(type.rank(), 1), type.shape};
    return evaluated(pad, {{{value, View::row_major(value.type())}}}).at(0);
  }

  Builder& b_;
  const TraceRequest& request_;
  Tracer tracer_;
  size_t provided_ = 0;
};

}  // namespace

std::variant<PaddedTrace, Refusal> trace_padded(const Network& network,
                                                const TraceRequest& request) {
  const Symbols symbols(network, request);
  Importer importer(network.document(), {});
  importer.set_random_state(request.random_state);
  Example example(importer.builder(), request);
  std::optional<Padder> padder;
  std::optional<Measuring> measuring;
  if (request.measured_capacity) {
    measuring = {[&](const std::string& name, Value value, int64_t bound) {
                   return example.size(name, value, bound, *padder);
                 },
                 request.measured_capacity};
  }
  padder.emplace(importer.builder(), symbols.sizes, symbols.capacities, measuring);
  if (request.skips_zero_rows) padder->skip_zero_rows();
  if (!request.free_axes.empty() || measuring) importer.pad_with(*padder);
  for (const Extents::Input& input : symbols.inputs) {
    add_input(importer, input, request.inputs.at(input.name));
  }
  try {
    importer.run();
  } catch (const Unpaddable& blamed) {
    const std::string reason =
        importer.builder().origin().label() + " cannot work on padded tensors";
    if (blamed.symbols.empty()) return Refusal{request.free_axes, reason, true};
    return Refusal{symbols.axes_of(blamed.symbols), reason,
                   *blamed.symbols.rbegin() >= std::ssize(symbols.sizes)};
  }
  padder->output_measured();
  const Shape values = padder->example();
  PaddedTrace result{std::move(importer).finish(), std::move(*padder).finish(), values};
  result.extents.inputs = symbols.inputs;
  const Graph& graph = result.trace.graph;
  for (size_t i = result.extents.outputs.size(); i < network.outputs().size(); ++i) {
    result.extents.outputs.push_back(to_sizes(graph.type(graph.outputs[i].value).shape));
  }
  return result;
}

}  // namespace netlap::onnx
