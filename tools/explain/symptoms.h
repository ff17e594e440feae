#pragma once

#include <optional>
#include <string>

#include "tools/profile/record.h"

namespace netlap {

// What can be read off one op of a profile. Findings, comparisons and sweeps build on these.

bool is_copy(const OpRecord& op);
/// A non-contiguous operand of a convolution or copy, as a Slice or a broadcast leaves; or null.
const View* strided_operand(const OpRecord& op);

/// Without namespaces, template arguments, parameters and cuDNN's suffix.
std::string short_kernel_name(std::string name);
/// Its kernels' short names, without the memsets and memcpys that a library puts around them.
std::string kernel_names(const OpRecord& op);

/// The type of its first operand.
DType operand_type(const OpRecord& op);

/// "33 filters are not a multiple of 8", for a product whose rows do not fill whole 16-byte loads.
/// Sizes up to 4 are not reported, since they are the channels of images and audio.
std::optional<std::string> misalignment(const OpRecord& op);

/// Why a product on a GPU is off the tensor cores; nothing if it is on them or there are none.
struct Obstacle {
  std::string cause;
  std::string remedy;  ///< empty if the user asked for this, or tuning found it fastest
  std::vector<GivenOption> options_to_try;
};
std::optional<Obstacle> tensor_core_obstacle(const OpRecord& op, const ProfileRecord& record);

/// The option that would let the tuner choose freely, if it could not.
std::vector<GivenOption> tuning_to_try(const ProfileRecord& record);

/// The value that an option was given; empty if it was not.
std::string setting(const ProfileRecord& record, const std::string& option);

/// The winner's own entry, if it was timed.
const Measurement* timed_winner(const Choice& choice);
/// The fastest usable candidate, if any was timed.
const Measurement* fastest(const Choice& choice);

}  // namespace netlap
