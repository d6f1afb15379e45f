// Stored types, and loads and stores of several elements at once.
#pragma once

#include "device.cuh"

namespace ferrule {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

struct Half {
  u16 bits;
};
struct BFloat {
  u16 bits;
};
struct Flag {
  u8 bits;
};

template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;

template <bool kFirst, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool kFirst, class A, class B>
using Choose = typename Choice<kFirst, A, B>::Type;

/// To a narrower type, keeps the low bytes.
template <class To, class From>
To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

/// From the stored type to the one that arithmetic uses.
template <class T>
T widen(T value) {
  return value;
}
inline float widen(Half value) { return half_to_float(value.bits); }
inline float widen(BFloat value) { return bit_cast<float>(u32{value.bits} << 16); }
inline bool widen(Flag value) { return value.bits != 0; }

template <class T, class Wide>
T narrow(Wide value) {
  if constexpr (kSame<T, Half>) {
    return {float_to_half(value)};
  } else if constexpr (kSame<T, BFloat>) {
    return {static_cast<u16>(floats_to_bfloats(value, 0))};
  } else {
    return T{value};
  }
}

template <class T>
auto load(const T* data, i64 offset, bool guard) {
  return widen(guard ? data[offset] : T{});
}

/// N elements held as words, which the compiler moves with the widest instructions.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  static constexpr int kPerWord = sizeof(T) >= 4 ? 1 : 4 / sizeof(T) < N ? 4 / sizeof(T) : N;
  using Word = Choose<sizeof(T) >= 4, T, Choose<sizeof(T) * kPerWord == 4, u32, u16>>;

  Word words[N / kPerWord];

  auto operator[](int lane) const {
    if constexpr (sizeof(T) >= 4) {
      return words[lane];
    } else {
      return widen(
          bit_cast<T>(static_cast<u32>(words[lane / kPerWord]) >> (lane % kPerWord * 8 * sizeof(T))));
    }
  }

  template <class Wide>
  static Vector of(const Wide (&values)[N]) {
    Vector vector = {};
#pragma unroll
    for (int word = 0; word < N / kPerWord; ++word) {
      if constexpr (sizeof(T) >= 4) {
        vector.words[word] = values[word];
      } else if constexpr (kSame<T, Half>) {
        vector.words[word] = floats_to_halves(values[2 * word], values[2 * word + 1]);
      } else if constexpr (kSame<T, BFloat>) {
        vector.words[word] = floats_to_bfloats(values[2 * word], values[2 * word + 1]);
      } else {
#pragma unroll
        for (int i = 0; i < kPerWord; ++i) {
          const u32 bits = static_cast<u32>(values[word * kPerWord + i]) & ((1U << 8 * sizeof(T)) - 1);
          vector.words[word] |= bits << (i * 8 * sizeof(T));
        }
      }
    }
    return vector;
  }
};

template <int N, class T>
Vector<T, N> load_vector(const T* data, i64 offset, bool guard) {
  Vector<T, N> vector = {};
  if (guard) vector = *reinterpret_cast<const Vector<T, N>*>(data + offset);
  return vector;
}

template <class T, int N, class Wide>
void store_vector(T* data, i64 offset, const Wide (&values)[N]) {
  *reinterpret_cast<Vector<T, N>*>(data + offset) = Vector<T, N>::of(values);
}

template <class T, int N>
void store_vector(T* data, i64 offset, const Vector<T, N>& values) {
  *reinterpret_cast<Vector<T, N>*>(data + offset) = values;
}

/// Generated code has a store's values in either form.
template <class T, int N, class Wide>
Vector<T, N> as_vector(const Wide (&values)[N]) {
  return Vector<T, N>::of(values);
}

template <class T, int N>
Vector<T, N> as_vector(const Vector<T, N>& values) {
  return values;
}

/// *target = combine(*target, value), safely beside other threads.
template <class T, class Wide, class Combine>
void combine_atomically(T* target, Wide value, Combine combine) {
  using Word = Choose<sizeof(T) == 8, u64, u32>;
  const u64 address = reinterpret_cast<u64>(target);
  Word* word = reinterpret_cast<Word*>(address - address % sizeof(Word));
  const int shift = static_cast<int>(address % sizeof(Word)) * 8;
  const Word mask = ~Word{0} >> 8 * (sizeof(Word) - sizeof(T)) << shift;
  for (Word seen = *word;;) {
    const T combined = narrow<T>(combine(widen(bit_cast<T>(seen >> shift)), value));
    Word bits = 0;
    memcpy(&bits, &combined, sizeof combined);
    const Word before = atomicCAS(word, seen, (seen & ~mask) | bits << shift);
    if (before == seen) return;
    seen = before;
  }
}

}  // namespace ferrule
