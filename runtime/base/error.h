#pragma once

#include <stdexcept>
#include <string>

namespace netlap {

/// Base of everything netlap throws on purpose. The message names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Bad usage, bad input or an unsupported model (exit status 2).
class InputError : public Error {
 public:
  using Error::Error;
};

/// The device, one of its libraries or memory failed (exit status 3).
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// A failure that depends on what else the machine is doing, so the same work may succeed later.
class TransientError : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// The device or the host has too little free memory.
class OutOfMemory : public TransientError {
 public:
  using TransientError::TransientError;
};

}  // namespace netlap
