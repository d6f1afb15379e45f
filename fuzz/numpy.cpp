// Takes any bytes as a .npy file and as a .npz archive.
#include "io/npy.h"
#include "io/npz.h"
#include "target.h"

namespace ferrule::fuzz {
namespace {

/// Reads every element, so that a tensor that is larger than its memory is found.
void touch(const Tensor& tensor) { tensor.converted(tensor.dtype() == DType::U8 ? DType::I8 : DType::U8); }

}  // namespace
}  // namespace ferrule::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ferrule;
  const Bytes file = fuzz::exact_copy(fuzz::as_text(data, size));
  fuzz::expect_success_or_refusal(file.view(), [&] { fuzz::touch(io::decode_npy(file, "fuzzed.npy")); });
  fuzz::expect_success_or_refusal(file.view(), [&] {
    for (const auto& entry : io::decode_npz(file, "fuzzed.npz")) fuzz::touch(entry.second);
  });
  return 0;
}
