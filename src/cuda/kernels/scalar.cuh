// What generated expressions are made of: element formats, vector accesses, and each ir::Scalar.
#pragma once

#include "prelude.cuh"

template <bool kFirst, class A, class B>
struct Chosen {
  using Type = A;
};
template <class A, class B>
struct Chosen<false, A, B> {
  using Type = B;
};
template <bool kFirst, class A, class B>
using Choose = typename Chosen<kFirst, A, B>::Type;

template <class T>
constexpr bool kIsFloat16 = kSameType<T, f16> || kSameType<T, bf16>;
template <class T>
constexpr bool kIsFloat8 = kSameType<T, e4m3> || kSameType<T, e5m2>;
template <class T>
constexpr bool kIsFloat = kSameType<T, float> || kSameType<T, double> || kIsFloat16<T> || kIsFloat8<T>;
template <class T>
constexpr bool kIsSigned = kSameType<T, i8> || kSameType<T, i16> || kSameType<T, i32> || kSameType<T, i64>;

// The type in which arithmetic on a stored T is done.
template <class T>
using ValueOf = Choose<kIsFloat16<T> || kIsFloat8<T>, float, T>;
// The type in which T's sums and products wrap, rather than overflow.
template <class T>
using Wrapping = Choose<kIsFloat<T>, T, Choose<sizeof(T) == 8, u64, u32>>;
template <int kBytes>
using Bits = Choose<kBytes == 1, u8, Choose<kBytes == 2, u16, Choose<kBytes == 4, u32, u64>>>;

template <class T>
CAM_DEVICE T highest() {
  if constexpr (kIsFloat<T>) {
    return infinity();
  } else {
    return static_cast<T>(~0ULL >> (64 - 8 * sizeof(T) + kIsSigned<T>));
  }
}

template <class T>
CAM_DEVICE T lowest() {
  if constexpr (kIsFloat<T>) {
    return -infinity();
  } else {
    return kIsSigned<T> ? static_cast<T>(-1 - static_cast<i64>(highest<T>())) : T{};
  }
}

// ---- Element formats

// Saturates, and rounds to nearest even.
template <int kFractionBits, int kBias, int kLargest>
CAM_DEVICE u8 encode_float8(float x) {
  constexpr int kDropped = 23 - kFractionBits;
  const u32 sign = bit_cast<u32>(x) >> 24 & 0x80;
  if (x != x) return sign | 0x7f;
  const float size = fminf(fabsf(x), kLargest);
  const u32 bits = bit_cast<u32>(size);
  if (bits < (128 - kBias) << 23) return sign | round_to_int(size * (1 << (kBias - 1 + kFractionBits)));
  const u32 rounded = (bits + (1 << (kDropped - 1)) - 1 + (bits >> kDropped & 1)) >> kDropped;
  return sign | (rounded - ((127 - kBias) << kFractionBits));
}

template <class T>
CAM_DEVICE ValueOf<T> from_bits(Bits<sizeof(T)> bits) {
  if constexpr (kIsFloat16<T>) {
    return to_float(T{bits});
  } else if constexpr (kSameType<T, e5m2>) {
    return to_float(f16{static_cast<u16>(bits << 8)});
  } else if constexpr (kSameType<T, e4m3>) {
    // As an FP16 with the same exponent field, whose bias is 8 more.
    const u32 size = bits & 0x7f;
    return to_float(f16{static_cast<u16>((bits & 0x80) << 8 | (size == 0x7f ? 0x7e00 : size << 7))}) * 256.0f;
  } else if constexpr (kIsFloat<T>) {
    return bit_cast<T>(bits);
  } else {
    return static_cast<T>(bits);
  }
}

template <class T>
CAM_DEVICE Bits<sizeof(T)> to_bits(ValueOf<T> x) {
  if constexpr (kIsFloat16<T>) {
    return static_cast<u16>(pack(T{}, x, 0.0f));
  } else if constexpr (kSameType<T, e5m2>) {
    // A cast has already saturated; an infinity here was loaded or bit-cast, and stays one.
    return encode_float8<2, 15, 57344>(x) + (fabsf(x) == infinity() ? 1 : 0);
  } else if constexpr (kSameType<T, e4m3>) {
#ifdef CAM_HAS_FP8
    return static_cast<u8>(pack_e4m3(x, 0.0f));
#else
    return encode_float8<3, 7, 448>(x);
#endif
  } else if constexpr (kIsFloat<T>) {
    return bit_cast<Bits<sizeof(T)>>(x);
  } else {
    return static_cast<Bits<sizeof(T)>>(x);
  }
}

// N stored elements in whole registers. Indexing gives an element's value.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Packed {
  using Word = Bits < sizeof(T) == 8 ? 8 : sizeof(T) * N<4 ? sizeof(T) * N : 4>;
  static constexpr int kPerWord = sizeof(Word) / sizeof(T);
  static constexpr int kWords = N / kPerWord;

  Word words[kWords];

  CAM_DEVICE ValueOf<T> operator[](int i) const {
    return from_bits<T>(static_cast<Bits<sizeof(T)>>(words[i / kPerWord] >> i % kPerWord * 8 * sizeof(T)));
  }
};

template <class T, int N>
CAM_DEVICE Packed<T, N> packed_from(const ValueOf<T> (&values)[N]) {
  using Result = Packed<T, N>;
  Result result{};
  if constexpr (kIsFloat16<T> && N > 1) {
    CAM_UNROLL
    for (int i = 0; i < N / 2; ++i) result.words[i] = pack(T{}, values[2 * i], values[2 * i + 1]);
#ifdef CAM_HAS_FP8
  } else if constexpr (kSameType<T, e4m3> && N > 1) {
    CAM_UNROLL
    for (int i = 0; i < N / 2; ++i)
      result.words[i / 2] |= u32{pack_e4m3(values[2 * i], values[2 * i + 1])} << i % 2 * 16;
#endif
  } else {
    CAM_UNROLL
    for (int i = 0; i < N; ++i) {
      const typename Result::Word bits = to_bits<T>(values[i]);
      result.words[i / Result::kPerWord] |= bits << i % Result::kPerWord * 8 * sizeof(T);
    }
  }
  return result;
}

template <class T, class... Values>
CAM_DEVICE Packed<T, sizeof...(Values)> packed(Values... values) {
  const ValueOf<T> array[] = {static_cast<ValueOf<T>>(values)...};
  return packed_from<T>(array);
}

template <class Byte, class... Values>
CAM_DEVICE Packed<Byte, sizeof...(Values)> saturated_bytes(Values... values) {
  const int array[] = {values..., 0, 0, 0};
  Packed<Byte, sizeof...(Values)> result;
  CAM_UNROLL
  for (int i = 0; i < result.kWords; ++i) {
    const int* four = array + 4 * i;
    result.words[i] =
        kIsSigned<Byte> ? pack_i8(four[0], four[1], four[2], four[3]) : pack_u8(four[0], four[1], four[2], four[3]);
  }
  return result;
}

// In global or shared memory. Gives zeros, and reads nothing, unless `inside`.
template <int N, class T>
CAM_DEVICE Packed<T, N> load_packed(const T* from, bool inside = true) {
  Packed<T, N> result{};
  if (inside) result = *reinterpret_cast<const Packed<T, N>*>(from);
  return result;
}

template <class T, int N>
CAM_DEVICE void store_packed(T* to, const Packed<T, N>& values) {
  *reinterpret_cast<Packed<T, N>*>(to) = values;
}

template <class T>
CAM_DEVICE ValueOf<T> load_value(const T* from, bool inside = true) {
  return load_packed<1>(from, inside)[0];
}

template <class T, class Value>
CAM_DEVICE void store_value(T* to, Value value) {
  store_packed(to, packed<T>(value));
}

// Whether a weight of a convolution that has gaps is one.
template <class T>
CAM_DEVICE bool is_gap(T weight) {
  return bit_cast<Bits<sizeof(T)>>(weight) == Bits<sizeof(T)>{1} << (8 * sizeof(T) - 1);
}

// For sm_61 and sm_62, NVRTC gives 1 for `x < 0 ? 7 : 0` and for `x >> 63 & 7` in 64 bits: it extracts a field of bits
// and forgets the sign. So an integer's comparison or shift is hidden from its optimiser there.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
template <class Operand, class T>
CAM_DEVICE T hidden(T result) {
  if constexpr (!kIsFloat<Operand> && kIsSigned<Operand>) {
    i64 bits = result;
    asm("" : "+l"(bits));
    return static_cast<T>(bits);
  }
  return result;
}
#define CAM_HIDDEN(Operand, result) hidden<Operand>(result)
#else
#define CAM_HIDDEN(Operand, result) (result)
#endif

// ---- Indices

template <class T>
CAM_DEVICE T floor_divide(T a, T b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

CAM_DEVICE i64 from_start(i64 index, i64 size) { return CAM_HIDDEN(i64, index < 0) ? index + size : index; }

// ---- Each ir::Scalar, under the name that the IR prints

namespace scalar {

// For at most 22 bits. The conversion instruction for narrow integers runs at a quarter of the rate of these two.
CAM_DEVICE float small_to_float(int x) { return bit_cast<float>(0x4b400000 + x) - 12582912.0f; }

template <class To, class From>
CAM_DEVICE ValueOf<To> cast(From x) {
  if constexpr (kSameType<To, e5m2>) {
    return from_bits<To>(encode_float8<2, 15, 57344>(static_cast<float>(x)));
  } else if constexpr (kIsFloat16<To> || kIsFloat8<To>) {
    return from_bits<To>(to_bits<To>(static_cast<float>(x)));
  } else if constexpr (kSameType<To, float> && (kSameType<From, i8> || kSameType<From, u8>)) {
    return small_to_float(x);
  } else if constexpr (kIsFloat<From> && !kIsFloat<To> && !kSameType<To, bool>) {
    if (x != x) return 0;
    if (x >= static_cast<From>(highest<To>())) return highest<To>();
    return x <= static_cast<From>(lowest<To>()) ? lowest<To>() : static_cast<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

template <class To, class From>
CAM_DEVICE ValueOf<To> bitcast(ValueOf<From> x) {
  return from_bits<To>(to_bits<From>(x));
}

#define CAM_SCALAR(signature, ...) \
  template <class T>               \
  CAM_DEVICE signature {           \
    return __VA_ARGS__;            \
  }
#define CAM_BY_KIND(signature, of_float, of_integer) \
  template <class T>                                 \
  CAM_DEVICE signature {                             \
    if constexpr (kIsFloat<T>) {                     \
      return of_float;                               \
    } else {                                         \
      return of_integer;                             \
    }                                                \
  }
#define CAM_LIBRARY(name, function)                       \
  template <class T>                                      \
  CAM_DEVICE T name(T x) {                                \
    if constexpr (kSameType<T, float>) {                  \
      return ::function##f(x);                            \
    } else {                                              \
      return cast<T>(::function(static_cast<double>(x))); \
    }                                                     \
  }

CAM_LIBRARY(sqrt, sqrt)
CAM_LIBRARY(exp, exp)
CAM_LIBRARY(log, log)
CAM_LIBRARY(sin, sin)
CAM_LIBRARY(cos, cos)
CAM_LIBRARY(tan, tan)
CAM_LIBRARY(asin, asin)
CAM_LIBRARY(acos, acos)
CAM_LIBRARY(atan, atan)
CAM_LIBRARY(sinh, sinh)
CAM_LIBRARY(cosh, cosh)
CAM_LIBRARY(tanh, tanh)
CAM_LIBRARY(asinh, asinh)
CAM_LIBRARY(acosh, acosh)
CAM_LIBRARY(atanh, atanh)
CAM_LIBRARY(erf, erf)
CAM_LIBRARY(log_of_one_plus, log1p)
CAM_LIBRARY(float_abs, fabs)
CAM_LIBRARY(float_floor, floor)
CAM_LIBRARY(float_ceil, ceil)
CAM_LIBRARY(float_round, rint)

template <class T>
CAM_DEVICE T min(T a, T b) {
  if constexpr (kSameType<T, float>) return min_or_nan(a, b);
  return a < b || a != a ? a : b;
}

template <class T>
CAM_DEVICE T max(T a, T b) {
  if constexpr (kSameType<T, float>) return max_or_nan(a, b);
  return a > b || a != a ? a : b;
}

template <class T>
CAM_DEVICE T integer_power(T base, T exponent) {
  if (kIsSigned<T> && exponent < T{} && base != T{1} && base != static_cast<T>(-1)) return 0;
  Wrapping<T> result = 1;
  Wrapping<T> square = base;
  for (Wrapping<T> bits = exponent; bits != 0; bits /= 2, square *= square) {
    if (bits % 2 != 0) result *= square;
  }
  return result;
}

// By 0 and by -1, which traps on the lowest integer, a quotient is a product.
CAM_SCALAR(bool is_trivial_divisor(T b), b == 0 || (kIsSigned<T> && b == static_cast<T>(-1)))
CAM_SCALAR(bool is_short_shift(T b), static_cast<u64>(b) < 8 * sizeof(T))

CAM_SCALAR(T add(T a, T b), static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b))
CAM_SCALAR(T sub(T a, T b), static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b))
CAM_SCALAR(T mul(T a, T b), static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b))
CAM_BY_KIND(T neg(T x), -x, sub<T>(0, x))
CAM_BY_KIND(T abs(T x), float_abs(x), x > 0 ? x : neg(x))
CAM_BY_KIND(T floor(T x), float_floor(x), x)
CAM_BY_KIND(T ceil(T x), float_ceil(x), x)
CAM_BY_KIND(T round(T x), float_round(x), x)
CAM_BY_KIND(T div(T a, T b), a / b, is_trivial_divisor(b) ? mul(a, b) : a / b)
CAM_BY_KIND(T rem(T a, T b), sizeof(T) == 4 ? ::fmodf(a, b) : ::fmod(1.0 * a, 1.0 * b),
            is_trivial_divisor(b) ? 0 : a % b)
CAM_BY_KIND(T pow(T a, T b), sizeof(T) == 4 ? ::powf(a, b) : ::pow(1.0 * a, 1.0 * b), integer_power(a, b))

template <class T>
CAM_DEVICE T mod(T a, T b) {
  const T rest = rem(a, b);
  return rest != 0 && (rest > 0) != (b > 0) ? add(rest, b) : rest;
}

CAM_SCALAR(T sign(T x), x > 0 ? T{1} : x == 0 || x != x ? x : static_cast<T>(-1))
CAM_SCALAR(T rsqrt(T x), div<T>(1, sqrt(x)))
CAM_SCALAR(T relu(T x), max<T>(x, 0))
CAM_SCALAR(T clamp(T x, T low, T high), min(max(x, low), high))
CAM_SCALAR(T select(bool condition, T a, T b), condition ? a : b)
CAM_SCALAR(T sigmoid(T x), div<T>(1, 1 + exp(neg(x))))
CAM_SCALAR(T silu(T x), div<T>(x, 1 + exp(neg(x))))
CAM_SCALAR(T gelu(T x), x / 2 * (1 + erf<T>(x * static_cast<T>(0.70710678118654752))))
CAM_SCALAR(T gelu_tanh(T x),
           x* sigmoid<T>(static_cast<T>(1.5957691216057307) * (x + static_cast<T>(0.044715) * x * x * x)))
CAM_SCALAR(T hard_swish(T x), x* clamp<T>(x* static_cast<T>(1.0 / 6) + static_cast<T>(0.5), 0, 1))
CAM_SCALAR(T softplus(T x), relu(x) + log_of_one_plus(exp(neg(abs(x)))))
CAM_SCALAR(T bit_not(T x), x ^ static_cast<T>(-1))
CAM_SCALAR(T bit_and(T a, T b), a& b)
CAM_SCALAR(T bit_or(T a, T b), a | b)
CAM_SCALAR(T bit_xor(T a, T b), a ^ b)
CAM_SCALAR(T shift_left(T a, T b), is_short_shift(b) ? static_cast<Wrapping<T>>(a) << b : 0)
CAM_SCALAR(T shift_right(T a, T b), CAM_HIDDEN(T, is_short_shift(b) ? a >> b : a >> (8 * sizeof(T) - 1) >> 1))
CAM_SCALAR(bool is_nan(T x), x != x)
CAM_SCALAR(bool equal(T a, T b), a == b)
CAM_SCALAR(bool less(T a, T b), CAM_HIDDEN(T, a < b))
CAM_SCALAR(bool less_equal(T a, T b), CAM_HIDDEN(T, a <= b))

#undef CAM_SCALAR
#undef CAM_BY_KIND
#undef CAM_LIBRARY
#undef CAM_HIDDEN

// For a type of at most 16 bits, which whoever stores it must saturate to.
CAM_DEVICE int quantize_unsaturated(float x, float scale, int zero_point) {
  const int steps = round_to_int(x / scale);
  return zero_point == 0 ? steps : x != x ? 0 : clamp(steps, -(1 << 20), 1 << 20) + zero_point;
}

template <class To, class X, class Scale>
CAM_DEVICE ValueOf<To> quantize(X x, Scale scale, ValueOf<To> zero_point) {
  if constexpr (kIsFloat<To>) {
    return cast<To>(x / scale);
  } else if constexpr (sizeof(To) <= 2 && kSameType<decltype(x / scale), float>) {
    return clamp<int>(quantize_unsaturated(x, scale, zero_point), lowest<To>(), highest<To>());
  } else {
    return cast<To>(round(x / scale) + zero_point);
  }
}

template <class To, class Q, class Scale>
CAM_DEVICE To dequantize(Q q, Scale scale, Q zero_point) {
  if constexpr (sizeof(Q) < 4) {
    return static_cast<To>(small_to_float(q - zero_point)) * scale;
  } else {
    return static_cast<To>(static_cast<Choose<kIsFloat<Q>, Q, i64>>(q) - zero_point) * scale;
  }
}

// ---- Approximations, for results that are rounded to 16 bits or fewer

constexpr float kLog2E = 1.44269504f;

CAM_DEVICE float fast_exp(float x) { return fast_exp2(x * kLog2E); }
CAM_DEVICE float fast_tanh(float x) { return ::fast_tanh(x); }
CAM_DEVICE float fast_rsqrt(float x) { return ::fast_rsqrt(x); }
CAM_DEVICE float fast_div(float a, float b) { return a * fast_reciprocal(b); }
// Not through tanh, whose absolute error would swamp small results.
CAM_DEVICE float fast_sigmoid(float x) { return fast_reciprocal(1.0f + fast_exp2(x * -kLog2E)); }

CAM_DEVICE float gated_by_tanh(float x, float argument) {
  const float half = 0.5f * x;
  return fmaf(half, ::fast_tanh(argument), half);
}
CAM_DEVICE float fast_silu(float x) { return gated_by_tanh(x, 0.5f * x); }
CAM_DEVICE float fast_gelu_tanh(float x) { return gated_by_tanh(x, x * fmaf(x * x, 0.0356774081f, 0.797884561f)); }
// A minimax fit, within 4e-5 of the erf form. The polynomial turns down beyond 7, where tanh is already 1.
CAM_DEVICE float fast_gelu(float x) {
  const float square = fminf(x * x, 49.0f);
  return gated_by_tanh(x, x * fmaf(fmaf(square, -3.57118412e-4f, 0.0370388850f), square, 0.797472528f));
}

// These keep their relative accuracy in the negative tail. The polynomial is a minimax fit to log2 of the normal
// distribution's tail, which it gives within 4e-6 up to 4 and 4e-5 up to 6.5, and it only falls from there.
CAM_DEVICE float narrow_gelu(float x) {
  const float a = fabsf(x);
  const float high = fmaf(fmaf(fmaf(-1.77456333e-6f, a, 6.0521331e-5f), a, -9.23202778e-4f), a, 8.48402698e-3f);
  const float tail =
      fast_exp2(fmaf(fmaf(fmaf(fmaf(high, a, -0.0539215558f), a, -0.458492851f), a, -1.15124349f), a, -0.999995615f));
  return x * (x < 0 ? tail : 1 - tail);
}
CAM_DEVICE float narrow_gelu_tanh(float x) { return x * fast_sigmoid(x * fmaf(x * x, 0.0713548163f, 1.59576912f)); }

}  // namespace scalar
