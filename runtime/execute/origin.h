#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/execute/choice.h"

namespace netlap {

enum class Phase : uint8_t { Forward, Backward, Update };

std::string_view name_of(Phase phase);

/// One node of the user's model.
struct Source {
  std::string name;    ///< "/layer1/layer1.0/conv2/Conv"
  std::string op;      ///< "Conv"
  std::string module;  ///< "layer1.0.conv2"; empty if the export does not say

  bool operator==(const Source&) const = default;
};

/// How a region of the model came to be computed the way it is.
struct Decision {
  Choice choice;
  double useful_share = 1;  ///< of the multiply-adds; the rest are on padding
};

/// The part of the user's model that a node or launch does the work of. Cheap to copy.
class Origin {
 public:
  Origin() = default;
  explicit Origin(Source source, Phase phase = Phase::Forward);

  /// The one that best names the work comes first.
  const std::vector<Source>& sources() const;
  Phase phase() const { return phase_; }

  /// The first source's module, or else its name.
  std::string layer() const;
  /// `Conv "stem/conv1"`, to begin an error message with.
  std::string label() const;

  /// Null unless the work is part of a region that had candidates.
  const Decision* decision() const { return decision_.get(); }
  /// Why the work is not done in the way that the model asks for; empty if it is.
  std::string note() const { return note_ ? *note_ : ""; }

  Origin noted(std::string note) const;
  Origin in_phase(Phase phase) const;
  Origin decided(std::shared_ptr<const Decision> decision) const;
  /// These sources, then those of `other`. The phase is the later of the two.
  Origin merged(const Origin& other) const;

 private:
  std::shared_ptr<const std::vector<Source>> sources_;
  std::shared_ptr<const Decision> decision_;
  std::shared_ptr<const std::string> note_;
  Phase phase_ = Phase::Forward;
};

}  // namespace netlap
