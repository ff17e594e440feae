// A libFuzzer target: any bytes either import or throw one of our errors. See importer.sh.
#include "models/network.h"
#include "runtime/error.h"

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  using namespace netlap;
  try {
    const Network network = Network::parse({bytes, size}, "fuzzed");
    NamedTensors inputs;
    for (const Signature& input : network.inputs()) {
      TensorType type{input.dtype};
      for (const Dimension& dimension : input.shape.value_or(std::vector<Dimension>())) {
        type.shape.push_back(dimension.size.value_or(2));
      }
      if (type.count() > 4096) return 0;
      inputs[input.name] = Tensor::full(type, 1);
    }
    verify(network.trace(inputs, {.training = size % 4 == 0}).graph);
  } catch (const InputError&) {
    return 0;
  } catch (const DeviceError&) {
    return 0;
  }
  return 0;
}
