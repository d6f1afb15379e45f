// From here on, a kernel's view of its block and grid is that of a member. It comes after the super kernel's
// own header, which needs the real ones and defines `await_inputs` and `prefetch_own_share`, and before the
// members' headers.
#pragma once

namespace ferrule {

/// A generated member hides this behind one that returns the seat it was given, which costs no load.
inline const member::Seat& own_seat() { return member::seat(); }

}  // namespace ferrule

#define threadIdx (ferrule::member::Coordinates{static_cast<u32>(own_seat().thread()), 0})
#define blockIdx (ferrule::member::Coordinates{own_seat().tile, 0})
#define blockDim (ferrule::member::Coordinates{own_seat().threads, 1})
#define gridDim (ferrule::member::Coordinates{own_seat().tiles, 1})
#define __syncthreads() own_seat().sync()
#define await_previous_kernel() ferrule::member::await_inputs(own_seat())
#define prefetch_constant(data, bytes) ferrule::member::prefetch_own_share(own_seat(), data, bytes)
#define start_next_kernel() static_cast<void>(0)
