#pragma once

#include <string>
#include <vector>

#include "tools/profile/record.h"
#include "tools/report/markup.h"

namespace netlap {

/// The ops of a profile, under the framework's modules.
struct Module {
  std::string name;  ///< within its parent; "1-11" for numbered blocks that are rolled up
  int64_t repeats = 1;
  std::vector<Module> children;
  std::vector<size_t> ops;  ///< those of no child, as indices into the record's

  // With those of the children, and of all repeats.
  double seconds = 0;
  int64_t op_count = 0;
};

/// Numbered siblings that follow each other and have the same ops, of the same shapes, become one
/// module. So does a module whose only content is another. Children are in the order of their first
/// ops.
Module module_tree(const ProfileRecord& record);

/// Folds open from modules to ops, and from those to their shapes and kernels.
Markup module_tree_html(const ProfileRecord& record, const Module& root);
/// The id that an op has in that markup.
std::string op_anchor(size_t op);

}  // namespace netlap
