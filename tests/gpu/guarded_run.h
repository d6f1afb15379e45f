#pragma once

#include <gtest/gtest.h>

#include "schedule/run.h"

namespace ferrule::testing {

/// Runs into outputs like `like` that hold NaN beforehand, and expects the bands around them to stay whole.
inline std::vector<Tensor> run_guarded(const Schedule& schedule, Executor& executor,
                                       const std::vector<Tensor>& host_inputs,
                                       const std::vector<Tensor>& like) {
  constexpr int64_t kGuardBytes = 1 << 16;
  std::vector<DeviceTensor> inputs;
  for (const Tensor& input : host_inputs) inputs.push_back(to_device(executor, input));
  std::vector<DeviceTensor> outputs;
  for (const Tensor& output : like) {
    const std::string poison(output.byte_size() + 2 * kGuardBytes, '\xFF');
    const std::shared_ptr<void> whole = executor.allocate(std::ssize(poison));
    executor.upload(whole.get(), poison.data(), std::ssize(poison));
    outputs.push_back(
        {output.dtype(), output.dims(), {whole, static_cast<char*>(whole.get()) + kGuardBytes}});
  }
  ScheduleRunner(schedule, executor).enqueue(inputs, outputs);
  std::vector<Tensor> results;
  for (const DeviceTensor& output : outputs) {
    results.push_back(to_host(executor, output));
    for (const int64_t offset : {-kGuardBytes, output.byte_size()}) {
      std::string band(kGuardBytes, '\0');
      executor.download(band.data(), static_cast<char*>(output.data.get()) + offset, kGuardBytes);
      EXPECT_EQ(band.find_first_not_of('\xFF'), std::string::npos) << "a guard band was written";
    }
  }
  return results;
}

}  // namespace ferrule::testing
