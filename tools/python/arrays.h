#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <map>
#include <string>

#include "runtime/execute/device.h"

namespace netlap::python {

/// A row-major array of any framework, on the host or a GPU, through DLPack.
using Array = nanobind::ndarray<nanobind::ro, nanobind::c_contig>;
using Arrays = std::map<std::string, Array>;

/// Tensors on the arrays' own memory. They are valid only as long as the arrays are.
NamedTensors borrow(const Arrays& arrays);

/// Copies in host memory.
NamedTensors download(const NamedTensors& tensors, Device& device);

/// A new array from `empty(shape, type's name)`, and the address of its elements.
std::pair<nanobind::object, void*> make_array(const nanobind::callable& empty,
                                              const TensorType& type);

}  // namespace netlap::python
