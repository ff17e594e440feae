#include "tests/fuzz/mutate_model.h"

#include <onnx/defs/schema.h>
#include <onnx/onnx_pb.h>

#include <array>
#include <cmath>
#include <random>

#include "models/onnx/tensor_proto.h"
#include "runtime/tensor/shape.h"

namespace netlap::fuzz {
namespace {

namespace pb = ::ONNX_NAMESPACE;
using google::protobuf::Message;
using Descriptor = google::protobuf::FieldDescriptor;

struct Field {
  Message* owner;
  const Descriptor* descriptor;
};

/// Every field that is set, at any depth.
void collect(Message& message, std::vector<Field>& fields) {
  const auto& access = *message.GetReflection();
  std::vector<const Descriptor*> present;
  access.ListFields(message, &present);
  for (const Descriptor* field : present) {
    fields.push_back({&message, field});
    if (field->cpp_type() != Descriptor::CPPTYPE_MESSAGE) continue;
    if (!field->is_repeated()) collect(*access.MutableMessage(&message, field), fields);
    for (int i = 0; field->is_repeated() && i < access.FieldSize(message, field); ++i) {
      collect(*access.MutableRepeatedMessage(&message, field, i), fields);
    }
  }
}

class Mutator {
 public:
  Mutator(pb::ModelProto& model, unsigned seed) : random_(seed) { collect(model, fields_); }

  void mutate() {
    const int kind = below(10);
    if (kind < 2 && change(any<pb::TensorProto>())) return;
    if (kind < 4 && change(any<pb::NodeProto>())) return;
    for (int tries = 0; tries < 8 && !change(one_of(fields_));) ++tries;
  }

  /// Puts `prefix` before the name of every value.
  void rename(const std::string& prefix) {
    const auto renamed = [&](std::string& name) { name.insert(0, name.empty() ? "" : prefix); };
    for (pb::NodeProto* node : all<pb::NodeProto>()) {
      for (std::string& name : *node->mutable_input()) renamed(name);
      for (std::string& name : *node->mutable_output()) renamed(name);
    }
    for (pb::ValueInfoProto* info : all<pb::ValueInfoProto>()) renamed(*info->mutable_name());
    for (pb::TensorProto* tensor : all<pb::TensorProto>()) renamed(*tensor->mutable_name());
  }

 private:
  int below(size_t count) { return static_cast<int>(random_() % count); }

  template <class Items>
  typename Items::value_type one_of(const Items& items) {
    return *std::next(items.begin(), below(items.size()));
  }

  template <class Proto>
  std::vector<Proto*> all() {
    std::vector<Proto*> found;
    for (const Field& field : fields_) {
      auto* proto = dynamic_cast<Proto*>(field.owner);
      if (proto && std::ranges::count(found, proto) == 0) found.push_back(proto);
    }
    return found;
  }

  template <class Proto>
  Proto* any() {
    const std::vector<Proto*> found = all<Proto>();
    return found.empty() ? nullptr : one_of(found);
  }

  int64_t integer() {
    if (below(3) > 0) return below(3) > 0 ? below(4) : below(40) - 8;
    if (below(4) == 0) return below(2) == 0 ? INT64_MAX : INT64_MIN;
    const int64_t power = int64_t{1} << one_of(std::array{8, 16, 20, 27, 31, 31, 32, 40, 55, 62});
    return (below(4) == 0 ? -power : power) - below(2);
  }

  float number() {
    if (below(2) == 0) return static_cast<float>(integer());
    return one_of(std::array{0.5F, 0.1F, 1e-4F, 1e-30F, 3e38F, -3e38F, NAN, INFINITY, -INFINITY});
  }

  /// The name of a value, or none.
  std::string name() {
    const auto* node = any<pb::NodeProto>();
    if (!node) return "";
    const auto& names = below(2) == 0 ? node->input() : node->output();
    return names.empty() || below(8) == 0 ? "" : one_of(names);
  }

  /// Keeps the data as large as the type and shape say.
  bool change(pb::TensorProto* tensor) {
    if (!tensor) return false;
    const int kind = below(8);
    if (kind == 0) tensor->set_data_type(below(17));
    if (kind == 1) tensor->add_dims(below(4));
    if (kind == 2 && tensor->dims_size() > 0) tensor->mutable_dims()->RemoveLast();
    if (kind == 3 && tensor->dims_size() > 0)
      tensor->set_dims(below(tensor->dims_size()), below(6));
    const std::optional<DType> dtype = onnx::find_dtype(tensor->data_type());
    double count = 1;
    for (const int64_t size : tensor->dims()) count *= static_cast<double>(size);
    if (!dtype || !(count >= 0 && count <= 1024)) return true;
    const auto width = static_cast<size_t>(size_of(*dtype));
    std::string& data = *tensor->mutable_raw_data();
    data.resize(static_cast<size_t>(count) * width);
    if (kind < 4 || data.empty()) return true;
    const int64_t whole = integer();
    const float real = number();
    const double wide = real;
    const void* value = &whole;
    if (*dtype == DType::F32) value = &real;
    if (*dtype == DType::F64) value = &wide;
    std::memcpy(&data[below(data.size() / width) * width], value, width);
    return true;
  }

  /// Gives it another operator, one more operand, or an attribute that its schema has.
  bool change(pb::NodeProto* node) {
    static const auto schemas = pb::OpSchemaRegistry::get_all_schemas();
    if (!node) return false;
    const pb::OpSchema* schema = pb::OpSchemaRegistry::Schema(node->op_type());
    const int kind = below(5);
    if (kind == 0) node->set_op_type(schemas[below(schemas.size())].Name());
    if (kind == 1) node->add_input(name());
    if (kind < 2) return true;
    if (!schema || schema->attributes().empty()) return false;
    const auto declared = one_of(schema->attributes());
    pb::AttributeProto& attribute = *node->add_attribute();
    attribute.set_name(declared.first);
    attribute.set_type(declared.second.type);
    if (attribute.type() == pb::AttributeProto::INT) attribute.set_i(integer());
    if (attribute.type() == pb::AttributeProto::FLOAT) attribute.set_f(number());
    if (attribute.type() == pb::AttributeProto::STRING) attribute.set_s(word(declared.second));
    for (int left = 1 + below(4); left > 0; --left) {
      if (attribute.type() == pb::AttributeProto::INTS) attribute.add_ints(integer());
      if (attribute.type() == pb::AttributeProto::FLOATS) attribute.add_floats(number());
    }
    return true;
  }

  /// An attribute's description names the values that it may have.
  std::string word(const pb::OpSchema::Attribute& attribute) {
    std::vector<std::string> words(1);
    for (const char c : attribute.description) {
      if (std::isalpha(static_cast<unsigned char>(c)) != 0 || c == '_') {
        words.back() += c;
      } else if (!words.back().empty()) {
        words.emplace_back();
      }
    }
    return one_of(words);
  }

  bool change(const Field& field) {
    Message* owner = field.owner;
    const Descriptor* which = field.descriptor;
    const auto& access = *owner->GetReflection();
    const int size = which->is_repeated() ? access.FieldSize(*owner, which) : 0;
    const int at = size > 0 ? below(size) : 0;
    if (size > 0 && below(5) == 0) {
      access.SwapElements(owner, which, at, size - 1);
      if (below(2) == 0) access.RemoveLast(owner, which);
      return true;
    }
    const auto put = [&](auto set, auto set_one, auto add, auto value) {
      if (size == 0) return (access.*set)(owner, which, value);
      if (below(5) == 0) return (access.*add)(owner, which, value);
      return (access.*set_one)(owner, which, at, value);
    };
    using R = google::protobuf::Reflection;
    switch (which->cpp_type()) {
      case Descriptor::CPPTYPE_INT64:
        put(&R::SetInt64, &R::SetRepeatedInt64, &R::AddInt64, integer());
        return true;
      case Descriptor::CPPTYPE_INT32:
        put(&R::SetInt32, &R::SetRepeatedInt32, &R::AddInt32, below(17));
        return true;
      case Descriptor::CPPTYPE_FLOAT:
        put(&R::SetFloat, &R::SetRepeatedFloat, &R::AddFloat, number());
        return true;
      case Descriptor::CPPTYPE_STRING:
        if (size > 0) access.SetRepeatedString(owner, which, at, name());
        return size > 0;
      case Descriptor::CPPTYPE_MESSAGE:
        if (size == 0 || below(3) > 0) return false;
        access.AddMessage(owner, which)->CopyFrom(access.GetRepeatedMessage(*owner, which, at));
        return true;
      default: return false;
    }
  }

  std::mt19937 random_;
  std::vector<Field> fields_;
};

bool parse(std::string_view bytes, pb::ModelProto& model) {
  return model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) &&
         model.graph().output_size() > 0;
}

}  // namespace

std::string mutate_model(std::string_view bytes, unsigned seed) {
  pb::ModelProto model;
  if (!parse(bytes, model)) return "";
  Mutator(model, seed).mutate();
  return model.SerializeAsString();
}

std::string chain_models(std::string_view first, std::string_view second, unsigned seed) {
  pb::ModelProto front;
  pb::ModelProto back;
  if (!parse(first, front) || !parse(second, back) || back.graph().input().empty()) return "";
  Mutator(back, seed).rename(std::string(1, static_cast<char>('A' + seed % 26)));
  pb::GraphProto& graph = *front.mutable_graph();
  pb::NodeProto& link = *graph.add_node();
  link.set_op_type("Identity");
  link.add_input(graph.output(0).name());
  link.add_output(back.graph().input(0).name());
  back.mutable_graph()->mutable_input()->DeleteSubrange(0, 1);
  graph.clear_output();
  graph.MergeFrom(back.graph());
  return front.SerializeAsString();
}

}  // namespace netlap::fuzz
