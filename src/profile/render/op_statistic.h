#pragma once

#include <string>

#include "profile/analyze/report.h"

namespace ferrule::profile {

/// The kernels by type, as in the op_statistic.csv of Ascend's msprof.
std::string op_statistic_csv(const Profile& profile, const Report& report);

}  // namespace ferrule::profile
