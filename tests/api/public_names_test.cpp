// What a release has made public stays: this file only grows, and must keep compiling. Users fill the structs
// by position and by name, so the order of their members counts too.
#include <gtest/gtest.h>

#include <cstddef>
#include <type_traits>

#include "ferrule/engine.h"
#include "support/disk_cache.h"

namespace ferrule {
namespace {

using Text = std::string;
using Texts = std::vector<std::string>;
using Sizes = std::vector<int64_t>;

template <class A, class B>
constexpr bool kSame = std::is_same_v<A, B>;

/// Whether the members have these types, and are the first of their struct in this order.
template <class... Types, class Struct>
bool starts_with(Types Struct::*... members) {
  const Struct value{};
  const auto* start = reinterpret_cast<const char*>(&value);
  size_t end = 0;
  const auto follows = [&]<class Type>(const Type& member) {
    const size_t offset = (end + alignof(Type) - 1) / alignof(Type) * alignof(Type);
    end = offset + sizeof(Type);
    return reinterpret_cast<const char*>(&member) == start + offset;
  };
  return (follows(value.*members) && ...);
}

static_assert(kSame<InputShapes, std::map<Text, Sizes>> && kSame<Scales, std::map<Text, float>>);
static_assert(kSame<Inputs, std::map<Text, ArrayView>> && kSame<Outputs, std::map<Text, MutableArrayView>>);
static_assert(std::is_base_of_v<std::runtime_error, Error> && std::is_copy_constructible_v<Engine>);
static_assert(std::is_nothrow_move_constructible_v<Context> && std::is_nothrow_move_assignable_v<Context>);

template <class T, class Expected>
concept Gives = kSame<T, Expected>;

template <class E, class C>
concept HasEveryCall = requires(const E engine, C context, Text path, std::string_view bytes,
                                BuildOptions options, DeviceOptions where, InputShapes shapes, Inputs inputs,
                                Outputs outputs, CUstream_st* stream) {
  { version() } -> Gives<std::string_view>;
  { E::build(path) } -> Gives<E>;
  E::build(path, options);
  E::build(path, options, where);
  { E::build_from_bytes(bytes) } -> Gives<E>;
  E::build_from_bytes(bytes, options, where);
  { E::load(path) } -> Gives<E>;
  E::load(path, where);
  engine.save(path);
  { engine.on_device(where) } -> Gives<E>;
  { engine.device() } -> Gives<Text>;
  { engine.inputs() } -> Gives<std::vector<InputInfo>>;
  { engine.output_names() } -> Gives<Texts>;
  { engine.outputs() } -> Gives<std::vector<OutputInfo>>;
  engine.outputs(shapes);
  C(engine);
  { context.run(inputs) } -> Gives<std::vector<Array>>;
  context.run(inputs, outputs);
  { context.enqueue(inputs, outputs, stream) } -> Gives<std::vector<Array>>;
  context.wait();
};
static_assert(HasEveryCall<Engine, Context>);

TEST(PublicNames, TypesOfElementsKeepTheirNumbers) {
  using enum DType;
  int number = 0;
  for (const DType dtype : {Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64})
    EXPECT_EQ(static_cast<int>(dtype), number++);
}

TEST(PublicNames, ArraysKeepTheirMembers) {
  EXPECT_TRUE(
      (starts_with<DType, Sizes, const void*>(&ArrayView::dtype, &ArrayView::shape, &ArrayView::data)));
  using M = MutableArrayView;
  EXPECT_TRUE((starts_with<DType, Sizes, void*>(&M::dtype, &M::shape, &M::data)));
  EXPECT_TRUE((starts_with<DType, Sizes, std::shared_ptr<void>>(&Array::dtype, &Array::shape, &Array::data)));
  EXPECT_TRUE((starts_with<Text, DType, Sizes>(&InputInfo::name, &InputInfo::dtype, &InputInfo::shape)));
  EXPECT_TRUE((starts_with<Text, DType, Sizes>(&OutputInfo::name, &OutputInfo::dtype, &OutputInfo::shape)));
  EXPECT_FALSE((starts_with<Text, Sizes>(&OutputInfo::name, &OutputInfo::shape)));
}

TEST(PublicNames, OptionsKeepTheirMembers) {
  using I = Int8Options;
  EXPECT_TRUE((starts_with<Text, Text, Text, std::optional<double>, bool>(
      &I::calibration_data, &I::calibration_method, &I::calibration_cache, &I::max_error, &I::best)));
  using S = SuperKernelScope;
  EXPECT_TRUE((starts_with<Text, Texts, std::map<Text, Text>>(&S::name, &S::nodes, &S::options)));
  using B = BuildOptions;
  EXPECT_TRUE((starts_with<Text, Text, InputShapes, InputShapes, InputShapes, InputShapes, int, Texts, bool,
                           Texts, Scales, bool, I, std::vector<S>, bool>(
      &B::target, &B::precision, &B::shapes, &B::min_shapes, &B::opt_shapes, &B::max_shapes, &B::effort,
      &B::keep_fp32, &B::emulate, &B::keep_fp16, &B::scales, &B::placeholder_scales, &B::int8,
      &B::super_kernels, &B::no_super_kernels)));
  using D = DeviceOptions;
  EXPECT_TRUE(
      (starts_with<Text, int, std::optional<Text>, std::function<void(const Text&)>, std::function<bool()>>(
          &D::device, &D::threads, &D::cache_dir, &D::on_notice, &D::should_stop)));
}

TEST(PublicNames, AnEntryOfTheDiskCacheIsFound) {
  EXPECT_EQ(DiskCache(FERRULE_FIXTURES "/format_1_cache").find("a key"), "a value");
}

}  // namespace
}  // namespace ferrule
