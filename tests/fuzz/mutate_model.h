#pragma once

#include <string>
#include <string_view>

// Changed bytes seldom leave a protobuf message whole, let alone a tensor's data and its shape in
// step. These work on the parsed model. Each gives an empty text if its input is not one.
namespace netlap::fuzz {

/// Changes one number, name, tensor, attribute or operator.
std::string mutate_model(std::string_view bytes, unsigned seed);

/// A model in which the second reads a result of the first.
std::string chain_models(std::string_view first, std::string_view second, unsigned seed);

}  // namespace netlap::fuzz
