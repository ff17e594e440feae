// The extension module netlap._native. Its classes are not thread-safe: the package's `Model` and
// `Trainer` wrap them with a lock.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "models/classes/classes.h"
#include "models/files/npy.h"
#include "models/model.h"
#include "models/train/trainer.h"
#include "ops/launch/open_backend.h"
#include "tools/cli/command.h"
#include "tools/cli/shared_options.h"
#include "tools/cli/terminal.h"
#include "tools/explain/findings.h"
#include "tools/options/run_options.h"
#include "tools/profile/step.h"
#include "tools/python/arrays.h"
#include "tools/training/evaluation.h"

namespace netlap::python {
namespace {

namespace nb = nanobind;
/// Bytes, since paths need not be UTF-8.
using Words = std::vector<nb::bytes>;
using Names = std::vector<std::string>;
using Classes = std::optional<std::variant<int64_t, Names>>;
using Keywords = std::map<std::string, Words>;

std::string text_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// The keyword arguments as a command line would give them. `groups` are all that `caller` takes.
GivenValues given_values(const std::string& caller, const Keywords& keywords,
                         const std::vector<OptionGroup>& groups) {
  std::map<std::string, Option> known;
  for (const OptionGroup& group : groups) {
    for (const Option& option : group.options) known[option.name] = option;
  }
  GivenValues given;
  for (const auto& [name, words] : keywords) {
    if (!known.contains(name)) {
      std::string names = join(known, ", ", [](const auto& entry) { return entry.first; });
      std::ranges::replace(names, '-', '_');
      fail("{} has no option \"{}\"; it takes {}", caller, name, names);
    }
    if (words.empty()) continue;
    if (!known.at(name).is_flag()) {
      for (const nb::bytes& word : words) given[name].push_back(text_of(word));
    } else if (OptionValue{name, text_of(words.back())}.is_on()) {
      given[name] = {"true"};
    }
  }
  return given;
}

/// Sets an option from each keyword argument. `groups` are those that only `caller` takes.
RunOptions read_keywords(const std::string& caller, const Keywords& keywords,
                         std::vector<OptionGroup> groups) {
  groups.insert(groups.end(), {device_options(),
                               model_options(),
                               precision_options(),
                               tuning_options(),
                               {"", {threads_option()}}});
  for (OptionGroup& group : groups) {
    std::erase_if(group.options, [](const Option& option) { return option.set == nullptr; });
  }
  GivenValues given = given_values(caller, keywords, groups);
  RunOptions options;
  for (const OptionGroup& group : groups) {
    for (const Option& option : group.options) options.set(option, given[option.name]);
  }
  options.apply_threads();
  return options;
}

/// Calls `work` with the GIL released.
template <class Work>
auto without_gil(Work work) {
  const nb::gil_scoped_release release;
  return work();
}

/// (name, type's name) for each.
nb::list describe(const std::vector<Signature>& signatures) {
  nb::list list;
  for (const Signature& signature : signatures) {
    list.append(nb::make_tuple(signature.name, std::string(name_of(signature.dtype))));
  }
  return list;
}

nb::dict to_arrays(const NamedTensors& tensors, const nb::callable& empty) {
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) {
    const Tensor value = tensor.cast(numpy_type(tensor.dtype()));
    const auto [array, address] = make_array(empty, value.type());
    std::copy_n(value.data(), value.bytes(), static_cast<std::byte*>(address));
    arrays[nb::cast(name)] = array;
  }
  return arrays;
}

struct Session {
  Session(const nb::bytes& path, RunOptions given, const Session* beside = nullptr)
      : model_path(text_of(path)),
        options(std::move(given)),
        network(open_network(model_path, options.network)),
        backend(beside != nullptr ? beside->backend : open_backend(options.device)) {}

  std::string model_path;
  RunOptions options;
  Network network;
  std::shared_ptr<Backend> backend;

  Device& device() const { return backend->device(); }
  bool on_gpu() const { return device().info().kind == DeviceKind::Cuda; }
};

Lengths parse_lengths(const std::string& name) {
  if (name == "auto") return Lengths::Auto;
  if (name == "varying") return Lengths::Varying;
  if (name != "exact") fail("lengths: expected auto, varying or exact, found \"{}\"", name);
  return Lengths::Exact;
}

struct Inference : Session {
  /// With `beside`, it shares that one's backend.
  Inference(const nb::bytes& path, const Keywords& keywords, const std::string& lengths,
            const Inference* beside)
      : Session(path, read_keywords("Model", keywords, {}), beside) {
    model.set_lengths(parse_lengths(lengths));
    model.set_seed(options.network.seed);
  }

  Model model{network, backend, options.compile_options()};

  /// Gives arrays for `outputs`, and DeviceTensors for `kept`.
  nb::dict step(const Arrays& inputs, const Names& outputs, const Names& kept,
                const nb::callable& empty) {
    Names wanted = outputs;
    wanted.insert(wanted.end(), kept.begin(), kept.end());
    const Results results =
        without_gil([&] { return model.step(borrow(inputs), wanted, Location::HostOrDevice); });
    nb::dict values;
    for (const std::string& name : outputs) {
      const auto [array, address] = make_array(empty, results.type(name));
      results.copy_to(name, address);
      values[nb::cast(name)] = array;
    }
    for (const std::string& name : kept) values[nb::cast(name)] = nb::cast(results.keep(name));
    return values;
  }

  void hold(const std::string& input, const Array& array) {
    const Tensor value = borrow({{input, array}}).at(input);
    Memory memory = device().allocate(std::max<int64_t>(value.bytes(), 1));
    device().copy(memory.get(), value.data(), value.bytes());
    device().synchronize();
    model.hold(input, DeviceTensor(backend, value.type(), std::move(memory)));
  }

  /// A cached plan reads the inputs where they are. Planning may read their values on the host and
  /// keep them, so it gets copies.
  std::shared_ptr<Executable> execute(const NamedTensors& inputs) {
    const std::shared_ptr<Executable> executable = model.rerun(inputs);
    return executable ? executable : model.plan(download(inputs, device()));
  }

  std::string profile(const Arrays& inputs, double warmup, double duration) {
    const nb::gil_scoped_release release;
    const std::shared_ptr<Executable> executable = execute(borrow(inputs));
    ReadyStep step{nullptr, executable, describe_step(*executable)};
    record_options(model_path, options.given, step.record);
    for (const PortRecord& input : step.record.inputs) {
      if (input.type.rank() == 0) continue;
      step.record.options.push_back({"shape", input.name + '=' + join(input.type.shape, "x")});
    }
    step.record.tuning_seconds = model.tuning_seconds();

    time_step(step, {warmup, duration});
    time_ops(step);
    step.record.findings = find_problems(step.record);
    return to_json(step.record).dump(false);
  }
};

struct Training : Session {
  /// `classes` is their number, their names or nothing.
  Training(const nb::bytes& path, const Keywords& keywords, const Classes& classes)
      : Session(path, read_keywords("Trainer", keywords, {train_step_options()})),
        trainer(network = with_classes_given(classes), options.train_options(), backend,
                options.compile_options()) {}

  Trainer trainer;

  Network with_classes_given(const Classes& classes) const {
    if (!classes) return network;
    const auto fit = [&](const auto& given) {
      return with_classes(network, given, options.training.seed);
    };
    return std::visit(fit, *classes);
  }

  nb::dict evaluate(const Arrays& batch) {
    const WeightedEvaluation found =
        without_gil([&] { return trainer.evaluate_weighted(borrow(batch)); });
    nb::dict result;
    result["loss"] = found.loss;
    result["accuracy"] = found.labels > 0 ? nb::cast(found.correct / found.labels) : nb::none();
    return result;
  }

  double step(const Arrays& batch) {
    return without_gil([&] { return trainer.step(borrow(batch)).loss; });
  }
};

std::string evaluate_to_json(const nb::bytes& model, const Keywords& keywords) {
  std::vector<OptionGroup> groups = evaluation_options();
  groups.push_back({"", {threads_option()}});
  const Arguments arguments{{text_of(model)}, given_values("evaluate", keywords, groups)};
  apply_threads(arguments);
  return without_gil([&] { return to_json(evaluate(arguments)).dump(false); });
}

/// Registers a Python exception. Its message is escaped, since a model's names need not be UTF-8.
template <class Thrown>
void translate(nb::module_& module, const char* name, PyObject* base) {
  PyObject* type = PyErr_NewException(fmt::format("netlap.{}", name).c_str(), base, nullptr);
  module.attr(name) = nb::handle(type);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* payload) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Thrown& error) {
          PyErr_SetString(static_cast<PyObject*>(payload), printable(error.what()).c_str());
        }
      },
      type);
}

void bind(nb::module_& module) {
  report_to_stderr();
  translate<InputError>(module, "InputError", PyExc_ValueError);
  translate<DeviceError>(module, "DeviceError", PyExc_RuntimeError);
  module.def("main", [](const Words& words) {
    std::vector<std::string> texts;
    for (const nb::bytes& word : words) texts.push_back(text_of(word));
    return run_program(texts);
  });

  module.def("evaluate", evaluate_to_json);

  nb::class_<DeviceTensor>(module, "DeviceTensor")
      .def_prop_ro("shape", &DeviceTensor::shape)
      .def("download", [](const DeviceTensor& value, const nb::callable& empty) {
        return nb::object(to_arrays({{"value", value.download()}}, empty)["value"]);
      });

  nb::class_<Session>(module, "Session")
      .def_prop_ro("device", [](const Session& s) { return s.device().info().name; })
      .def_prop_ro("on_gpu", &Session::on_gpu)
      .def_prop_ro("classes", [](const Session& s) { return class_names(s.network); })
      .def_prop_ro("inputs", [](const Session& s) { return describe(s.network.inputs()); })
      .def_prop_ro("outputs", [](const Session& s) { return describe(s.network.outputs()); });

  nb::class_<Inference, Session>(module, "Inference")
      .def(nb::init<const nb::bytes&, const Keywords&, const std::string&, const Inference*>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def_prop_ro("plans_made", [](const Inference& i) { return i.model.plans_made(); })
      .def_prop_ro("planning_seconds",
                   [](const Inference& i) { return i.model.planning_seconds(); })
      .def("step", &Inference::step)
      .def("hold", &Inference::hold)
      .def("hold_kept", [](Inference& i, const std::string& input,
                           const DeviceTensor& value) { i.model.hold(input, value); })
      .def("carry", [](Inference& i, const std::string& output,
                       const std::string& input) { i.model.carry(output, input); })
      .def("held", [](Inference& i, const std::string& input) { return i.model.held(input); })
      .def("release", [](Inference& i, const std::string& input) { i.model.release(input); })
      .def("release_all", [](Inference& i) { i.model.release(); })
      .def("profile", &Inference::profile);

  nb::class_<Training, Session>(module, "Training")
      .def(nb::init<const nb::bytes&, const Keywords&, const Classes&>(), nb::arg(), nb::arg(),
           nb::arg().none())
      .def("evaluate", &Training::evaluate)
      .def("step", &Training::step)
      .def("set_learning_rate", [](Training& t, double rate) { t.trainer.set_learning_rate(rate); })
      .def("parameters",
           [](Training& t, const nb::callable& empty) {
             return to_arrays(t.trainer.parameters(), empty);
           })
      .def("gradients",
           [](Training& t, const nb::callable& empty) {
             return to_arrays(t.trainer.gradients(), empty);
           })
      .def("save", [](Training& t, const nb::bytes& path, bool keep_mode) {
        t.trainer.save(text_of(path), keep_mode ? SavedMode::Keep : SavedMode::Inference);
      });
}

}  // namespace
}  // namespace netlap::python

NB_MODULE(_native, module) { netlap::python::bind(module); }
