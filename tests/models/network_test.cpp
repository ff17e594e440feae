#include <gmock/gmock.h>

#include <set>

#include "graph/ir/leaves.h"
#include "models/model.h"
#include "models/onnx/model_file.h"
#include "models/onnx/module_path.h"
#include "models/onnx/writer.h"
#include "runtime/base/disk_cache.h"
#include "runtime/base/text.h"
#include "runtime/tensor/random.h"

namespace netlap {
namespace {

using onnx::Writer;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Tensor floats(const std::vector<float>& values) { return Tensor::of({std::ssize(values)}, values); }
Tensor integers(const Shape& values) { return Tensor::of({std::ssize(values)}, values); }
Signature vector_named(const std::string& name, DType dtype = DType::F32) {
  return {name, dtype, {{{std::nullopt, "n"}}}};
}

Model on_cpu(const Network& network) { return Model(network, "cpu", {.tune = false}); }

std::vector<float> result_of(Model& model, const NamedTensors& inputs) {
  return model.run(inputs)[0].to_vector<float>();
}

/// (x * a + b) ^ power, where b is an Identity of a.
Network tied() {
  Writer w("tied");
  const std::string a = w.initializer("a", floats({2, 3}));
  const std::string b = w.node("Identity", "b", {a});
  const std::string product = w.node("Mul", "/block/scale/Mul", {w.input(vector_named("x")), a});
  const std::string sum = w.node("Add", "/block/shift/Add", {product, b});
  w.output(w.node("Pow", "/Pow", {sum, w.initializer("power", floats({2}))}), vector_named("y"));
  return std::move(w).finish();
}

Network reloaded(const Network& network) {
  const std::filesystem::path path = testing::TempDir() + fmt::format("netlap-{}.onnx", getpid());
  network.save(path);
  Network loaded = Network::load(path);
  remove(path);
  return loaded;
}

TEST(Network, FindsModulesInBothExportersNames) {
  EXPECT_EQ(onnx::module_from_node_name("/layer1/layer1.0/conv2/Conv"), "layer1.0.conv2");
  EXPECT_EQ(onnx::module_from_node_name("/features/features.1/block/block.0/block.0.0/Conv"),
            "features.1.block.0.0");
  EXPECT_EQ(onnx::module_from_node_name("/Add"), "");
  EXPECT_EQ(onnx::module_from_name_scopes("['', 'layer1', 'layer1.0.bn1', 'batch_norm']"),
            "layer1.0.bn1");
  EXPECT_EQ(onnx::module_from_name_scopes("['flatten']"), "");
  EXPECT_EQ(onnx::module_from_name_scopes(R"(['', "it's", 'relu'])"), "it's");
  EXPECT_EQ(onnx::module_from_name_scopes(R"(['', 'a\\b \'"', 'relu'])"), R"(a\b '")");
}

TEST(Network, KeepsAParameterTiedThroughAnIdentity) {
  const Network network = reloaded(tied());
  std::set<std::string> trained;
  for (const Node& node : network.import({{DType::F32, {2}}}, {.training = true}).nodes) {
    if (const auto* variable = node.as<Variable>()) trained.insert(variable->name);
  }
  EXPECT_THAT(trained, ElementsAre("a", "power"));
  Model changed = on_cpu(reloaded(network.with_initializers({{"a", floats({1, 2})}})));
  EXPECT_THAT(result_of(changed, {{"x", floats({1, 1})}}), ElementsAre(4, 16));
}

TEST(Network, SavesWeightsThatDoNotFitTheFileBesideIt) {
  namespace fs = std::filesystem;
  const auto seeded = [](uint64_t seed) {
    Writer w("large");
    std::string y = w.input(vector_named("x"));
    for (const int64_t size : {1500, 1, 1500}) {
      const std::string name = std::to_string(seed++ % 3);
      y = w.node("Add", "add" + name,
                 {y, w.initializer(name, random_uniform({DType::F32, {size}}, seed))});
    }
    w.output(y, vector_named("y"));
    return std::move(w).finish();
  };
  const auto expect_holds = [](const fs::path& path, const Network& expected) {
    EXPECT_LT(fs::file_size(path), 1000);
    const NamedTensors found = Network::load(path).initializers();
    for (const auto& [name, value] : expected.initializers()) {
      EXPECT_EQ(found.at(name).to_vector<float>(), value.to_vector<float>()) << name;
    }
  };
  const fs::path folder = DiskCache::root() + "/external";
  fs::create_directories(folder);
  onnx::write_document(seeded(0).document(), folder / "m.onnx", 1000);
  fs::copy_file(folder / "m.onnx", folder / "old.onnx");
  const Network trained =
      Network::load(folder / "m.onnx").with_initializers(seeded(3).initializers());
  onnx::write_document(trained.document(), folder / "m.onnx", 1000);
  expect_holds(folder / "m.onnx", seeded(3));
  expect_holds(folder / "old.onnx", seeded(0));
  fs::remove_all(folder);
}

TEST(Network, ExtractsAModule) {
  Model part = on_cpu(reloaded(tied().extract("block.shift", {{"x", floats({1, 1})}})));
  ASSERT_EQ(part.network().inputs().size(), 1);
  EXPECT_THAT(result_of(part, {{part.network().inputs()[0].name, floats({10, 20})}}),
              ElementsAre(12, 23));
  EXPECT_THROW(tied().extract("blo", {{"x", floats({1, 1})}}), InputError);
}

TEST(Network, ImportsALongChain) {
  constexpr int kNodes = 20'000;
  Writer w("chain");
  std::string x = w.input(vector_named("x"));
  for (int i = 0; i < kNodes; ++i) x = w.node("Sin", std::to_string(i), {x});
  w.output(x, vector_named("y"));
  EXPECT_EQ(std::move(w).finish().import({{DType::F32, {2}}}).size(), kNodes + 1);
}

TEST(Model, ListsTheRightInputs) {
  Model model = on_cpu(tied());
  EXPECT_THAT([&] { model.run({{"z", floats({1, 1})}}); },
              ThrowsMessage<InputError>(HasSubstr("\"x\" f32[n]")));
  EXPECT_THAT([&] { model.run({{"x", integers({1, 1})}}); },
              ThrowsMessage<InputError>(HasSubstr("must be f32[n]")));
}

TEST(Model, LetsAnInputOverrideItsInitializer) {
  onnx::Document document = tied().document();
  document.optional_inputs.push_back(vector_named("a"));
  Model model = on_cpu(Network(document));
  EXPECT_THAT(result_of(model, {{"x", floats({1, 1})}, {"a", floats({1, 0})}}), ElementsAre(4, 0));
  EXPECT_THAT(result_of(model, {{"x", floats({1, 1})}}), ElementsAre(16, 36));
}

TEST(Model, KeepsABoundedNumberOfPlans) {
  Writer w("negate");
  w.output(w.node("Neg", "neg", {w.input(vector_named("x"))}), vector_named("y"));
  Model model = on_cpu(std::move(w).finish());
  model.set_lengths(Lengths::Exact);
  const std::weak_ptr<Executable> first = model.plan({{"x", floats({1})}});
  EXPECT_EQ(model.plan({{"x", floats({2})}}), first.lock());
  for (int size = 2; size < 40; ++size) model.run({{"x", floats(std::vector<float>(size))}});
  EXPECT_TRUE(first.expired());

  const std::weak_ptr<std::byte> outgrown =
      model.plan({{"x", Tensor::full({DType::F32, {1 << 20}}, 0)}})->arena().memory;
  model.run({{"x", Tensor::full({DType::F32, {2 << 20}}, 0)}});
  EXPECT_TRUE(outgrown.expired());
}

TEST(Model, PlansAgainOnlyWhenAValueThatSetsAShapeChanges) {
  for (const bool computed : {false, true}) {
    Writer w("expand");
    const std::string x = w.input(vector_named("x"));
    const std::string size = w.input(vector_named("size", DType::I64));
    w.output(w.node("Expand", "expand", {x, computed ? w.node("Abs", "abs", {size}) : size}),
             vector_named("y"));
    Model model = on_cpu(std::move(w).finish());
    EXPECT_THAT([&] { model.network().import({{DType::F32, {1}}, {DType::I64, {1}}}); },
                ThrowsMessage<InputError>(HasSubstr("values of the input \"size\"")));
    const Tensor reused = integers({2});
    const auto two = model.plan({{"x", floats({1})}, {"size", reused}});
    reused.values<int64_t>()[0] = 3;
    EXPECT_THAT(result_of(model, {{"x", floats({5})}, {"size", reused}}), ElementsAre(5, 5, 5));
    EXPECT_EQ(model.plan({{"x", floats({7})}, {"size", integers({2})}}), two);
  }
}

TEST(Model, DrawsNewRandomNumbersOnEachRun) {
  Writer w("noise");
  w.output(w.node("RandomNormal", "noise", {},
                  {{"shape", Shape{50, 200}}, {"mean", 3.0}, {"scale", 2.0}}),
           {"y"});
  Model model = on_cpu(std::move(w).finish());
  const std::vector<float> numbers = result_of(model, {});
  double mean = 0;
  double variance = 0;
  for (const float x : numbers) {
    mean += x / 1e4;
    variance += (x - 3) * (x - 3) / 1e4;
  }
  EXPECT_NEAR(mean, 3, 0.1);
  EXPECT_NEAR(variance, 4, 0.3);
  EXPECT_GT(std::set(numbers.begin(), numbers.end()).size(), 9900);
  EXPECT_NE(result_of(model, {}), numbers);
}

}  // namespace
}  // namespace netlap
