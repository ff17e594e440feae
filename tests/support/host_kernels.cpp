#include "tests/support/host_kernels.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <set>
#include <utility>

#include "runtime/base/disk_cache.h"
#include "runtime/base/file.h"
#include "runtime/base/hash.h"
#include "runtime/base/text.h"
#include "tests/support/fibers.h"

namespace netlap::test {
namespace {

using Entry = void (*)(Emulation*, void** addresses, const void* maps);

/// Compiles kernels in batches, since starting the compiler costs more than one kernel does.
class Workshop {
 public:
  /// The name under which `entry` will find it.
  std::string order(const cuda::Stage& stage, const Call& call) {
    const std::string text = join(stage.includes, " ");
    cuda::Stage renamed = stage;
    const std::string name = renamed.name = "k" + digest(text + definition_of(stage, call));
    if (entries_.try_emplace(name).second) {
      const std::string maps =
          fmt::format(", *(const netlap::TensorMaps<{}>*)m", stage.maps.size());
      waiting_ += includes_of(stage, included_) + definition_of(renamed, call) +
                  fmt::format(R"(extern "C" void run_{0}(Emulation* e, void** a, const void* m) {{
                    emulation = e; {0}(*(Addresses<{1}>*)a{2}); }})"
                              "\n",
                              name, call.inputs.size() + call.outputs.size() + 2,
                              stage.maps.empty() ? "" : maps);
    }
    return name;
  }

  Entry entry(const std::string& name) {
    if (entries_.at(name) == nullptr) build();
    return entries_.at(name);
  }

 private:
  static void compile(const std::string& arguments) {
    const std::string command = fmt::format(
        "{} -std=c++20 -O0 -w -fPIC -fvisibility-inlines-hidden -fno-gnu-unique "
        "-DNETLAP_KERNEL_SIDE -I. "
        "-fsanitize=alignment -fsanitize-undefined-trap-on-error {}",
        NETLAP_HOST_COMPILER, arguments);
    // NOLINTNEXTLINE(bugprone-command-processor): the command is this file's own
    if (std::system(command.c_str()) != 0) throw std::logic_error("failed: " + command);
  }

  void build() {
    const std::string folder = DiskCache::root();
    const std::string header = folder + "/prelude.h";
    if (batches_++ == 0) {
      std::filesystem::create_directories(folder);
      write_file(header, "#include \"tests/support/cuda_shim.h\"\n" + cuda::prelude() +
                             "#include \"tests/support/hopper_shim.h\"\n");
      compile(fmt::format("-x c++-header '{0}' -o '{0}.gch'", header));
    }
    const std::string stem = fmt::format("{}/batch{}", folder, batches_);

    write_file(stem + ".cpp", std::exchange(waiting_, ""));
    compile(fmt::format("-include '{0}' -shared -nostdlib -Wl,-Bsymbolic '{1}.cpp' -o '{1}.so'",
                        header, stem));
    void* library = dlopen((stem + ".so").c_str(), RTLD_NOW);
    if (library == nullptr) throw std::logic_error(dlerror());
    for (auto& [name, entry] : entries_) {
      if (entry == nullptr)
        entry = reinterpret_cast<Entry>(dlsym(library, ("run_" + name).c_str()));
    }
    included_.clear();
  }

  std::map<std::string, Entry> entries_;
  std::set<std::string> included_;
  std::string waiting_;
  int batches_ = 0;
};

Workshop& workshop() {
  static Workshop instance;
  return instance;
}

Emulation::TensorMap emulated(const cuda::TensorMap& map, void* address) {
  Emulation::TensorMap result{static_cast<unsigned short*>(address)};
  std::ranges::reverse_copy(map.view.shape, result.sizes);
  std::ranges::reverse_copy(map.view.strides, result.strides);
  std::ranges::reverse_copy(map.box, result.box);
  if (map.im2col) {
    std::ranges::reverse_copy(map.im2col->lower_corner, result.lower_corner);
    std::ranges::reverse_copy(map.im2col->upper_corner, result.upper_corner);
    std::ranges::reverse_copy(map.im2col->strides, result.steps);
  }
  return result;
}

class HostKernel final : public Kernel {
 public:
  HostKernel(std::vector<cuda::Stage> stages, int64_t workspace_bytes, const Call& call)
      : stages_(std::move(stages)), workspace_bytes_(workspace_bytes) {
    for (cuda::Stage& stage : stages_) stage.name = workshop().order(stage, call);
  }

  int64_t workspace_bytes() const override { return workspace_bytes_; }
  void prepare(const KernelArgs& /*args*/) override { workshop().entry(stages_.front().name); }

  void launch(const KernelArgs& args) override {
    std::vector<void*> addresses = args.inputs;
    addresses.insert(addresses.end(), args.outputs.begin(), args.outputs.end());
    addresses.insert(addresses.end(), {args.workspace, args.fault});
    for (const cuda::Stage& stage : stages_) {
      for (int64_t i = 0; i < stage.repeats; ++i) run(stage, addresses);
    }
  }

 private:
  static void run(const cuda::Stage& stage, std::vector<void*>& addresses) {
    const Entry entry = workshop().entry(stage.name);
    const int64_t shared_bytes = round_up(stage.shared_bytes, kBufferAlignment);
    const Memory shared = allocate_host_memory(stage.cluster * shared_bytes);
    std::vector<Emulation::TensorMap> maps;
    maps.reserve(stage.maps.size());
    for (const cuda::TensorMap& map : stage.maps)
      maps.push_back(emulated(map, addresses[map.operand]));
    Emulation emulation{.threads = {static_cast<unsigned>(stage.threads)},
                        .blocks = {static_cast<unsigned>(stage.blocks)},
                        .cluster = static_cast<unsigned>(stage.cluster),
                        .shared = reinterpret_cast<char*>(shared.get()),
                        .shared_bytes = shared_bytes};
    const std::function<void()> thread = [&] { entry(&emulation, addresses.data(), maps.data()); };
    const auto mentions = [&](const char* word) {
      return stage.body.find(word) != std::string::npos;
    };
    const bool cooperates =
        !stage.includes.empty() || mentions("across_") || mentions("sync") || mentions("exchange");
    for (unsigned& block = emulation.block.x; block < emulation.blocks.x;
         block += emulation.cluster) {
      if (cooperates) run_cluster(emulation, thread);
      for (emulation.thread.x = 0; !cooperates && emulation.thread.x < emulation.threads.x;
           ++emulation.thread.x) {
        thread();
      }
    }
  }

  std::vector<cuda::Stage> stages_;
  int64_t workspace_bytes_;
};

}  // namespace

Engine host_engine(const cuda::OwnKernel& kernel, const Call& call) {
  Engine engine{
      .name = kernel.name,
      .instantiate =
          [=] { return std::make_shared<HostKernel>(kernel.stages, kernel.workspace_bytes, call); },
      .tensor_cores = kernel.tensor_cores,
      .deterministic = kernel.deterministic,
      .plain = kernel.plain};
  if (const std::optional<cuda::Stage>& spots = kernel.spot_check) {
    engine.instantiate_spot_check = [=] {
      return std::make_shared<HostKernel>(std::vector{*spots}, 0, call);
    };
  }
  return engine;
}

}  // namespace netlap::test
