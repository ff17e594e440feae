#include "tools/python/arrays.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "runtime/base/text.h"

namespace netlap::python {
namespace {

namespace nb = nanobind;

DType dtype_of_array(const std::string& name, nb::dlpack::dtype dtype) {
  using Code = nb::dlpack::dtype_code;
  const auto code = static_cast<Code>(dtype.code);
  if (code == Code::Bool) return DType::Bool;
  const char* kind = code == Code::Float    ? "f"
                     : code == Code::Bfloat ? "bf"
                     : code == Code::Int    ? "i"
                     : code == Code::UInt   ? "u"
                                            : "?";
  const std::optional<DType> found = parse_dtype(fmt::format("{}{}", kind, dtype.bits));
  if (!found) fail("\"{}\" must hold floats of 16 to 64 bits, integers or booleans", name);
  return *found;
}

}  // namespace

NamedTensors borrow(const Arrays& arrays) {
  NamedTensors tensors;
  for (const auto& [name, array] : arrays) {
    const TensorType type{dtype_of_array(name, array.dtype()),
                          Shape(array.shape_ptr(), array.shape_ptr() + array.ndim())};
    auto* data = static_cast<std::byte*>(const_cast<void*>(array.data()));
    // An empty array may have no address.
    tensors[name] = type.count() == 0 ? Tensor(type) : Tensor(type, Memory(Memory(), data));
  }
  return tensors;
}

NamedTensors download(const NamedTensors& tensors, Device& device) {
  NamedTensors copies;
  for (const auto& [name, tensor] : tensors) {
    device.copy((copies[name] = Tensor(tensor.type())).data(), tensor.data(), tensor.bytes());
  }
  device.synchronize();
  return copies;
}

std::pair<nb::object, void*> make_array(const nb::callable& empty, const TensorType& type) {
  const nb::object result = empty(type.shape, std::string(name_of(type.dtype)));
  return {result, nb::cast<nb::ndarray<nb::c_contig>>(result, false).data()};
}

}  // namespace netlap::python
