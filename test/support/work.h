// Work through Exec that means the same on both backends.
#pragma once

#include <CL/cl.h>

#include <cstring>
#include <string>

#include "support/devices.h"

namespace cleat::test {

inline Block* BlockOf(Device& device, const std::string& bytes, Place place = Place::kDevice) {
  Block* block = device.NewBlock(bytes.size(), place);
  device.CopyDataFromHostPtr(block, bytes.data(), bytes.size());
  return block;
}

inline std::string BytesOf(Device& device, const Block* block) {
  std::string bytes(block->size(), '?');
  device.CopyDataToHostPtr(bytes.data(), block, bytes.size());
  return bytes;
}

inline std::function<void(Context*)> FillWith(Block* block, char byte) {
  return [=](Context* context) {
    if (context->queue() == nullptr) {
      std::memset(block->mutable_data(), byte, block->size());
    } else {
      ASSERT_EQ(clEnqueueFillBuffer(context->queue(), context->buffer(block), &byte, 1, 0,
                                    block->size(), 0, nullptr, nullptr),
                CL_SUCCESS);
    }
  };
}

}  // namespace cleat::test
