// This text is part of a GPU kernel too, so it must stay free of the standard library.
#ifndef NETLAP_OPS_IMAGE_CUT_H
#define NETLAP_OPS_IMAGE_CUT_H

namespace netlap {

/// A box of an RGB image, and the place where it goes once it is resampled.
struct ImageCut {
  const void* pixels = nullptr;
  void* result = nullptr;
  int pitch = 0;  ///< bytes from one row to the next
  int width = 0;
  int height = 0;
  float left = 0;
  float top = 0;
  float box_width = 0;
  float box_height = 0;
  bool mirrored = false;
};

}  // namespace netlap

#endif
