#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "models/state/held_inputs.h"

namespace netlap {

/// What a call does with the inputs and outputs, which a plan is compiled for.
struct Interface {
  std::vector<std::string> held;               ///< the inputs that come from the state, sorted
  std::vector<std::string> outputs;            ///< those that the caller wants
  std::map<std::string, std::string> carried;  ///< for each carried input, its output

  bool operator==(const Interface&) const = default;
};

/// One call of a Model.
struct Request {
  /// All of them. The elements of a held one cannot be read here.
  NamedTensors inputs;
  Interface interface;
  bool is_on_host = true;  ///< the inputs that the caller gave
  int64_t random_state = 0;

  bool holds(const std::string& input) const {
    return std::ranges::binary_search(interface.held, input);
  }
};

/// The device memory that the plans of one Model work with.
struct ModelMemory {
  explicit ModelMemory(const std::shared_ptr<Backend>& backend) : copier(backend) {}

  Copier copier;
  HeldInputs held{copier};
  Residents residents{copier.device()};

  /// An input's elements in host memory.
  Tensor on_host(const Request& request, const std::string& input) {
    const Tensor& given = request.inputs.at(input);
    if (request.holds(input)) return copier.download(held.values().at(input).value);
    return request.is_on_host ? given : copier.download(Stored::dense(given));
  }
};

}  // namespace netlap
