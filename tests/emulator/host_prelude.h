// The host twin of src/cuda/kernels/prelude.cuh, which includes it after defining its types.
#pragma once

#include "primitives.h"

#define CAM_DEVICE inline
#define CAM_PASTE_EXPANDED(a, b) a##b
#define CAM_PASTE(a, b) CAM_PASTE_EXPANDED(a, b)
#define CAM_EXPORTED extern "C" __attribute__((visibility("default")))
#define CAM_KERNEL(threads, blocks)                                      \
  CAM_EXPORTED const int CAM_PASTE(emu_bound_, __COUNTER__) = (threads); \
  static void
#define CAM_PARAMS const
#define CAM_UNROLL
#define CAM_NO_UNROLL
#define memcpy __builtin_memcpy

// The emulator appends this, with the name of the kernel to be launched.
template <class Params>
Params parameters_of(void (*)(Params));
#define CAM_EMULATED_ENTRY(name)                                            \
  CAM_EXPORTED const int emu_parameter_bytes = sizeof(parameters_of(name)); \
  CAM_EXPORTED void emu_entry(const decltype(parameters_of(name))* parameters) { name(*parameters); }

// ---- CUDA's built-in mathematics

#define CAM_MATH_1(name)                                           \
  inline float name##f(float x) { return __builtin_##name##f(x); } \
  inline float name(float x) { return __builtin_##name##f(x); }    \
  inline double name(double x) { return __builtin_##name(x); }
#define CAM_MATH_2(name)                                                       \
  inline float name##f(float x, float y) { return __builtin_##name##f(x, y); } \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); }    \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
// clang-format off
CAM_MATH_1(fabs) CAM_MATH_1(floor) CAM_MATH_1(ceil) CAM_MATH_1(trunc) CAM_MATH_1(rint) CAM_MATH_1(nearbyint)
CAM_MATH_1(round) CAM_MATH_1(sqrt) CAM_MATH_1(cbrt) CAM_MATH_1(exp) CAM_MATH_1(exp2) CAM_MATH_1(expm1) CAM_MATH_1(log)
CAM_MATH_1(log2) CAM_MATH_1(log10) CAM_MATH_1(log1p) CAM_MATH_1(sin) CAM_MATH_1(cos) CAM_MATH_1(tan) CAM_MATH_1(asin)
CAM_MATH_1(acos) CAM_MATH_1(atan) CAM_MATH_1(sinh) CAM_MATH_1(cosh) CAM_MATH_1(tanh) CAM_MATH_1(asinh)
CAM_MATH_1(acosh) CAM_MATH_1(atanh) CAM_MATH_1(erf) CAM_MATH_1(erfc)
CAM_MATH_2(fmin) CAM_MATH_2(fmax) CAM_MATH_2(fmod) CAM_MATH_2(pow) CAM_MATH_2(atan2) CAM_MATH_2(copysign)
#undef CAM_MATH_1
#undef CAM_MATH_2
inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
// clang-format on
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline float ldexpf(float x, int exponent) { return __builtin_ldexpf(x, exponent); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline bool isnan(double x) { return __builtin_isnan(x); }
inline bool isinf(double x) { return __builtin_isinf(x); }
inline bool isfinite(double x) { return __builtin_isfinite(x); }
inline bool signbit(double x) { return __builtin_signbit(x); }
template <class T>
T abs(T x) {
  return x < 0 ? -x : x;
}
template <class A, class B>
auto min(A a, B b) -> decltype(a + b) {
  return b < a || a != a ? b : a;
}
template <class A, class B>
auto max(A a, B b) -> decltype(a + b) {
  return a < b || a != a ? b : a;
}

// ---- Place in the grid, and dependent launch

inline int thread_index() { return emu_place.thread; }
inline int block_x() { return emu_place.block[0]; }
inline int block_y() { return emu_place.block[1]; }
inline int grid_x() { return emu_place.grid[0]; }
inline void release_dependents() {}
inline void wait_for_dependencies() { emu_wait_for_dependencies(); }
__attribute__((no_sanitize_address, noinline)) inline int load_settled(const int* word) { return *word; }

// ---- Threads together

inline void sync_block() { emu_barrier(0, 0, true); }
inline void sync_warp() { emu_sync_warp(); }
inline void named_barrier_sync(int id, int threads) { emu_barrier(id, threads, true); }
inline void named_barrier_arrive(int id, int threads) { emu_barrier(id, threads, false); }
inline u32 shuffle_bits(u32 value, int lane) { return emu_shuffle(value, lane & 31); }
inline u32 shuffle_xor_bits(u32 value, int mask) { return emu_shuffle(value, (emu_place.thread ^ mask) & 31); }
inline u32 warp_ballot(bool vote) { return emu_ballot(vote); }
inline u32 warp_sum(u32 x) {
  for (int mask = 1; mask < 32; mask *= 2) x += shuffle_xor_bits(x, mask);
  return x;
}
inline void fence_device() {}
inline u32 atomic_add(u32* place, u32 amount) { return (*place += amount) - amount; }
inline u32 count_arrival(u32* place) { return atomic_add(place, 1); }
inline void atomic_add(u64* place, u64 amount) { *place += amount; }
inline void atomic_max(u32* place, u32 value) { *place = *place < value ? value : *place; }
inline void atomic_or(u32* place, u32 bits) { *place |= bits; }

// ---- Arithmetic and conversions

inline u32 multiply_high(u32 a, u32 b) { return static_cast<u64>(a) * b >> 32; }
inline int count_ones(u32 bits) { return __builtin_popcount(bits); }

inline float flush_subnormal(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }
inline float fast_exp2(float x) { return flush_subnormal(exp2f(x)); }
inline float fast_log2(float x) { return log2f(flush_subnormal(x)); }
inline float fast_reciprocal(float x) { return flush_subnormal(1 / flush_subnormal(x)); }
inline float fast_rsqrt(float x) { return rsqrtf(flush_subnormal(x)); }
inline float fast_tanh(float x) { return tanhf(x); }
inline float max_or_nan(float a, float b) { return a != a || a > b ? a : b; }
inline float min_or_nan(float a, float b) { return a != a || a < b ? a : b; }
inline float rounded_product(float a, float b) { return a * b; }
inline double rounded_product(double a, double b) { return a * b; }

inline float to_float(f16 x) { return emu_from_f16(x.bits); }
inline u32 pack_f16(float first, float second) { return emu_to_f16(first) | u32{emu_to_f16(second)} << 16; }
inline u32 pack_bf16(float first, float second) { return emu_to_bf16(first) | u32{emu_to_bf16(second)} << 16; }
inline u32 and_or(u32 a, u32 mask, u32 bits) { return (a & mask) | bits; }
inline u32 permute_bytes(u32 low, u32 high, u32 selector) {
  const u64 bytes = u64{high} << 32 | low;
  u32 y = 0;
  for (int i = 0; i < 4; ++i) y |= static_cast<u32>(bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return y;
}
inline u32 fma_pairs(f16, u32 a, u32 b, u32 c) {
  const auto half = [&](int at) { return fmaf(emu_from_f16(a >> at), emu_from_f16(b >> at), emu_from_f16(c >> at)); };
  return pack_f16(half(0), half(16));
}
inline u32 fma_pairs(bf16, u32 a, u32 b, u32 c) {
  const auto high = [](u32 pair) { return __builtin_bit_cast(float, pair & 0xffff0000); };
  return pack_bf16(fmaf(high(a << 16), high(b << 16), high(c << 16)), fmaf(high(a), high(b), high(c)));
}
inline u32 round_to_tf32(u32 bits) { return (bits & 0x7f800000) == 0x7f800000 ? bits : (bits + 0x1000) & ~0x1fffu; }
inline u32 saturated_byte(int x) { return static_cast<u8>(min(max(x, -128), 127)); }
inline u32 pack_u8(int first, int second, int third, int fourth) {
  const auto byte = [](int x) { return static_cast<u32>(min(max(x, 0), 255)); };
  return byte(first) | byte(second) << 8 | byte(third) << 16 | byte(fourth) << 24;
}
inline u32 pack_i8(int first, int second, int third, int fourth) {
  return saturated_byte(first) | saturated_byte(second) << 8 | saturated_byte(third) << 16 |
         saturated_byte(fourth) << 24;
}
inline int round_to_int(float x) {
  return x != x ? 0 : static_cast<int>(min(max(rint(double{x}), -0x1p31), 0x1p31 - 1));
}

#if CAM_ARCH >= 890
#define CAM_HAS_FP8 1
inline u16 pack_e4m3(float first, float second) { return emu_to_e4m3(first) | emu_to_e4m3(second) << 8; }
#endif

// ---- Memory

inline u8* shared_memory() { return emu_place.shared; }
inline u32 shared_address(const void* pointer) { return emu_shared_address(pointer); }

template <int kBytes>
void copy_async(u32 shared, const void* global, bool inside) {
  emu_copy_async(shared, global, kBytes, inside);
}
inline void copy_once(u32 shared, const void* global, bool inside) { copy_async<16>(shared, global, inside); }
inline void commit_copies() { emu_commit_copies(); }
template <int kPendingGroups>
void wait_for_copies() {
  emu_wait_for_copies(kPendingGroups);
}

// ---- Warp-level tensor cores

inline void load_matrices(u32 (&r)[4], u32 shared) { emu_load_matrices(r, shared, false); }
inline void load_matrices_transposed(u32 (&r)[4], u32 shared) { emu_load_matrices(r, shared, true); }

constexpr EmuType emulated_type(f16) { return kEmuF16; }
constexpr EmuType emulated_type(bf16) { return kEmuBF16; }
constexpr EmuType emulated_type(tf32) { return kEmuTF32; }
constexpr EmuType emulated_type(i8) { return kEmuI8; }
constexpr EmuType emulated_type(u8) { return kEmuU8; }
#ifdef CAM_HAS_FP8
constexpr EmuType emulated_type(e4m3) { return kEmuE4M3; }
#endif

template <class In, class Sum>
void mma(In type, Sum* d, const u32 (&a)[4], u32 b0, u32 b1) {
  static_assert(kSameType<In, i8> || kSameType<In, u8> ? kSameType<Sum, int> : kSameType<Sum, float>);
  emu_mma(emulated_type(type), d, a, b0, b1);
}

#if CAM_ARCH >= 900

inline void store_matrices(u32 shared, const u32 (&r)[4]) { emu_store_matrices(r, shared, false); }
inline void store_matrices_transposed(u32 shared, const u32 (&r)[4]) { emu_store_matrices(r, shared, true); }

// ---- Hopper: clusters and barriers

inline int cluster_rank() { return emu_place.cluster_rank; }
inline void cluster_arrive() { emu_cluster_arrive(); }
inline void cluster_wait() { emu_cluster_wait(); }
inline u32 remote_address(u32 shared, int rank) { return emu_remote_address(shared, rank); }
inline void store_remote(u32 remote, u32 a, u32 b, u32 c, u32 d, u32 remote_barrier) {
  const u32 words[] = {a, b, c, d};
  emu_store_remote(remote, words, remote_barrier);
}
inline bool elect_one() {
  emu_sync_warp();
  return emu_place.thread % 32 == 0;
}

inline void barrier_init(u32 barrier, int arrivals) { emu_barrier_init(barrier, arrivals); }
inline void fence_barrier_init() {}
inline void barrier_arrive(u32 barrier) { emu_barrier_arrive(barrier, 0, false); }
inline void barrier_arrive_remote(u32 remote_barrier) { emu_barrier_arrive(remote_barrier, 0, true); }
inline void barrier_expect(u32 barrier, int bytes) { emu_barrier_arrive(barrier, bytes, false); }
inline void barrier_wait(u32 barrier, int parity) { emu_barrier_wait(barrier, parity); }

// ---- Hopper: the tensor memory accelerator

inline void prefetch_tensor_map(const TensorMap&) {}
inline void fence_async_proxy() { emu_fence_async_proxy(); }
inline void prefetch_l2_bulk(const void* global, int bytes) { emu_prefetch_bulk(global, bytes); }

template <bool kMulticast = false, int kRank>
void tma_load(u32 shared, const TensorMap& map, u32 barrier, const int (&at)[kRank], u16 blocks = 0) {
  emu_tma_load(shared, &map, barrier, at, kRank, nullptr, kMulticast ? blocks : -1);
}
template <bool kMulticast = false>
void tma_load_im2col(u32 shared, const TensorMap& map, u32 barrier, const int (&at)[4], u16 offset_x, u16 offset_y,
                     u16 blocks = 0) {
  const int offsets[] = {offset_x, offset_y};
  emu_tma_load(shared, &map, barrier, at, 4, offsets, kMulticast ? blocks : -1);
}
template <bool kMulticast = false>
void tma_load_im2col(u32 shared, const TensorMap& map, u32 barrier, const int (&at)[5], u16 offset_x, u16 offset_y,
                     u16 offset_z, u16 blocks = 0) {
  const int offsets[] = {offset_x, offset_y, offset_z};
  emu_tma_load(shared, &map, barrier, at, 5, offsets, kMulticast ? blocks : -1);
}

// ---- Hopper: warpgroup tensor cores. The sums are written by the wait, so they must not move until then.

template <class In, int kColumns, bool kTransposeB, bool kTransposeA = false, class Sum>
void emulated_wgmma(Sum* d, u64 a_descriptor, u64 b_descriptor, bool accumulate) {
  emu_wgmma(emulated_type(In{}), kColumns, kTransposeA, kTransposeB, d, nullptr, a_descriptor, b_descriptor,
            accumulate);
}
template <class In, int kColumns, bool kTransposeB, class Sum>
void emulated_wgmma(Sum* d, const u32* a, u64 b_descriptor, bool accumulate) {
  emu_wgmma(emulated_type(In{}), kColumns, false, kTransposeB, d, a, 0, b_descriptor, accumulate);
}
inline void wgmma_fence() { emu_wgmma_fence(); }
inline void wgmma_commit() { emu_wgmma_commit(); }
template <int kPendingGroups>
void wgmma_wait() {
  emu_wgmma_wait(kPendingGroups);
}
inline void pin(float&) {}
inline void pin(int&) {}
inline void pin(u32&) {}

template <int kRegisters>
void grow_registers() {
  static_assert(kRegisters % 8 == 0 && kRegisters >= 24 && kRegisters <= 256);
}
template <int kRegisters>
void shrink_registers() {
  grow_registers<kRegisters>();
}

#endif  // CAM_ARCH >= 900
