#include "models/data/array_dataset.h"

#include <algorithm>
#include <array>

#include "models/files/file_kind.h"
#include "models/files/npy.h"
#include "models/files/safetensors.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr std::array kLossArrays = {kTarget, kSampleWeight, kTargetLength, kInputShare};

TensorType row_type(const TensorType& array) {
  return {array.dtype, {array.shape.begin() + 1, array.shape.end()}};
}

class ArrayDataset : public Dataset {
 public:
  ArrayDataset(StoredArrays arrays, BatchTypes types)
      : arrays_(std::move(arrays)), types_(std::move(types)) {}

  int64_t size() const override { return arrays_.begin()->second.type.shape[0]; }
  BatchTypes sample_types(int /*bucket*/) const override { return types_; }

  NamedTensors sample(int64_t index, std::optional<uint64_t> /*variation*/) const override {
    NamedTensors rows;
    for (const auto& [name, array] : arrays_) {
      rows[name] = array.rows(index, 1).reshaped(types_.at(name).shape);
    }
    return rows;
  }

 private:
  StoredArrays arrays_;
  BatchTypes types_;
};

std::string describe(const StoredArrays& arrays) {
  return join(arrays, ", ", [](const auto& entry) {
    return fmt::format("\"{}\" {}", entry.first, to_string(entry.second.type));
  });
}

std::shared_ptr<const Dataset> dataset_of(StoredArrays arrays, const std::vector<Signature>& inputs,
                                          const std::string& name) {
  const std::string content = describe(arrays);
  StoredArrays used;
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
    if (array.type.rank() == 0 || array.type.count() == 0 ||
        array.type.shape[0] != used.begin()->second.type.shape[0]) {
      fail(
          "the arrays of {} must have the same number of samples on axis 0, and at least one, "
          "but are {}",
          name, describe(used));
    }
    types[key] = row_type(array.type);
  }
  for (auto& [key, array] : used) array = array.by_rows();
  for (const Signature& input : inputs) types[input.name].dtype = input.dtype;
  return std::make_shared<ArrayDataset>(std::move(used), std::move(types));
}

std::vector<std::filesystem::path> npy_files_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const bool hidden = entry.path().filename().string().starts_with('.');
    if (!hidden && extension_of(entry) == ".npy") files.push_back(entry);
  }
  return files;
}

/// A single array gets the first of the names that are needed.
StoredArrays index_arrays(const std::filesystem::path& path,
                          const std::vector<std::string>& needed) {
  const auto index_file = [](const std::filesystem::path& file) {
    return index_npy(ByteSource::open(file), file.string());
  };
  if (const auto files = npy_files_in(path); !files.empty()) {
    StoredArrays arrays;
    for (const std::filesystem::path& file : files) {
      const std::string name = file.stem().string();
      try {
        arrays.emplace(name, index_file(file));
      } catch (const InputError& error) {
        if (std::ranges::find(needed, name) != needed.end()) throw;
        notice(fmt::format("leaving out an array that is not needed: {}", error.what()));
      }
    }
    return arrays;
  }
  const std::string kind = extension_of(path);
  if (kind == ".npy") return {{needed.front(), index_file(path)}};
  if (kind == ".safetensors") return index_safetensors(path);
  return index_npz(ByteSource::open(path), path.string(), needed, kLargestHeldArray);
}

}  // namespace

Tensor row_of(const Tensor& array, int64_t index) {
  const TensorType type = row_type(array.type());
  return {type, Memory(array.memory(), array.data() + index * type.bytes())};
}

std::shared_ptr<const Dataset> make_array_dataset(const NamedTensors& arrays,
                                                  const std::vector<Signature>& inputs,
                                                  const std::string& name) {
  StoredArrays stored;
  for (const auto& [key, array] : arrays) stored[key] = StoredArray::of(array);
  return dataset_of(std::move(stored), inputs, name);
}

bool holds_arrays(const std::filesystem::path& path) {
  const std::string kind = extension_of(path);
  return kind == ".npz" || kind == ".safetensors" || kind == ".npy" || !npy_files_in(path).empty();
}

std::shared_ptr<const Dataset> open_array_dataset(const std::filesystem::path& path,
                                                  const std::vector<Signature>& inputs,
                                                  const std::string& target) {
  std::vector<std::string> in_order;
  in_order.reserve(inputs.size() + 1);
  for (const Signature& input : inputs) in_order.push_back(input.name);
  in_order.emplace_back(kTarget);
  std::vector<std::string> needed;
  for (size_t i = 0; i < in_order.size(); ++i) {
    needed.insert(needed.end(), {in_order[i], unnamed_array(i)});
  }
  needed.insert(needed.end(), kLossArrays.begin(), kLossArrays.end());
  needed.push_back(target);
  StoredArrays arrays = index_arrays(path, needed);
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
  return dataset_of(std::move(arrays), inputs, path.string());
}

}  // namespace netlap
