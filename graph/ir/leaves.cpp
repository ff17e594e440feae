#include "graph/ir/leaves.h"

#include "runtime/base/text.h"

namespace netlap {

std::string Constant::attributes() const {
  return value.count() == 1 ? fmt::format("{:g}", value.to_vector<double>()[0]) : "";
}

}  // namespace netlap
