// What every call from Python into the library needs.
#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <string>

namespace ferrule::python {

/// Names and paths need not be UTF-8. Stray bytes stand in a `str` as Python's surrogate escapes.
std::string text_of(const nanobind::bytes& bytes);
std::string name_from(nanobind::handle name);
nanobind::str name_to_python(const std::string& name);

/// Does `work` without the GIL. If a signal handler raises meanwhile, as on Ctrl-C, a build within it ends,
/// and that exception is thrown.
void without_gil(const std::function<void()>& work);

/// For DeviceOptions.
bool signal_has_raised();
void log_notice(const std::string& text);

}  // namespace ferrule::python
