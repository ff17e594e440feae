#include "tools/profile/new_shapes.h"

#include "ops/cpu/evaluate.h"
#include "runtime/base/error.h"
#include "runtime/base/notice.h"

namespace netlap {
namespace {

struct Axis {
  const Signature* input = nullptr;
  size_t index = 0;

  const Dimension& declared() const { return (*input->shape)[index]; }
};

/// The last dynamic axis, other than the first, of the first input that has one; then the axes of
/// the same name.
std::vector<Axis> length_axes(const Network& network) {
  std::vector<Axis> dynamic;
  for (const Signature& input : network.inputs()) {
    for (size_t i = input.shape ? input.shape->size() : 0; i-- > 1;) {
      if (!(*input.shape)[i].size) dynamic.push_back({&input, i});
    }
  }
  std::vector<Axis> axes;
  for (const Axis& axis : dynamic) {
    const std::string& name = axis.declared().name;
    if (axes.empty() || (!name.empty() && name == axes[0].declared().name)) axes.push_back(axis);
  }
  return axes;
}

Tensor without_last(const Tensor& value, size_t axis) {
  Shape shape = value.shape();
  --shape[axis];
  const View view = View::row_major(value.type());
  return cpu::materialize({value, view.sliced(Shape(shape.size()), Shape(shape.size(), 1), shape)});
}

}  // namespace

std::vector<NewShape> time_new_shapes(Model& model, const NamedTensors& inputs, int64_t count) {
  const std::vector<Axis> axes = length_axes(model.network());
  std::vector<NewShape> shapes;
  NamedTensors shorter = inputs;
  model.set_lengths(Lengths::Varying);  // as if it had already run `inputs`
  while (!axes.empty() && std::ssize(shapes) < count) {
    for (const Axis& axis : axes) {
      Tensor& value = shorter.at(axis.input->name);
      if (value.shape()[axis.index] < 2) return shapes;
      value = without_last(value, axis.index);
    }
    const double planning = model.planning_seconds();
    const double tuning = model.tuning_seconds();
    progress("trying a new shape");
    try {
      model.run(shorter);
    } catch (const InputError&) {
      break;
    } catch (const DeviceError& error) {  // must not cost the user the profile
      notice(std::string("a new shape could not be timed: ") + error.what());
      break;
    }
    const std::string& name = axes[0].input->name;
    shapes.push_back({{name, shorter.at(name).type()},
                      model.planning_seconds() - planning,
                      model.tuning_seconds() - tuning});
  }
  progress("");
  return shapes;
}

}  // namespace netlap
