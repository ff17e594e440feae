#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "graph/ir/graph.h"
#include "graph/options.h"
#include "ops/launch/backend.h"
#include "runtime/execute/program.h"

namespace netlap::test {

/// Null if there is no GPU; `why_no_gpu` then says why, for GTEST_SKIP.
std::shared_ptr<Backend> gpu();
std::string why_no_gpu();

/// Seeded values for a graph's inputs: floats in [-1, 1), integers in [0, 2).
std::vector<Tensor> random_inputs(const Graph& graph, uint64_t seed = 1);

/// Runs the graph node by node on the CPU, with no layout, fusion or memory plan.
std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs);

/// Runs each test on "cpu", on "emulated" (an H100's plan, with our GPU kernels compiled as host
/// code, in a poisoned arena and a random valid order) and on "gpu". Derive a fixture, write
/// TEST_P, and end with NETLAP_ON_EVERY_DEVICE(Fixture).
class OnEveryDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  const std::shared_ptr<Backend>& backend() const { return backend_; }

  /// Prepares and compiles.
  Program compile(const Graph& graph, const CompileOptions& options = {}) const;
  std::vector<Tensor> run(const Graph& graph, const std::vector<Tensor>& inputs,
                          const CompileOptions& options = {}) const;
  /// Expects each output within a relative L2 error of the interpreter's, on `random_inputs`.
  void expect_matches_interpreter(const Graph& graph, double tolerance = 1e-5,
                                  const CompileOptions& options = {}) const;

 private:
  std::shared_ptr<Backend> backend_;
};

#define NETLAP_ON_EVERY_DEVICE(Fixture)                                          \
  INSTANTIATE_TEST_SUITE_P(, Fixture, testing::Values("cpu", "emulated", "gpu"), \
                           [](const auto& device) { return device.param; })

}  // namespace netlap::test
