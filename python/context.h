#pragma once

#include <nanobind/nanobind.h>

namespace ferrule::python {

void define_context(nanobind::module_& module);

}  // namespace ferrule::python
