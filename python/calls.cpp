#include "calls.h"

#include <nanobind/stl/string.h>

#include <chrono>
#include <exception>
#include <utility>

#include "support/text.h"

namespace ferrule::python {
namespace {

namespace nb = nanobind;

/// Taking the GIL from a busy thread costs 5 ms.
constexpr auto kSignalInterval = std::chrono::milliseconds(50);

struct NativeCall {
  std::exception_ptr raised;
  std::chrono::steady_clock::time_point next_look;
};

/// Null on the library's own threads, where Python handles no signal.
thread_local NativeCall* current_call = nullptr;

class HeldGil {
 public:
  HeldGil() : state_(unless_exiting(PyGILState_Ensure)) {}
  HeldGil(const HeldGil&) = delete;
  HeldGil& operator=(const HeldGil&) = delete;
  ~HeldGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

}  // namespace

std::string text_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

std::string name_from(nb::handle name) {
  if (std::string text; nb::try_cast(name, text, false)) return text;
  PyObject* bytes = PyUnicode_AsEncodedString(nb::str(name).ptr(), "utf-8", "surrogateescape");
  if (bytes == nullptr) throw nb::python_error();
  return text_of(nb::steal<nb::bytes>(bytes));
}

nb::str name_to_python(const std::string& name) {
  PyObject* text = PyUnicode_DecodeUTF8(name.data(), std::ssize(name), "surrogateescape");
  if (text == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(text);
}

void without_gil(const std::function<void()>& work) {
  NativeCall call;
  NativeCall* const outer = std::exchange(current_call, &call);
  std::exception_ptr failure;
  PyThreadState* const thread = PyEval_SaveThread();
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  unless_exiting([&] { PyEval_RestoreThread(thread); });
  current_call = outer;
  if (call.raised) std::rethrow_exception(call.raised);
  if (failure) std::rethrow_exception(failure);
}

bool signal_has_raised() {
  if (current_call == nullptr) return false;
  if (!current_call->raised && std::chrono::steady_clock::now() >= current_call->next_look) {
    const HeldGil lock;
    if (PyErr_CheckSignals() != 0) current_call->raised = std::make_exception_ptr(nb::python_error());
    current_call->next_look = std::chrono::steady_clock::now() + kSignalInterval;
  }
  return current_call->raised != nullptr;
}

void log_notice(const std::string& text) {
  const HeldGil lock;
  try {
    const nb::object logging = unless_exiting([] { return nb::module_::import_("logging"); });
    call_python(call_python(logging.attr("getLogger"), "ferrule").attr("warning"), "%s", printable(text));
  } catch (nb::python_error& error) {
    // Ctrl-C may land in any Python code.
    if (current_call == nullptr) return error.discard_as_unraisable("a notice of Ferrule");
    current_call->raised = std::current_exception();
  }
}

}  // namespace ferrule::python
