#pragma once

namespace ferrule::runtime {

/// Given whenever an engine with made-up scales is built or opened.
constexpr const char* kPlaceholderNotice =
    "THE INT8 SCALES ARE PLACEHOLDERS: this engine can be timed, but ITS RESULTS MEAN NOTHING. For real "
    "scales, build it with calibration data or a calibration cache";

}  // namespace ferrule::runtime
