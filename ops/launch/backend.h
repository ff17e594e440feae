#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ops/launch/call.h"
#include "ops/launch/target.h"
#include "runtime/execute/device.h"

namespace netlap {

class SideQueue;

/// One way to run a call.
struct Engine {
  /// Unique among the call's engines, and enough to find this one again with the same libraries.
  std::string name;
  /// Throws an Error if the engine turns out not to serve the call.
  std::function<std::shared_ptr<Kernel>()> instantiate;
  bool tensor_cores = false;
  bool deterministic = true;
  /// Takes a second or so to instantiate, so the tuner tries it only for want of a good other.
  bool slow_to_build = false;
  /// Simple, general and slow: the reference for the others, and the last resort.
  bool plain = false;
  /// Runs on the CPU although the backend's device is another.
  bool on_host = false;
  /// A plain engine may have this: a kernel that computes only what runtime/measure/spot_check.h
  /// names.
  std::function<std::shared_ptr<Kernel>()> instantiate_spot_check;
  /// Its library compiles it anew in each process, so that no disk cache makes it quick to load.
  bool compiles_in_each_process = false;
};

/// One thing that is so about a device or its software.
struct Fact {
  std::string topic;
  std::string value;
  std::string problem;  ///< empty if all is well
  std::string remedy;
};

/// A device and the engines that run on it.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual Device& device() = 0;
  Target target() { return Target::of(device().info()); }

  /// The best guess first. Empty if the backend cannot run the call.
  virtual std::vector<Engine> engines(const Call& call) = 0;

  /// The engine of that name, if there is one. May be much quicker than listing all.
  virtual std::optional<Engine> find_engine(const Call& call, const std::string& name);

  /// A hint that these will be instantiated soon, in this order, so that their kernels can compile
  /// in the background. It ends the work on the last hint.
  virtual void anticipate(std::span<const Call> /*calls*/) {}

  /// Loads now what the first plan would have to wait for.
  virtual void warm_up() {}

  /// Another queue of the device, for work beside a step. Null if the device has only one.
  virtual std::shared_ptr<SideQueue> open_side_queue() { return nullptr; }

  /// The card, the driver, the library files in use, other users of the card, and throttling.
  virtual std::vector<Fact> diagnose() { return {}; }
};

}  // namespace netlap
