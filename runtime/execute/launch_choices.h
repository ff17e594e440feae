#pragma once

#include <vector>

#include "runtime/execute/program.h"

namespace netlap {

/// All the choices that a later plan must follow to get the same launch.
inline std::vector<Choice> choices_behind(const LaunchInfo& launch) {
  std::vector<Choice> made = launch.absorbed_choices;
  made.insert(made.begin(), {launch.region_choice, launch.engine_choice});
  std::erase_if(made, [](const Choice& choice) { return choice.key.empty(); });
  return made;
}

}  // namespace netlap
