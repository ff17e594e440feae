#include "tests/support/sequence_models.h"

#include <functional>

#include "models/onnx/writer.h"
#include "runtime/tensor/random.h"

namespace netlap::test {
namespace {

using onnx::Attributes;
using onnx::Names;
using Name = std::string;

constexpr int64_t kChannels = 4;
constexpr int64_t kFloat = 1;  // ONNX's codes for types
constexpr int64_t kInt64 = 7;

class Layers {
 public:
  Name op(const std::string& name, Names inputs, Attributes attributes = {}) {
    return w.node(name, fresh(name), std::move(inputs), std::move(attributes));
  }
  Names op(const std::string& name, Names inputs, Attributes attributes, int results) {
    return w.node(name, fresh(name), std::move(inputs), std::move(attributes), results);
  }
  Name constant(Tensor value) { return w.initializer(fresh("constant"), std::move(value)); }
  Name list(const Shape& values) { return constant(Tensor::of({std::ssize(values)}, values)); }
  Name integer(int64_t value) { return constant(Tensor::of<int64_t>({}, {value})); }
  Name number(double value) { return constant(Tensor::full({DType::F32, {}}, value)); }
  Name weight(const Shape& shape) { return constant(random_uniform({DType::F32, shape}, names_)); }
  Name join(Names parts, int64_t axis = 0) {
    return op("Concat", std::move(parts), {{"axis", axis}});
  }
  Name real(const Name& x) { return op("Cast", {x}, {{"to", kFloat}}); }
  Name swap(const Name& x) { return op("Transpose", {x}, {{"perm", Shape{0, 2, 1}}}); }
  Name size(const Name& x, int64_t axis = 1) {
    return op("Gather", {op("Shape", {x}), list({axis})});
  }
  Name steps(const Name& x) {
    return op("Range", {integer(0), op("Squeeze", {size(x)}), integer(1)});
  }
  Name column(const Name& x) { return op("Unsqueeze", {x, list({1})}); }
  Name slice(const Name& x, const Name& start, const Name& end, int64_t step = 1) {
    return op("Slice", {x, start, end, list({1}), list({step})});
  }
  /// An operator on [batch, channels, time].
  Name over_time(const std::string& name, Names inputs, Attributes attributes = {}) {
    inputs[0] = swap(inputs[0]);
    return swap(op(name, std::move(inputs), std::move(attributes)));
  }
  Name pad(const Name& x, const Name& before, const Name& after, const std::string& mode) {
    const Name pads = join({list({0}), before, list({0, 0}), after, list({0})});
    return op("Pad", {x, pads, number(0.5)}, {{"mode", mode}});
  }
  Name attend(const Name& q, const Name& kv, const std::function<Name(const Name&)>& masking) {
    const Name scores = op("Mul", {op("MatMul", {q, swap(kv)}), number(0.5)});
    return op("MatMul", {op("Softmax", {masking(scores)}), kv});
  }

  onnx::Writer w{"sequence"};

 private:
  Name fresh(const std::string& stem) { return stem + std::to_string(++names_); }

  uint64_t names_ = 0;
};

using Layer = std::function<Name(Layers& l, const Name& x)>;
using Table = std::map<std::string, Layer>;

Table reductions() {
  Table table;
  for (const char* name : {"ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceLogSumExp"}) {
    table[name] = [=](Layers& l, const Name& x) {
      return l.op("Sub", {x, l.op(name, {x}, {{"axes", Shape{1}}})});
    };
  }
  for (const char* name : {"Softmax", "LogSoftmax", "LpNormalization"}) {
    table[name] = [=](Layers& l, const Name& x) { return l.op(name, {x}, {{"axis", 1}}); };
  }
  table["mean_of_all"] = [](Layers& l, const Name& x) {
    return l.op("Add", {x, l.op("ReduceMean", {x}, {{"keepdims", 0}})});
  };
  table["argmax"] = [](Layers& l, const Name& x) {
    const Name picked = l.op("ArgMax", {x}, {{"axis", 1}});
    return l.op("Add", {x, l.op("GatherElements", {x, picked}, {{"axis", 1}})});
  };
  table["reverse_sum"] = [](Layers& l, const Name& x) {
    return l.op("Sin", {l.op("CumSum", {x, l.integer(1)}, {{"reverse", 1}, {"exclusive", 1}})});
  };
  table["instance_norm"] = [](Layers& l, const Name& x) {
    return l.over_time("InstanceNormalization", {x, l.weight({kChannels}), l.weight({kChannels})},
                       {{"epsilon", 0.1}});
  };
  table["group_norm"] = [](Layers& l, const Name& x) {
    const Name groups = l.op("Reshape", {l.swap(x), l.list({0, 2, -1})});
    const Name y =
        l.op("InstanceNormalization", {groups, l.weight({2}), l.weight({2})}, {{"epsilon", 0.1}});
    return l.swap(l.op("Reshape", {y, l.op("Shape", {l.swap(x)})}));
  };
  table["layer_norm"] = [](Layers& l, const Name& x) {
    return l.op("LayerNormalization", {x, l.weight({kChannels})}, {{"epsilon", 0.1}});
  };
  return table;
}

Table products() {
  Table table;
  table["attention"] = [](Layers& l, const Name& x) { return l.attend(x, x, std::identity()); };
  table["cross_attention"] = [](Layers& l, const Name& x) {
    return l.attend(x, "other", [&](const Name& scores) {
      return l.op("Add", {l.swap(l.op("ReduceMax", {"other"}, {{"axes", Shape{2}}})), scores});
    });
  };
  table["causal_attention"] = [](Layers& l, const Name& x) {
    const Name seen = l.op("LessOrEqual", {l.steps(x), l.column(l.steps(x))});
    return l.attend(x, x, [&](const Name& s) { return l.op("Where", {seen, s, l.number(-1e9)}); });
  };
  table["flat_gemm"] = [](Layers& l, const Name& x) {
    const Name rows = l.op("Reshape", {x, l.list({-1, kChannels})});
    const Name y = l.op("Gemm", {rows, l.weight({kChannels, kChannels}), l.weight({kChannels})});
    return l.op("Reshape", {y, l.op("Shape", {x})});
  };
  table["gram"] = [](Layers& l, const Name& x) {
    const Name gram = l.op("Einsum", {x, x}, {{"equation", std::string("btc,btd->bcd")}});
    return l.op("MatMul", {x, l.op("Div", {gram, l.real(l.size(x))})});
  };
  const auto window = [&](const std::string& name, const std::string& op, Attributes attributes) {
    attributes["kernel_shape"] = Shape{3};
    table[name] = [=](Layers& l, const Name& x) {
      Names inputs = {x};
      if (op.starts_with("Conv")) inputs.push_back(l.weight({kChannels, kChannels, 3}));
      return l.over_time(op, inputs, attributes);
    };
  };
  window("conv", "Conv", {{"pads", Shape{2, 2}}, {"dilations", Shape{2}}});
  window("same_conv", "Conv", {{"auto_pad", std::string("SAME_UPPER")}});
  window("strided_conv", "Conv", {{"pads", Shape{1, 1}}, {"strides", Shape{2}}});
  window("transposed_conv", "ConvTranspose", {{"pads", Shape{1, 1}}, {"strides", Shape{2}}});
  window("max_pool", "MaxPool", {{"pads", Shape{1, 1}}, {"strides", Shape{2}}});
  window("average_pool", "AveragePool", {{"pads", Shape{1, 1}}, {"count_include_pad", 1}});
  window("true_average", "AveragePool", {{"pads", Shape{1, 1}}, {"strides", Shape{2}}});
  for (const std::string name : {"MaxPool", "AveragePool"}) {
    window("ceil_" + name, name, {{"pads", Shape{1, 1}}, {"strides", Shape{2}}, {"ceil_mode", 1}});
  }
  table["cubic"] = [](Layers& l, const Name& x) {
    const Name scales = l.constant(Tensor::of<float>({3}, {1, 2, 1}));
    return l.op("Resize", {x, "", scales}, {{"mode", std::string("cubic")}});
  };
  table["linear"] = [](Layers& l, const Name& x) {
    const Name sizes = l.op("Mul", {l.op("Shape", {x}), l.list({1, 3, 1})});
    return l.op("Resize", {x, "", "", sizes}, {{"mode", std::string("linear")}});
  };
  table["stft"] = [](Layers& l, const Name& x) {
    const Name signal = l.op("Reshape", {x, l.list({0, -1, 1})});
    const Name spectrum = l.op("STFT", {signal, l.integer(3), l.weight({3})});
    return l.op("Reshape", {spectrum, l.list({0, 0, kChannels})});
  };
  table["gru"] = [](Layers& l, const Name& x) {
    const Name first = l.op("ReduceMax", {x}, {{"axes", Shape{1}}});
    const Names y =
        l.op("GRU", {x, l.weight({1, 12, kChannels}), l.weight({1, 12, kChannels}), "", "", first},
             {{"layout", 1}, {"linear_before_reset", 1}}, 2);
    return l.op("Add", {l.op("Squeeze", {y[0], l.list({2})}), y[1]});
  };
  table["lstm"] = [](Layers& l, const Name& x) {
    const Attributes swapped = {{"perm", Shape{1, 0, 2}}};
    const Names y = l.op(
        "LSTM", {l.op("Transpose", {x}, swapped), l.weight({2, 8, kChannels}), l.weight({2, 8, 2})},
        {{"hidden_size", 2}, {"direction", std::string("bidirectional")}}, 2);
    const Name steps = l.op("Transpose", {y[0]}, {{"perm", Shape{2, 0, 1, 3}}});
    const Name last = l.op("Reshape", {l.op("Transpose", {y[1]}, swapped), l.list({0, 1, -1})});
    return l.op("Add", {l.op("Reshape", {steps, l.op("Shape", {x})}), last});
  };
  return table;
}

Table movements() {
  Table table;
  table["last_three"] = [](Layers& l, const Name& x) {
    return l.slice(x, l.list({-3}), l.list({INT64_MAX}));
  };
  table["every_other"] = [](Layers& l, const Name& x) {
    return l.slice(x, l.list({0}), l.list({INT64_MAX}), 2);
  };
  table["reverse"] = [](Layers& l, const Name& x) {
    return l.slice(x, l.list({-1}), l.list({INT64_MIN}), -1);
  };
  table["second_half"] = [](Layers& l, const Name& x) {
    const Name half = l.op("Div", {l.size(x), l.list({2})});
    const Name sizes = l.join({half, l.op("Sub", {l.size(x), half})});
    return l.op("Split", {x, sizes}, {{"axis", 1}}, 2)[1];
  };
  table["add_last"] = [](Layers& l, const Name& x) {
    return l.op("Add", {x, l.op("Gather", {x, l.list({-1})}, {{"axis", 1}})});
  };
  table["append"] = [](Layers& l, const Name& x) {
    return l.join({"other", x, l.slice(x, l.list({0}), l.list({1}))}, 1);
  };
  table["tile"] = [](Layers& l, const Name& x) { return l.op("Tile", {x, l.list({1, 2, 1})}); };
  table["pixel_shuffle"] = [](Layers& l, const Name& x) {
    const Name image = l.op("Unsqueeze", {l.swap(l.join({x, l.op("Sin", {x})}, 2)), l.list({2})});
    const Name large = l.op("DepthToSpace", {image}, {{"blocksize", 2}});
    return l.swap(l.op("Reshape", {large, l.list({0, kChannels, -1})}));
  };
  table["reflect"] = [](Layers& l, const Name& x) {
    return l.pad(l.join({x, x, x}, 1), l.list({1}), l.list({2}), "reflect");
  };
  table["edge"] = [](Layers& l, const Name& x) {
    return l.pad(x, l.list({2}), l.list({1}), "edge");
  };
  table["frames"] = [](Layers& l, const Name& x) {
    const Name missing = l.op("Mod", {l.op("Neg", {l.size(x)}), l.list({3})});
    const Name whole = l.pad(x, l.list({3}), missing, "constant");
    const Name frames = l.op("Reshape", {whole, l.list({0, -1, 3, kChannels})});
    return l.op("ReduceMean", {frames}, {{"axes", Shape{2}}, {"keepdims", 0}});
  };
  table["scatter"] = [](Layers& l, const Name& x) {
    const Attributes by_time = {{"perm", Shape{1, 0, 2}}};
    const Name data = l.op("Transpose", {x}, by_time);
    const Name even = l.op("Range", {l.integer(0), l.op("Squeeze", {l.size(x)}), l.integer(2)});
    const Name from_end = l.column(l.op("Sub", {l.integer(-1), even}));
    const Name updates = l.op("GatherND", {data, l.column(even)});
    return l.op("Transpose", {l.op("ScatterND", {data, from_end, updates})}, by_time);
  };
  table["scatter_elements"] = [](Layers& l, const Name& x) {
    const Name halves = l.column(l.op("Div", {l.steps(x), l.integer(2)}));
    const Name from_end =
        l.op("Expand", {l.op("Sub", {l.integer(-1), halves}), l.op("Shape", {x})});
    return l.op("ScatterElements", {x, from_end, l.op("Cos", {x})},
                {{"axis", 1}, {"reduction", "add"}});
  };
  return table;
}

std::shared_ptr<const onnx::Body> body_of(const std::string& op, const Name& captured) {
  onnx::Body body{.outputs = {"result"}};
  body.operations.push_back({{"inner", op}, "", {captured}, {"result"}});
  return std::make_shared<const onnx::Body>(body);
}

Table uses_of_sizes() {
  Table table;
  table["positions"] = [](Layers& l, const Name& x) {
    const Name share = l.op("Div", {l.real(l.steps(x)), l.real(l.size(x))});
    return l.op("Add", {x, l.column(share)});
  };
  table["position_table"] = [](Layers& l, const Name& x) {
    return l.op("Add", {x, l.slice(l.weight({1, 4000, kChannels}), l.list({0}), l.size(x))});
  };
  table["integer_division"] = [](Layers& l, const Name& x) {
    const Name left = l.op("Sub", {l.size(x), l.steps(x)});
    return l.op("Add", {x, l.column(l.real(l.op("Div", {l.size(x), left})))});
  };
  table["triangle"] = [](Layers& l, const Name& x) {
    const Name one = l.op("ConstantOfShape", {l.join({l.size(x), l.size(x)})},
                          {{"value", Tensor::full({DType::F32, {1}}, 0.1)}});
    return l.op("Sin", {l.op("MatMul", {l.op("Trilu", {one}), x})});
  };
  table["expand"] = [](Layers& l, const Name& x) {
    const Name first = l.slice("other", l.list({0}), l.list({1}));
    return l.join({l.op("Expand", {first, l.op("Shape", {x})}), x}, 1);
  };
  table["branch"] = [](Layers& l, const Name& x) {
    const Name count = l.op("Cast", {l.real(l.op("Size", {x}))}, {{"to", kInt64}});
    return l.op("If", {l.op("Less", {count, l.integer(13 * kChannels)})},
                {{"then_branch", body_of("Sin", x)}, {"else_branch", body_of("Cos", x)}});
  };
  return table;
}

Table sizes_from_data() {
  Table table;
  table["positive_steps"] = [](Layers& l, const Name& x) {
    const Name peaks = l.op("ReduceMax", {x}, {{"axes", Shape{0, 2}}, {"keepdims", 0}});
    const Name kept = l.op("Compress", {x, l.op("Greater", {peaks, l.number(0.6)})}, {{"axis", 1}});
    return l.join({kept, l.slice(x, l.list({0}), l.list({1}))}, 1);
  };
  table["masked_assignment"] = [](Layers& l, const Name& x) {
    const Name where = l.op("Transpose", {l.op("NonZero", {l.op("Greater", {x, l.number(0.9)})})});
    const Name running = l.op("CumSum", {l.op("GatherND", {x, where}), l.integer(0)});
    return l.op("ScatterND", {x, where, l.op("Sin", {running})});
  };
  table["durations"] = [](Layers& l, const Name& x) {
    const Name total = l.op("ReduceL1", {l.op("Sin", {x})}, {{"keepdims", 0}});
    const Name frames = l.op("Cast", {l.op("Add", {total, l.number(1)})}, {{"to", kInt64}});
    const Name steps = l.op("Range", {l.integer(0), frames, l.integer(2)});
    return l.op("Gather", {x, l.op("Mod", {steps, l.size(x)})}, {{"axis", 1}});
  };
  table["up_to_the_peak"] = [](Layers& l, const Name& x) {
    const Name peaks = l.op("ReduceMax", {x}, {{"axes", Shape{0, 2}}, {"keepdims", 0}});
    return l.slice(x, l.list({0}), l.op("Add", {l.op("ArgMax", {peaks}), l.list({1})}));
  };
  table["detection"] = [](Layers& l, const Name& x) {
    // Each step of the first sequence is a box. At most five are kept, and pool a small image.
    const Name first = l.op("Slice", {x, l.list({0}), l.list({1})});
    const Name scores = l.swap(l.op("ReduceSum", {first, l.list({2})}));
    const Name rows = l.op("NonMaxSuppression", {first, scores, l.list({99}), l.number(0.2)});
    const Name best = l.op("Slice", {rows, l.list({0}), l.list({5})});
    const auto column = [&](int64_t i) {
      return l.op("Gather", {best, l.integer(i)}, {{"axis", 1}});
    };
    const Name boxes = l.op("Gather", {l.op("Squeeze", {first, l.list({0})}), column(2)});
    const Name pooled = l.op("RoiAlign", {l.weight({1, kChannels, 3, 3}), boxes, column(0)},
                             {{"sampling_ratio", 2}, {"spatial_scale", 3.0}});
    return l.op("Reshape", {pooled, l.list({1, -1, kChannels})});
  };
  table["noise"] = [](Layers& l, const Name& x) {
    return l.op("Add", {x, l.over_time("RandomNormalLike", {x})});
  };
  return table;
}

const Table& padded_layers() {
  static const Table table = [] {
    Table all;
    for (const auto part : {reductions, products, movements, uses_of_sizes}) all.merge(part());
    return all;
  }();
  return table;
}

Name exact_layer(const std::string& name, Layers& l, const Name& x) {
  if (name == "top_k") return l.op("TopK", {x, l.list({2})}, {{"axis", 1}}, 2)[0];
  if (name == "unique") return l.op("Mul", {x, l.real(l.size(l.op("Unique", {x}), 0))});
  onnx::Body body = *body_of("Sin", x);
  body.inputs = {"trip", "going"};
  body.outputs = {"going", "result"};
  const Name trips =
      l.op("Loop", {l.integer(1), ""}, {{"body", std::make_shared<const onnx::Body>(body)}});
  return l.op("Softmax", {l.op("Squeeze", {trips, l.list({0})})}, {{"axis", 1}});
}

}  // namespace

std::vector<std::string> sequence_layers() {
  std::vector<std::string> names;
  for (const auto& [name, layer] : padded_layers()) names.push_back(name);
  return names;
}

std::vector<std::string> data_dependent_layers() {
  std::vector<std::string> names;
  for (const auto& [name, layer] : sizes_from_data()) names.push_back(name);
  return names;
}

Network sequence_model(const std::vector<std::string>& layers) {
  Layers l;
  const auto input = [&](const std::string& name, const std::string& time) {
    return l.w.input({name, DType::F32, {{{{}, "batch"}, {{}, time}, {kChannels, ""}}}});
  };
  Table table = padded_layers();
  table.merge(sizes_from_data());
  Name x = input("x", "time");
  input("other", "other_time");
  for (const std::string& name : layers) {
    const auto found = table.find(name);
    x = found != table.end() ? found->second(l, x) : exact_layer(name, l, x);
  }
  l.w.output(x, {"y", DType::F32});
  return std::move(l.w).finish();
}

NamedTensors sequence_inputs(int64_t batch, int64_t time, int64_t other_time) {
  return {
      {"x", random_uniform({DType::F32, {batch, time, kChannels}}, time)},
      {"other", random_uniform({DType::F32, {batch, other_time, kChannels}}, other_time + 1000)}};
}

}  // namespace netlap::test
