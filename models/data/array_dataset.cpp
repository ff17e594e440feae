#include "models/data/array_dataset.h"

#include <algorithm>
#include <array>

#include "models/files/file_kind.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr std::array kLossArrays = {kTarget, kSampleWeight, kTargetLength, kInputShare};

TensorType row_type(const Tensor& array) {
  return {array.dtype(), {array.shape().begin() + 1, array.shape().end()}};
}

class ArrayDataset : public Dataset {
 public:
  ArrayDataset(NamedTensors arrays, BatchTypes types)
      : arrays_(std::move(arrays)), types_(std::move(types)) {}

  int64_t size() const override { return arrays_.begin()->second.shape()[0]; }
  BatchTypes sample_types(int /*bucket*/) const override { return types_; }

  NamedTensors sample(int64_t index, std::optional<uint64_t> /*variation*/) const override {
    NamedTensors rows;
    for (const auto& [name, array] : arrays_) rows[name] = row_of(array, index);
    return rows;
  }

 private:
  NamedTensors arrays_;
  BatchTypes types_;
};

std::string describe(const NamedTensors& arrays) {
  return join(arrays, ", ", [](const auto& entry) {
    return fmt::format("\"{}\" {}", entry.first, to_string(entry.second.type()));
  });
}

}  // namespace

Tensor row_of(const Tensor& array, int64_t index) {
  const TensorType type = row_type(array);
  return {type, Memory(array.memory(), array.data() + index * type.bytes())};
}

std::shared_ptr<const Dataset> make_array_dataset(NamedTensors arrays,
                                                  const std::vector<Signature>& inputs,
                                                  const std::string& name) {
  const std::string content = describe(arrays);
  NamedTensors used;
  for (const Signature& input : inputs) {
    if (used.insert(arrays.extract(input.name)).inserted) continue;
    fail("{} needs an array \"{}\" for the model's input {}, but holds {}", name, input.name,
         to_string(input), content);
  }
  for (const char* key : kLossArrays) used.insert(arrays.extract(key));
  if (!arrays.empty()) notice(fmt::format("{}: leaving out {}", name, describe(arrays)));
  if (used.empty()) fail("{} holds no array that the model or the loss reads", name);
  BatchTypes types;
  for (const auto& [key, array] : used) {
    if (array.rank() == 0 || array.count() == 0 ||
        array.shape()[0] != used.begin()->second.shape()[0]) {
      fail(
          "the arrays of {} must have the same number of samples on axis 0, and at least one, "
          "but are {}",
          name, describe(used));
    }
    types[key] = row_type(array);
  }
  for (const Signature& input : inputs) types[input.name].dtype = input.dtype;
  return std::make_shared<ArrayDataset>(std::move(used), std::move(types));
}

std::shared_ptr<const Dataset> open_array_dataset(const std::filesystem::path& path,
                                                  const std::vector<Signature>& inputs,
                                                  const std::string& target) {
  std::vector<std::string> in_order;
  in_order.reserve(inputs.size() + 1);
  for (const Signature& input : inputs) in_order.push_back(input.name);
  in_order.emplace_back(kTarget);
  std::vector<std::string> needed(kLossArrays.begin(), kLossArrays.end());
  for (size_t i = 0; i < in_order.size(); ++i) {
    needed.insert(needed.end(), {in_order[i], unnamed_array(i)});
  }
  needed.push_back(target);
  NamedTensors arrays = read_tensors(path, needed);
  if (!target.empty() && target != kTarget) {
    if (!arrays.contains(target)) {
      fail("{} has no array \"{}\" for --target, but holds {}", path.string(), target,
           describe(arrays));
    }
    arrays[kTarget] = arrays.at(target);
    if (std::ranges::count(inputs, target, &Signature::name) == 0) arrays.erase(target);
  }
  for (size_t i = 0; i < in_order.size(); ++i) {
    if (arrays.contains(in_order[i]) || !arrays.contains(unnamed_array(i))) continue;
    arrays.emplace(in_order[i], arrays.extract(unnamed_array(i)).mapped());
  }
  return make_array_dataset(std::move(arrays), inputs, path.string());
}

}  // namespace netlap
