#pragma once

#include <string>
#include <vector>

#include "tools/profile/record.h"

namespace netlap {

// Commands and options for remedies, quoted so that they can be pasted into a shell.

/// "--pin 'conv1=cudnn eng41'", quoted where that is needed.
std::string shell_option(const std::string& option, const std::string& value);

/// "`netlap COMMAND MODEL ...`" for the step that was profiled, with `options` in place of any that
/// it was given under the same names. An empty value leaves an option out.
std::string suggested_command(const ProfileRecord& record, const std::string& command,
                              const std::vector<GivenOption>& options);

/// A `compare` of that step over a list of values of one option.
std::string suggested_comparison(const ProfileRecord& record, const std::string& option,
                                 const std::string& values);
/// A `sweep` of that step over larger batches.
std::string suggested_sweep(const ProfileRecord& record);

}  // namespace netlap
