#pragma once

#include <new>

#include "support/error.h"
#include "support/stopping.h"

namespace ferrule::api {

/// Keeps the promise that every failure is an Error.
template <class Work>
auto reporting_errors(const Work& work) {
  try {
    return work();
  } catch (const Error&) {
    throw;
  } catch (const BuildStopped& stopped) {
    throw Error(stopped.what());
  } catch (const std::bad_alloc&) {
    fail("out of host memory");
  } catch (const std::exception& error) {
    internal_error("{}", error.what());
  }
}

}  // namespace ferrule::api
