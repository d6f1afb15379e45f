// Brings a caller's arrays, wherever they lie, to where an executor can use them, and back.
#pragma once

#include <span>
#include <vector>

#include "api/running/backend.h"

namespace ferrule::api {

/// The arrays of one run. All that it is given must outlive it.
class CallerArrays {
 public:
  /// Refuses unknown and missing names, arrays without data, and outputs that overlap.
  CallerArrays(const Backend& backend, const Inputs& inputs, const Outputs& outputs);

  /// In the model's order.
  std::span<const ArrayView* const> inputs() const { return inputs_; }

  /// With `on_host`, waits for the run and brings the outputs that were not given to the host.
  std::vector<Array> run(const Workspace::Session& session, bool on_host) const;

 private:
  bool overlaps_an_input(const MutableArrayView& output) const;
  std::vector<DeviceTensor> place_inputs(Executor& executor) const;
  std::vector<DeviceTensor> offer_outputs() const;
  Array deliver(size_t position, const DeviceTensor& result, Executor& executor) const;

  const Backend::Interface& interface_;
  std::vector<const ArrayView*> inputs_;
  /// Null for those not given.
  std::vector<const MutableArrayView*> outputs_;
};

/// Shares inputs in host memory, and copies the others once `stream` has reached them.
std::vector<Tensor> values_on_host(const Backend::Interface& interface,
                                   std::span<const ArrayView* const> inputs, CUstream_st* stream);

}  // namespace ferrule::api
