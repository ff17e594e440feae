#include "tools/report/module_tree.h"

#include <algorithm>
#include <charconv>

#include "runtime/base/text.h"
#include "tools/cli/arguments.h"
#include "tools/profile/short_shapes.h"

namespace netlap {
namespace {

/// Names come from the model, and must not make the recursion as deep as they like.
constexpr size_t kDeepest = 16;

Module& child_named(Module& parent, const std::string& name) {
  const auto found = std::ranges::find(parent.children, name, &Module::name);
  return found != parent.children.end() ? *found : parent.children.emplace_back(Module{name});
}

std::vector<std::string> path_of(const OpRecord& op) {
  const std::vector<Source>& sources = op.info.origin.sources();
  if (sources.empty() || sources[0].module.empty()) return {};
  std::vector<std::string> path = split(sources[0].module, '.');
  path.resize(std::min(path.size(), kDeepest));
  return path;
}

/// Equal for modules that do the same work.
std::string structure_of(const Module& module, const ProfileRecord& record) {
  std::vector<std::string> parts;
  for (const size_t op : module.ops)
    parts.push_back(record.ops[op].info.op + short_shapes(record.ops[op]));
  for (const Module& child : module.children)
    parts.push_back(child.name + structure_of(child, record));
  std::ranges::sort(parts);
  return '(' + join(parts, ";") + ')';
}

std::optional<int64_t> number_of(const Module& module) {
  int64_t number = 0;
  const char* end = module.name.data() + module.name.size();
  const auto [stop, error] = std::from_chars(module.name.data(), end, number);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

void absorb(Module& sum, const Module& other) {
  sum.seconds += other.seconds;
  sum.op_count += other.op_count;
  sum.ops.insert(sum.ops.end(), other.ops.begin(), other.ops.end());
  for (const Module& child : other.children) absorb(child_named(sum, child.name), child);
}

void roll_up(Module& module, const ProfileRecord& record) {
  std::vector<Module> rolled;
  const std::vector<Module>& all = module.children;
  for (size_t at = 0; at < all.size();) {
    Module& run = rolled.emplace_back(all[at++]);
    const std::optional<int64_t> first = number_of(run);
    if (!first) continue;
    const std::string structure = structure_of(run, record);
    const auto is_next = [&](const Module& block) {
      const std::optional<int64_t> number = number_of(block);
      return number > first && *number - run.repeats == *first &&
             structure_of(block, record) == structure;
    };
    for (; at < all.size() && is_next(all[at]); ++run.repeats) absorb(run, all[at++]);
    if (run.repeats > 1) run.name += '-' + all[at - 1].name;
  }
  module.children = std::move(rolled);
  for (Module& child : module.children) {
    roll_up(child, record);
    if (!child.ops.empty() || child.children.size() != 1) continue;
    Module only = std::move(child.children[0]);
    only.name = child.name + '.' + only.name;
    only.repeats *= child.repeats;
    child = std::move(only);
  }
}

}  // namespace

Module module_tree(const ProfileRecord& record) {
  Module root;
  for (size_t op = 0; op < record.ops.size(); ++op) {
    Module* module = &root;
    const auto count = [&] {
      module->seconds += record.ops[op].seconds;
      ++module->op_count;
    };
    for (const std::string& name : path_of(record.ops[op])) {
      count();
      module = &child_named(*module, name);
    }
    count();
    module->ops.push_back(op);
  }
  roll_up(root, record);
  return root;
}

}  // namespace netlap
