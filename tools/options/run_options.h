#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/options.h"
#include "models/builtin/open_network.h"
#include "models/train/train_options.h"
#include "tools/options/option.h"

namespace netlap {

/// How to open, compile and train a model. The command line and Python both fill this in through
/// the option groups below, so they share names, defaults, limits and error messages.
struct RunOptions {
  /// Stands for the length of a run whose end is unknown.
  static constexpr int64_t kEndlessSteps = 1'000'000'000;

  std::string device = "auto";
  std::optional<int> threads;
  NetworkOptions network;
  CompileOptions compile;    ///< without the saved choices; see `compile_options`
  std::string choices_file;  ///< one that --save-choices wrote
  TrainOptions training;     ///< not yet checked as a whole; see `train_options`
  GivenValues given;         ///< all that `set` was called with, which a profile records

  /// Parses and stores the values of one option. Throws an InputError if they do not fit.
  void set(const Option& option, const std::vector<std::string>& values);

  /// Sizes the process's thread pool, if `threads` is given.
  void apply_threads() const;
  /// `compile`, with the choices loaded from `choices_file`.
  CompileOptions compile_options() const;
  /// `training`, for a run of `total_steps`. Throws if its options contradict each other.
  TrainOptions train_options(int64_t total_steps = kEndlessSteps) const;
};

/// --threads.
Option threads_option();
/// --device.
OptionGroup device_options();
/// --weights, --seed.
OptionGroup model_options();
/// --precision, --keep-fp32, --tensor-ops.
OptionGroup precision_options();
/// --tune, --workspace-limit, --layout, --deterministic, --pin, --choices and so on.
OptionGroup tuning_options();
/// --loss, --optimizer, --lr, --freeze and so on.
OptionGroup train_step_options();

}  // namespace netlap
