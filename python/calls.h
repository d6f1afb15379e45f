// What every call from Python into the library needs.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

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

/// Does something that may ask for the GIL. An interpreter that is exiting ends such a thread by unwinding
/// its stack. Destructors would then touch Python objects or abort, so the thread waits here for the process
/// to end.
template <class Work>
auto unless_exiting(const Work& work) {
  try {
    return work();
  } catch (const abi::__forced_unwind&) {
    while (true) ::pause();
  }
}

/// Python code may give up the GIL at any time, and ask for it again.
template <class... Arguments>
nanobind::object call_python(nanobind::handle function, const Arguments&... arguments) {
  return unless_exiting([&] { return function(arguments...); });
}

}  // namespace ferrule::python
