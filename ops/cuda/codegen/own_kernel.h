#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ops/launch/call.h"
#include "ops/launch/target.h"
#include "ops/primitives/matmul.h"

// Our own GPU kernels, as text. Nothing in codegen/ or kernels/ includes a CUDA header or touches a
// device, so all of it can be tested anywhere.
namespace netlap::cuda {

/// A tensor of 8-bit or 16-bit elements as TMA moves it.
struct TensorMap {
  /// In im2col mode, the rows of a box are pixels of channels-last images. They are visited with
  /// `strides`, within bounds that are given from the first and the last pixel of each axis.
  struct Im2col {
    Shape lower_corner;
    Shape upper_corner;
    Shape strides;
  };

  size_t operand = 0;  ///< counting the call's inputs and then its outputs
  View view;           ///< its last axis has unit stride
  /// What moves at once. Its last size, 64 or 128 bytes, is also the width of the swizzle.
  Shape box;
  std::optional<Im2col> im2col;

  static TensorMap of(size_t operand, const Matrices& matrix, int64_t box_rows = 64);
};

/// One kernel launch.
struct Stage {
  std::string name;  ///< an identifier; profiles show it
  /// Statements of the kernel. They can use prelude.cuh, the call's operands as typed pointers
  /// `in0`, `in1`, ..., `out0`, ..., and `char* workspace` and `unsigned* fault`.
  std::string body;
  int64_t blocks = 1;
  int threads = 256;
  /// Files to put before the kernel, by their bare names, such as "ctc.cuh". They may include
  /// others.
  std::vector<std::string> includes;
  std::string declarations;           ///< text between those and the kernel
  int shared_bytes = 0;               ///< dynamic; the body gets them from `dynamic_shared()`
  int cluster = 1;                    ///< blocks in a thread-block cluster
  int blocks_per_multiprocessor = 0;  ///< the least that registers must allow; 0 leaves it open
  std::vector<TensorMap> maps;        ///< the body gets them as `maps.of`; see tma.cuh
  int64_t repeats = 1;                ///< launches of it in a row
  /// The body calls `await_and_release()` before it touches an operand or the workspace. Otherwise
  /// the kernel starts by waiting for the earlier ones.
  bool awaits_in_body = false;
};

/// An engine of our own.
struct OwnKernel {
  std::string name;
  std::vector<Stage> stages;  ///< run one after the other
  int64_t workspace_bytes = 0;
  bool tensor_cores = false;
  bool deterministic = true;
  bool plain = false;
  /// False if it uses what the tests' host emulation lacks: PTX that tests/support/hopper_shim.h
  /// does not have, or blocks of different clusters that wait for each other.
  bool emulatable = true;
  /// For a plain kernel: computes only the elements of runtime/measure/spot_check.h.
  std::optional<Stage> spot_check;
};

/// The best guess first.
std::vector<OwnKernel> own_kernels(const Call& call, const Target& target);

/// The kernel's definition, which must follow `prelude()` and the stage's includes. Its first
/// parameter is an array of addresses: the inputs, the outputs, the workspace and the fault. The
/// tensor maps, if there are any, are the second.
std::string definition_of(const Stage& stage, const Call& call);
std::string prelude();
/// The text of the stage's includes, and of what they include, but for the files in `seen`.
std::string includes_of(const Stage& stage, std::set<std::string>& seen);
/// All that the compiler needs.
std::string source_of(const Stage& stage, const Call& call);

/// The text of a .cuh file under ops/cuda/, or of a header that cuda.cmake lists, as it was when
/// netlap was built.
std::string_view embedded_file(std::string_view name);

}  // namespace netlap::cuda
