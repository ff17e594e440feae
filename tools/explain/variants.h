#pragma once

#include <string>
#include <vector>

#include "tools/cli/command.h"

namespace netlap {

/// One of the ways in which a command line asks for a model to be run.
struct Variant {
  std::string name;  ///< "fp16", "tf32, tune off"; empty if there is only one
  Arguments arguments;
  /// "int8" or "fp8" if the model is to be quantised first. The arguments' precision is then fp16.
  std::string quantized;
};

/// `step_options`, where --precision, --tensor-ops, --layout, --contiguity and --tune take lists.
std::vector<OptionGroup> variant_options();

/// Every combination of the operands and of the values in those lists, in the order given. Throws
/// if a value is wrong, before any work is done. With `may_quantize`, int8 and fp8 count as
/// precisions.
std::vector<Variant> variants_of(const Arguments& arguments, bool may_quantize = false);

/// As if `--dim name=value` came last.
Arguments with_dimension(Arguments arguments, const std::string& name, int64_t value);

/// `name` is looked up among a single layer's sizes, then as "batch", then as a named dimension.
Arguments with_size(Arguments arguments, const std::string& name, int64_t value);

/// Without pins and saved choices, which hold for one plan only.
Arguments unpinned(Arguments arguments);

/// Both names with a comma between them, or whichever is not empty.
std::string joined_names(const std::string& first, const std::string& second);

}  // namespace netlap
