#pragma once

#include <functional>
#include <vector>

namespace netlap {

/// Shrinks a list by leaving out ever shorter runs of its items, until no single one can go.
/// `attempt` gets which of the `size()` items would stay, and shortens the list if that will do.
void remove_runs(const std::function<size_t()>& size,
                 const std::function<void(const std::vector<bool>& kept)>& attempt);

}  // namespace netlap
