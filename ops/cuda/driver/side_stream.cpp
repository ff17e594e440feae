#include "ops/cuda/driver/side_stream.h"

namespace netlap::cuda {

SideStream::Use::Use(CUcontext context) { NETLAP_IMPORT(driver, cuCtxPushCurrent)(context); }

SideStream::Use::~Use() {
  CUcontext popped = nullptr;
  NETLAP_IMPORT(driver, cuCtxPopCurrent)(&popped);
}

SideStream::SideStream(const Context& context) {
  // The context lasts as long as the process, so this is never released.
  NETLAP_CU(cuDevicePrimaryCtxRetain, &context_, context.device());
  const Use use(context_);
  // Its few short kernels go ahead of the step's waiting blocks, so no thread waits long for them.
  int lowest = 0;
  int highest = 0;
  NETLAP_CU(cuCtxGetStreamPriorityRange, &lowest, &highest);
  NETLAP_CU(cuStreamCreateWithPriority, &stream_, CU_STREAM_NON_BLOCKING, highest);
  NETLAP_CU(cuEventCreate, &idle_, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING);
}

SideStream::~SideStream() {
  const Use use(context_);
  NETLAP_IMPORT(driver, cuStreamSynchronize)(stream_);
  NETLAP_IMPORT(driver, cuEventDestroy)(idle_);
  NETLAP_IMPORT(driver, cuStreamDestroy)(stream_);
}

void SideStream::synchronize() const {
  const Use use(context_);
  NETLAP_CU(cuEventRecord, idle_, stream_);
  NETLAP_CU(cuEventSynchronize, idle_);
}

}  // namespace netlap::cuda
