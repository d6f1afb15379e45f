#pragma once

#include <nanobind/nanobind.h>

namespace ferrule::python {

/// The native half of ferrule/_profiles.py.
void define_profiles(nanobind::module_& module);

}  // namespace ferrule::python
