#include "cuda/wgmma.h"

#include <fmt/format.h>

#include <vector>

namespace ferrule::cuda {
namespace {

struct WgmmaInput {
  std::string_view declaration;
  /// In the instruction, and in the list of operands.
  std::string operand;
  std::string_view constraints;
  std::string_view transposes;
  bool is_always_signed = false;
};

std::string spelled_wgmma(std::string_view name, DType dtype, int columns, const WgmmaInput& a) {
  const int sums = columns / 2;
  std::vector<std::string> registers;
  std::vector<std::string> operands;
  for (int i = 0; i < sums; ++i) {
    registers.push_back(fmt::format("%{}", i));
    operands.push_back(fmt::format("\"+{}\"(d[{}])", is_float(dtype) ? 'f' : 'r', i));
  }
  std::string_view types = "k8.f32.tf32.tf32";
  if (dtype == DType::F16) types = "k16.f32.f16.f16";
  if (dtype == DType::BF16) types = "k16.f32.bf16.bf16";
  if (dtype == DType::I8) types = "k32.s32.s8.s8";
  if (dtype == DType::U8) types = a.is_always_signed ? "k32.s32.s8.u8" : "k32.s32.u8.s8";
  return fmt::format(R"(  static void {}({} (&d)[{}], {} a, u64 b, int adds) {{
    asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{}, 0; "
        "wgmma.mma_async.sync.aligned.m64n{}{} {{{}}}, {}, %{}, p{}{}; }}"
        : {}
        : "r"(adds), "l"(b), {});
  }}
)",
                     name, is_float(dtype) ? "float" : "int", sums, a.declaration, sums, columns, types,
                     fmt::join(registers, ", "), a.operand, sums + 1, is_float(dtype) ? ", 1, 1" : "",
                     a.transposes, fmt::join(operands, ", "), a.constraints);
}

WgmmaInput input_in_registers(DType dtype, int columns, bool has_dense_columns) {
  const int first = columns / 2 + 2;
  return {"const u32*", fmt::format("{{%{}, %{}, %{}, %{}}}", first, first + 1, first + 2, first + 3),
          R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))",
          size_of(dtype) != 2 ? ""
          : has_dense_columns ? ", 1"
                              : ", 0"};
}

}  // namespace

std::string wgmma_function(std::string_view name, DType dtype, int columns) {
  return spelled_wgmma(
      name, dtype, columns,
      {"u64", fmt::format("%{}", columns / 2 + 2), R"("l"(a))", size_of(dtype) == 2 ? ", 0, 0" : ""});
}

std::string wgmma_function_of_registers(std::string_view name, DType dtype, int columns,
                                        bool has_dense_columns) {
  return spelled_wgmma(name, dtype, columns, input_in_registers(dtype, columns, has_dense_columns));
}

std::string wgmma_function_of_weights(std::string_view name, DType dtype, int columns) {
  WgmmaInput weights = input_in_registers(dtype, columns, false);
  weights.is_always_signed = true;
  return spelled_wgmma(name, dtype, columns, weights);
}

}  // namespace ferrule::cuda
