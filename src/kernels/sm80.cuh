// Ampere's instructions, which every later chip has too. Shared memory goes by its 32-bit address.
// The tests replace this header to run the kernels that use it on a CPU.
#pragma once

#include "memory.cuh"

namespace ferrule::sm80 {

inline char* dynamic_shared() {
#ifdef FERRULE_MEMBER
  return member::seat().shared();
#else
  extern __shared__ __align__(1024) char shared[];
  return shared;
#endif
}

inline u32 shared_address(const void* pointer) { return static_cast<u32>(__cvta_generic_to_shared(pointer)); }

/// Starts to copy `kBytes`, or to write as many zeros if they do not exist.
template <int kBytes>
void copy_async(u32 to, const void* from, bool exists) {
  const int valid = exists ? kBytes : 0;
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(kBytes),
                 "r"(valid));
  }
}

inline void commit_copies() { asm volatile("cp.async.commit_group;"); }

/// Until only this thread's latest `kPending` groups of copies are under way.
template <int kPending>
void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

inline void store_shared(u32 to, u8 bits) {
  asm volatile("st.shared.b8 [%0], %1;" ::"r"(to), "r"(u32{bits}));
}
inline void store_shared(u32 to, u16 bits) { asm volatile("st.shared.b16 [%0], %1;" ::"r"(to), "h"(bits)); }

inline void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

/// Four matrices of 8 rows of 16 bytes. Each lane gives the address of one row.
template <bool kTransposes>
void load_matrices(u32 (&to)[4], u32 row) {
  if constexpr (kTransposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row));
  }
}

inline u32 round_to_tf32(u32 bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

#define FERRULE_MMA(shape, types, sum)                                            \
  asm volatile("mma.sync.aligned." shape ".row.col." types                        \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : sum(sums[0]), sum(sums[1]), sum(sums[2]), sum(sums[3])           \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high))

/// Adds the product of 16 rows and 8 columns, 32 bytes deep. A float is taken as TF32.
template <class Element>
void multiply_add(float (&sums)[4], const u32 (&a)[4], u32 b_low, u32 b_high) {
  if constexpr (kSame<Element, Half>) {
    FERRULE_MMA("m16n8k16", "f32.f16.f16.f32", "+f");
  } else if constexpr (kSame<Element, BFloat>) {
    FERRULE_MMA("m16n8k16", "f32.bf16.bf16.f32", "+f");
  } else {
    FERRULE_MMA("m16n8k8", "f32.tf32.tf32.f32", "+f");
  }
}

/// The rows are `Element`, and the columns are always signed. Sums wrap.
template <class Element>
void multiply_add(i32 (&sums)[4], const u32 (&a)[4], u32 b_low, u32 b_high) {
  if constexpr (kSame<Element, u8>) {
    FERRULE_MMA("m16n8k32", "s32.u8.s8.s32", "+r");
  } else {
    FERRULE_MMA("m16n8k32", "s32.s8.s8.s32", "+r");
  }
}

inline void multiply_add_unsigned_columns(i32 (&sums)[4], const u32 (&a)[4], u32 b_low, u32 b_high) {
  FERRULE_MMA("m16n8k32", "s32.s8.u8.s32", "+r");
}

#undef FERRULE_MMA

/// The larger in each half of two words that hold 16-bit numbers. NaN wins.
template <class T>
u32 larger_halves(u32 a, u32 b) {
  if constexpr (kSame<T, Half>) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  if constexpr (kSame<T, BFloat>) asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  if constexpr (kSame<T, i16>) a = __vmaxs2(a, b);
  if constexpr (kSame<T, u16>) a = __vmaxu2(a, b);
  return a;
}

}  // namespace ferrule::sm80
