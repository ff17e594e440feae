#include "models/onnx/site.h"

#include <algorithm>

#include "models/onnx/importer.h"
#include "models/onnx/shapes.h"
#include "models/onnx/tensor_proto.h"

namespace netlap::onnx {
namespace {

template <class T>
const T& as(const Attribute* attribute, std::string_view name, std::string_view kind) {
  if (!attribute) fail("the attribute \"{}\" is missing", name);
  if (const T* value = std::get_if<T>(attribute)) return *value;
  fail("the attribute \"{}\" must be {}", name, kind);
}

template <class T>
T only(const std::vector<T>& values, size_t input) {
  if (values.size() != 1) fail("input {} must be one number, but has {}", input, values.size());
  return values[0];
}

}  // namespace

const Builder& Site::builder() const { return importer_.builder(); }
int Site::opset() const { return scope_.opset; }
const ImportOptions& Site::options() const { return importer_.options(); }
Padder* Site::padder() const { return importer_.padder(); }

bool Site::wants(size_t output) const {
  return output < output_count() && !operation_.outputs[output].empty();
}

Value Site::operator[](size_t input) const {
  if (!has(input)) fail("input {} is missing", input);
  if (!inputs_[input].tensor) fail("input {} must be a tensor, but is a sequence", input);
  return inputs_[input].tensor;
}

Value Site::ranked(size_t input, int64_t least, int64_t most) const {
  const TensorType& type = builder().type((*this)[input]);
  if (type.rank() < least || type.rank() > most) {
    const bool few = type.rank() < least;
    fail("input {} must have {}{} axes, but is {}", input,
         least == most ? "" : (few ? "at least " : "at most "), few ? least : most,
         to_string(type));
  }
  return (*this)[input];
}

Values Site::tensors(size_t first) const {
  Values values;
  for (size_t i = first; i < inputs_.size(); ++i) values.push_back((*this)[i]);
  return values;
}

const Values& Site::sequence(size_t input) const {
  if (!has(input) || !inputs_[input].sequence) fail("input {} must be a sequence", input);
  return *inputs_[input].sequence;
}

Value Site::indices(size_t input) const {
  const TensorType& type = builder().type((*this)[input]);
  if (!accepts(Domain::Integer, type.dtype)) {
    fail("input {} must hold integers, but is {}", input, to_string(type));
  }
  return importer_.builder().cast((*this)[input], DType::I64);
}

Tensor Site::known(Value value) const {
  expect_table(builder().shape(value));
  return importer_.known(value);
}

Shape Site::known_integers(size_t input) const {
  const TensorType& type = builder().type((*this)[input]);
  if (is_float(type.dtype) && type.count() > 0) {
    fail("input {} must hold integers, but is {}", input, to_string(type));
  }
  return known((*this)[input]).to_vector<int64_t>();
}

std::vector<double> Site::known_numbers(size_t input) const {
  return known((*this)[input]).to_vector<double>();
}

int64_t Site::known_integer(size_t input) const { return only(known_integers(input), input); }
double Site::known_number(size_t input) const { return only(known_numbers(input), input); }

const Attribute* Site::find(std::string_view name) const {
  const auto found = operation_.attributes.find(name);
  return found == operation_.attributes.end() ? nullptr : &found->second;
}

int64_t Site::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return fallback && !find(name) ? *fallback : as<int64_t>(find(name), name, "an integer");
}

bool Site::flag(std::string_view name, bool fallback) const { return integer(name, fallback) != 0; }

double Site::number(std::string_view name, std::optional<double> fallback) const {
  return fallback && !find(name) ? *fallback : as<double>(find(name), name, "a float");
}

std::string Site::text(std::string_view name, std::optional<std::string> fallback) const {
  return fallback && !find(name) ? *fallback : as<std::string>(find(name), name, "a string");
}

Shape Site::integers(std::string_view name, std::optional<Shape> fallback) const {
  return fallback && !find(name) ? *fallback : as<Shape>(find(name), name, "a list of integers");
}

std::vector<double> Site::numbers(std::string_view name) const {
  if (!find(name)) return {};
  return as<std::vector<double>>(find(name), name, "a list of floats");
}

Names Site::texts(std::string_view name) const {
  return find(name) ? as<Names>(find(name), name, "a list of strings") : Names();
}

Tensor Site::tensor(std::string_view name) const {
  return as<Tensor>(find(name), name, "a tensor");
}

const Body& Site::body(std::string_view name) const {
  return *as<std::shared_ptr<const Body>>(find(name), name, "a graph");
}

std::string_view Site::choice(std::string_view name,
                              std::initializer_list<std::string_view> choices) const {
  const std::string given = text(name, std::string(*choices.begin()));
  const auto* found = std::ranges::find(choices, given);
  if (found == choices.end()) {
    fail("the attribute \"{}\" must be one of {}, but is \"{}\"", name, join(choices, ", "), given);
  }
  return *found;
}

DType Site::dtype(std::string_view name, DType fallback) const {
  const int64_t code = integer(name, 0);
  return code == 0 ? fallback : dtype_from(code);
}

int64_t Site::axis(Value x, int64_t fallback) const {
  return to_axis(integer("axis", fallback), builder().rank(x));
}

Shape Site::list(size_t input, std::string_view attribute) const {
  return has(input) ? known_integers(input) : integers(attribute, Shape());
}

Items Site::run(const Body& body, const Items& inputs) const {
  return importer_.run_subgraph(body, inputs, scope_);
}

Items Site::expand() const { return importer_.expand(operation_, inputs_, scope_); }

Items Site::call(const std::string& op, Items inputs, Attributes attributes, size_t outputs,
                 int opset) const {
  const Operation part{.source = {operation_.source.name, op, operation_.source.module},
                       .inputs = Names(inputs.size(), "input"),
                       .outputs = Names(outputs, "output"),
                       .attributes = std::move(attributes)};
  Scope inner{scope_.body,        opset,       &scope_, nullptr, scope_.caller,
              scope_.is_standard, scope_.depth};
  return importer_.apply(part, std::move(inputs), inner);
}

Items Site::import_with(Items inputs) const {
  return importer_.apply_as_usual(operation_, std::move(inputs), scope_);
}

Value Site::uniform(const Shape& shape) const { return importer_.uniform(shape); }

void Site::expect_within_limits() const { importer_.expect_within_limits(); }

}  // namespace netlap::onnx
