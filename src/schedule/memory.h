// The buffers of one segment, and where they lie.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "expr/shape.h"

namespace ferrule {

/// Every buffer on a GPU, and every offset in an arena, is aligned to this many bytes.
constexpr int64_t kBufferAlignment = 256;

enum class Place : uint8_t { Input, Output, Constant, Arena };

struct Buffer {
  /// The name of the ONNX tensor whose values it holds; empty if it is none of them.
  std::string name;
  DType dtype = DType::F32;
  Shape shape;
  Layout layout;
  Place place = Place::Arena;
  /// Which input or output of the segment, or which constant of the program or plan. Unused in the arena.
  int position = 0;

  Expr byte_size() const { return product(shape) * size_of(dtype); }
};

/// An arena buffer and the steps, both ends included, during which it must stay whole.
struct Lifetime {
  int buffer = 0;
  int first_step = 0;
  int last_step = 0;
};

struct SegmentMemory {
  std::vector<Buffer> buffers;
  /// From the bottom of the arena up: each lies just above all earlier ones that are alive with it. So live
  /// buffers cannot overlap, whatever their sizes turn out to be.
  std::vector<Lifetime> stacking;
};

struct ArenaPlacement {
  /// By buffer; 0 for those outside the arena.
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

/// Orders `memory.stacking`, whose lifetimes are set, so that the arena is small at these sizes.
void order_stacking(SegmentMemory& memory, std::span<const int64_t> symbols);

ArenaPlacement place_in_arena(const SegmentMemory& memory, std::span<const int64_t> symbols);

/// The bytes of the largest set of arena buffers that are alive together: the floor for any placement.
int64_t peak_live_bytes(const SegmentMemory& memory, std::span<const int64_t> symbols);

}  // namespace ferrule
