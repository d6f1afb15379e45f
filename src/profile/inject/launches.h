// Reads a launch out of the driver call that makes it.
#pragma once

#include "driver/cupti.h"
#include "profile/model/profile.h"

namespace ferrule::inject {

bool is_graph_launch(CUpti_CallbackId id);

/// These take one of `kKernelLaunches`. A launch that is captured into a graph does not run now.
bool is_captured(CUpti_CallbackId id, const CUpti_CallbackData& call);
profile::Launch launch_of(CUpti_CallbackId id, const CUpti_CallbackData& call, CUdevice device);
/// Repeats the call, whose arguments must still be alive.
CUresult launch_again(CUpti_CallbackId id, const CUpti_CallbackData& call);

/// Waits for all work of this thread's context.
void synchronize_context();

}  // namespace ferrule::inject
