#pragma once

#include "models/files/json.h"
#include "models/network.h"
#include "tools/report/table.h"

namespace netlap {

/// A row for each output of a run: its type and statistics, and its values if they are few.
class OutputTable {
 public:
  OutputTable();

  /// Returns the same as JSON. `file` tells the runs of several files apart.
  Json add(const Network& network, const std::vector<Tensor>& outputs,
           const std::string& file = "");
  std::string render() const { return table_.render(); }

 private:
  Table table_;
};

}  // namespace netlap
