// From here on, a kernel's view of its block and grid is that of a member. It comes after the super kernel's
// own header, which needs the real ones and defines `await_inputs` and `prefetch_own_share`, and before the
// members' headers.
#pragma once

#define threadIdx ferrule::member::thread_index()
#define blockIdx ferrule::member::block_index()
#define blockDim ferrule::member::block_size()
#define gridDim ferrule::member::grid_size()
#define __syncthreads ferrule::member::sync_team
#define await_previous_kernel ferrule::member::await_inputs
#define prefetch_constant ferrule::member::prefetch_own_share
#define start_next_kernel() static_cast<void>(0)
#define FERRULE_BLOCK_ARRAY(Type, name, count, offset) \
  Type* const name = reinterpret_cast<Type*>(ferrule::member::own_shared() + (offset))
