// What every kernel is written over, in place of the toolkit's headers. All inline PTX is here, except the text of
// each wgmma, whose operand list the host generates. Under CAM_EMULATED the tests' host twins replace the PTX.
//
// A kernel is `CAM_KERNEL(threads, blocks an SM) name(CAM_PARAMS Params p)`. It uses dynamic shared memory only, and
// may call CUDA's built-in functions of <cmath>. A shared address is a 32-bit offset, as shared_address() gives it.
//
// CAM_ARCH says whose instructions a kernel may use: 800 for sm_80. Where an older GPU lacks one, its primitive is made
// of others.
#pragma once

#ifndef CAM_ARCH
#define CAM_ARCH __CUDA_ARCH__
#endif

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

// Storage formats. Arithmetic is done on the float that to_float() gives.
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
struct e4m3 {
  u8 bits;
};
struct e5m2 {
  u8 bits;
};
struct tf32 {  // A float, of which the tensor cores read the top 19 bits.
  u32 bits;
};

// N elements that are loaded or stored in one access, or in several of 16 bytes.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T at[N];
};

struct alignas(128) TensorMap {
  u64 opaque[16];
};

// For 0 <= n < 2^31, n / value is (mulhi(n, multiplier) + n) >> shift, where shift = ceil(log2(value)) and
// multiplier = floor(2^32 * (2^shift - value) / value) + 1. The host gives a value of 0 as 1.
struct Divisor {
  u32 value, multiplier, shift;
};

// Constants that later kernels will read.
struct Prefetch {
  const char* start;
  u64 bytes;
};

template <class A, class B>
constexpr bool kSameType = false;
template <class A>
constexpr bool kSameType<A, A> = true;

#ifdef CAM_EMULATED
#include "host_prelude.h"
#else

#define CAM_DEVICE __device__ __forceinline__
#define CAM_KERNEL(threads, blocks) extern "C" __global__ void __launch_bounds__(threads, blocks)
#if CAM_ARCH >= 700
#define CAM_PARAMS const __grid_constant__
#else
#define CAM_PARAMS const
#endif
#define CAM_UNROLL _Pragma("unroll")
#define CAM_NO_UNROLL _Pragma("unroll 1")

// ---- Place in the grid

CAM_DEVICE int thread_index() { return threadIdx.x; }
CAM_DEVICE int block_x() { return blockIdx.x; }
CAM_DEVICE int block_y() { return blockIdx.y; }
CAM_DEVICE int grid_x() { return gridDim.x; }

// ---- Dependent launch. Before its wait, a kernel reads only constants and writes nothing global.

CAM_DEVICE void release_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

CAM_DEVICE void wait_for_dependencies() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// For a word that is read before the wait: the kernel that wrote it never released its dependents, or it is a guess.
CAM_DEVICE int load_settled(const int* word) {
  int value;
  asm volatile("ld.volatile.global.s32 %0, [%1];" : "=r"(value) : "l"(word));
  return value;
}

// ---- Threads together. Warp-wide functions need all 32 lanes.

CAM_DEVICE void sync_block() { __syncthreads(); }
CAM_DEVICE void sync_warp() { __syncwarp(); }
CAM_DEVICE void named_barrier_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}
CAM_DEVICE void named_barrier_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}
CAM_DEVICE u32 shuffle_bits(u32 value, int lane) { return __shfl_sync(~0u, value, lane); }
CAM_DEVICE u32 shuffle_xor_bits(u32 value, int mask) { return __shfl_xor_sync(~0u, value, mask); }
CAM_DEVICE u32 warp_ballot(bool vote) { return __ballot_sync(~0u, vote); }
CAM_DEVICE u32 warp_sum(u32 x) {
#if CAM_ARCH >= 800
  return __reduce_add_sync(~0u, x);
#else
  for (int mask = 1; mask < 32; mask *= 2) x += shuffle_xor_bits(x, mask);
  return x;
#endif
}
CAM_DEVICE void fence_device() { __threadfence(); }
CAM_DEVICE u32 atomic_add(u32* place, u32 amount) { return atomicAdd(place, amount); }
#if CAM_ARCH >= 700
// Counts an arrival and gives the earlier count. It also orders the accesses before it and after it, as two fences
// would.
CAM_DEVICE u32 count_arrival(u32* place) {
  u32 earlier;
  asm volatile("atom.acq_rel.gpu.add.u32 %0, [%1], 1;" : "=r"(earlier) : "l"(place) : "memory");
  return earlier;
}
#endif
CAM_DEVICE void atomic_add(u64* place, u64 amount) { atomicAdd(place, amount); }
CAM_DEVICE void atomic_max(u32* place, u32 value) { atomicMax(place, value); }
CAM_DEVICE void atomic_or(u32* place, u32 bits) { atomicOr(place, bits); }

// ---- Arithmetic

CAM_DEVICE u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }
CAM_DEVICE int count_ones(u32 bits) { return __popc(bits); }

#define CAM_UNARY(name, instruction)                \
  CAM_DEVICE float name(float x) {                  \
    float y;                                        \
    asm(instruction " %0, %1;" : "=f"(y) : "f"(x)); \
    return y;                                       \
  }
CAM_UNARY(fast_exp2, "ex2.approx.ftz.f32")
CAM_UNARY(fast_log2, "lg2.approx.ftz.f32")
CAM_UNARY(fast_reciprocal, "rcp.approx.ftz.f32")
CAM_UNARY(fast_rsqrt, "rsqrt.approx.ftz.f32")
#if CAM_ARCH >= 750
CAM_UNARY(fast_tanh, "tanh.approx.f32")  // Relative error 2^-11.
#else
CAM_DEVICE float fast_tanh(float x) { return tanhf(x); }
#endif
#undef CAM_UNARY

// Unlike fmaxf and fminf, these pass NaN on.
#if CAM_ARCH >= 800
CAM_DEVICE float max_or_nan(float a, float b) {
  float y;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b));
  return y;
}
CAM_DEVICE float min_or_nan(float a, float b) {
  float y;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b));
  return y;
}
#else
CAM_DEVICE float max_or_nan(float a, float b) { return a != a || b != b ? a + b : fmaxf(a, b); }
CAM_DEVICE float min_or_nan(float a, float b) { return a != a || b != b ? a + b : fminf(a, b); }
#endif

// The compiler never joins these with a later sum, which would skip their rounding.
CAM_DEVICE float rounded_product(float a, float b) { return __fmul_rn(a, b); }
CAM_DEVICE double rounded_product(double a, double b) { return __dmul_rn(a, b); }

// (a & mask) | bits, in one instruction even where both are constants.
CAM_DEVICE u32 and_or(u32 a, u32 mask, u32 bits) {
  u32 y;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(y) : "r"(a), "r"(mask), "r"(bits));
  return y;
}

// Byte i of the result is the one of these eight that digit i of `selector`, from 0 to 7, names.
CAM_DEVICE u32 permute_bytes(u32 low, u32 high, u32 selector) {
  u32 y;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(y) : "r"(low), "r"(high), "r"(selector));
  return y;
}

// a * b + c, on two pairs of 16-bit floats. That of BF16 needs sm_80.
CAM_DEVICE u32 fma_pairs(f16, u32 a, u32 b, u32 c) {
  u32 y;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(y) : "r"(a), "r"(b), "r"(c));
  return y;
}
CAM_DEVICE u32 fma_pairs(bf16, u32 a, u32 b, u32 c) {
  u32 y;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(y) : "r"(a), "r"(b), "r"(c));
  return y;
}

// ---- Conversions, all to nearest even. Packed values have the first in the low bits.

CAM_DEVICE float to_float(f16 x) {
  float y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
  return y;
}
#if CAM_ARCH >= 800
CAM_DEVICE u32 pack_f16(float first, float second) {
  u32 y;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(y) : "f"(second), "f"(first));
  return y;
}
CAM_DEVICE u32 pack_bf16(float first, float second) {
  u32 y;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(y) : "f"(second), "f"(first));
  return y;
}
CAM_DEVICE u32 round_to_tf32(u32 float_bits) {  // Halves go away from zero.
  u32 y;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(y) : "f"(__uint_as_float(float_bits)));
  return y;
}
#else
CAM_DEVICE u32 pack_f16(float first, float second) {
  u32 y;
  asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
      : "=r"(y)
      : "f"(first), "f"(second));
  return y;
}
CAM_DEVICE u32 bf16_bits(float x) {
  const u32 bits = __float_as_uint(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
CAM_DEVICE u32 pack_bf16(float first, float second) { return bf16_bits(first) | bf16_bits(second) << 16; }
CAM_DEVICE u32 round_to_tf32(u32 bits) { return (bits & 0x7f800000) == 0x7f800000 ? bits : (bits + 0x1000) & ~0x1fffu; }
#endif

// Four integers, each saturated to a byte.
#if CAM_ARCH >= 720
CAM_DEVICE u32 pack_i8(int first, int second, int third, int fourth) {
  u32 high, y;
  asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, 0;" : "=r"(high) : "r"(fourth), "r"(third));
  asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %3;" : "=r"(y) : "r"(second), "r"(first), "r"(high));
  return y;
}
CAM_DEVICE u32 pack_u8(int first, int second, int third, int fourth) {
  u32 high, y;
  asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;" : "=r"(high) : "r"(fourth), "r"(third));
  asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;" : "=r"(y) : "r"(second), "r"(first), "r"(high));
  return y;
}
#else
template <int kLow>
CAM_DEVICE u32 saturated_byte(int x) {
  return min(max(x, kLow), kLow + 255) & 255;
}
template <int kLow>
CAM_DEVICE u32 pack_bytes(int a, int b, int c, int d) {
  return saturated_byte<kLow>(a) | saturated_byte<kLow>(b) << 8 | saturated_byte<kLow>(c) << 16 |
         saturated_byte<kLow>(d) << 24;
}
CAM_DEVICE u32 pack_i8(int a, int b, int c, int d) { return pack_bytes<-128>(a, b, c, d); }
CAM_DEVICE u32 pack_u8(int a, int b, int c, int d) { return pack_bytes<0>(a, b, c, d); }
#endif
CAM_DEVICE int round_to_int(float x) { return __float2int_rn(x); }  // Saturates; NaN gives 0.

#if CAM_ARCH >= 890
#define CAM_HAS_FP8 1
CAM_DEVICE u16 pack_e4m3(float first, float second) {               // Saturates.
  u16 y;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(y) : "f"(second), "f"(first));
  return y;
}
#endif

// ---- Memory

CAM_DEVICE u8* shared_memory() {  // Aligned to 1024 bytes.
  extern __shared__ __align__(1024) u8 dynamic_shared[];
  return dynamic_shared;
}
CAM_DEVICE u32 shared_address(const void* pointer) { return static_cast<u32>(__cvta_generic_to_shared(pointer)); }

// Copies kBytes (4, 8 or 16) to shared memory, or writes zeros and reads nothing if not `inside`.
#if CAM_ARCH >= 800
template <int kBytes>
CAM_DEVICE void copy_async(u32 shared, const void* global, bool inside) {
  const int size = inside ? kBytes : 0;
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared), "l"(global), "r"(size) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared), "l"(global), "n"(kBytes), "r"(size)
                 : "memory");
  }
}
// As copy_async<16>, but L2 gives these bytes up before any others.
CAM_DEVICE void copy_once(u32 shared, const void* global, bool inside) {
  // ptxas before 13.4 makes an illegal instruction of a hinted copy if part of `shared` is in a uniform register. It
  // cannot take a minimum apart.
  asm("min.u32 %0, %0, 0x7ffffff0;" : "+r"(shared));
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(shared), "l"(global),
               "r"(inside ? 16 : 0), "l"(policy)
               : "memory");
}
CAM_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kPendingGroups>
CAM_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPendingGroups) : "memory");
}
#else
template <int kBytes>
CAM_DEVICE void copy_async(u32 shared, const void* global, bool inside) {
  using Words = Vector<u32, kBytes / 4>;
  *static_cast<Words*>(__cvta_shared_to_generic(shared)) = inside ? *static_cast<const Words*>(global) : Words{};
}
CAM_DEVICE void copy_once(u32 shared, const void* global, bool inside) { copy_async<16>(shared, global, inside); }
CAM_DEVICE void commit_copies() {}
template <int kPendingGroups>
CAM_DEVICE void wait_for_copies() {}
#endif

// ---- Warp-level tensor cores

#if CAM_ARCH >= 750

// Four 8x8 matrices of 16-bit elements. Lanes 8i to 8i+7 give the addresses of matrix i's rows.
CAM_DEVICE void load_matrices(u32 (&r)[4], u32 shared) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(shared)
               : "memory");
}
CAM_DEVICE void load_matrices_transposed(u32 (&r)[4], u32 shared) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(shared)
               : "memory");
}

// d[0..3] += a b, for a 16x8 tile and 32 bytes along K. The first argument selects the factors' type.
#if CAM_ARCH >= 800
#define CAM_MMA(In, Sum, constraint, instruction)                                                \
  CAM_DEVICE void mma(In, Sum* d, const u32(&a)[4], u32 b0, u32 b1) {                            \
    asm("mma.sync.aligned." instruction " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
        : constraint(d[0]), constraint(d[1]), constraint(d[2]), constraint(d[3])                 \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                         \
  }
CAM_MMA(f16, float, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
CAM_MMA(bf16, float, "+f", "m16n8k16.row.col.f32.bf16.bf16.f32")
CAM_MMA(tf32, float, "+f", "m16n8k8.row.col.f32.tf32.tf32.f32")
CAM_MMA(i8, int, "+r", "m16n8k32.row.col.s32.s8.s8.s32")
CAM_MMA(u8, int, "+r", "m16n8k32.row.col.s32.u8.s8.s32")  // Only a is unsigned.
#ifdef CAM_HAS_FP8
CAM_MMA(e4m3, float, "+f", "m16n8k32.row.col.f32.e4m3.e4m3.f32")
#endif
#undef CAM_MMA
#else
// Turing has the same fragments in smaller pieces, and neither BF16 nor TF32.
CAM_DEVICE void mma(f16, float* d, const u32 (&a)[4], u32 b0, u32 b1) {
  CAM_UNROLL
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half == 0 ? b0 : b1));
  }
}
#define CAM_MMA(In, types)                                                                   \
  CAM_DEVICE void mma(In, int* d, const u32(&a)[4], u32 b0, u32 b1) {                        \
    CAM_UNROLL                                                                               \
    for (int i = 0; i < 4; ++i) {                                                            \
      asm("mma.sync.aligned.m8n8k16.row.col.s32." types ".s32 {%0,%1}, {%2}, {%3}, {%0,%1};" \
          : "+r"(d[i % 2 * 2]), "+r"(d[i % 2 * 2 + 1])                                       \
          : "r"(a[i]), "r"(i < 2 ? b0 : b1));                                                \
    }                                                                                        \
  }
CAM_MMA(i8, "s8.s8")
CAM_MMA(u8, "u8.s8")
#undef CAM_MMA
#endif
#endif  // CAM_ARCH >= 750

#if CAM_ARCH >= 900

// ---- From sm_90 on: clusters

CAM_DEVICE int cluster_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}
// Every thread of the cluster that has not exited arrives, and then waits.
CAM_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
CAM_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
// The same place in another block's shared memory.
CAM_DEVICE u32 remote_address(u32 shared, int rank) {
  u32 remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(shared), "r"(rank));
  return remote;
}
// Stores 16 bytes in another block, and counts them on a barrier of that block.
CAM_DEVICE void store_remote(u32 remote, u32 a, u32 b, u32 c, u32 d, u32 remote_barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1,%2,%3,%4}, [%5];" ::"r"(remote),
      "r"(a), "r"(b), "r"(c), "r"(d), "r"(remote_barrier)
      : "memory");
}
// True in one lane of the warp, always the same.
CAM_DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

// ---- From sm_90 on: barriers in shared memory, 8 bytes each

CAM_DEVICE void barrier_init(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
CAM_DEVICE void fence_barrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
CAM_DEVICE void barrier_arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
CAM_DEVICE void barrier_arrive_remote(u32 remote_barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(remote_barrier) : "memory");
}
// Arrives, and makes the phase also wait for `bytes` of asynchronous copies.
CAM_DEVICE void barrier_expect(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
// Waits until the phase of this parity has ended. On a new barrier, parity 1 has.
CAM_DEVICE void barrier_wait(u32 barrier, int parity) {
  asm volatile(
      "{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again;}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// ---- From sm_90 on: the tensor memory accelerator. Coordinates are innermost first.

CAM_DEVICE void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}
// Orders ordinary accesses to shared memory before later ones by TMA or wgmma. A barrier alone does not: a load by TMA
// can overtake an ldmatrix whose result nothing has waited for.
CAM_DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
// `global` and `bytes` are multiples of 16.
CAM_DEVICE void prefetch_l2_bulk(const void* global, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(global), "r"(bytes) : "memory");
}

// sm_120 loads into another block through a call to the driver's code, which the assembler adds to every load that
// might do so. The assemblers before Blackwell's know only that form.
#if __CUDA_ARCH__ >= 1000
#define CAM_OWN_BLOCK "cta"
#else
#define CAM_OWN_BLOCK "cluster"
#endif
#define CAM_TMA(rank, space, mode) \
  "cp.async.bulk.tensor." #rank "d.shared::" space ".global" mode ".mbarrier::complete_tx::bytes"
// A load with kMulticast goes to the same place, and counts on the same barrier, in each block of the mask `blocks`.
#define CAM_TMA_LOAD(rank, mode, coordinates, ...)                                                                   \
  if constexpr (kMulticast) {                                                                                        \
    asm volatile(CAM_TMA(rank, "cluster", mode) ".multicast::cluster [%0], [%1, " coordinates ", %3;" ::"r"(shared), \
                 "l"(&map), "r"(barrier), "h"(blocks), __VA_ARGS__                                                   \
                 : "memory");                                                                                        \
  } else {                                                                                                           \
    asm volatile(CAM_TMA(rank, CAM_OWN_BLOCK, mode) " [%0], [%1, " coordinates ";" ::"r"(shared), "l"(&map),         \
                 "r"(barrier), "h"(blocks), __VA_ARGS__                                                              \
                 : "memory");                                                                                        \
  }

template <bool kMulticast = false, int kRank>
CAM_DEVICE void tma_load(u32 shared, const TensorMap& map, u32 barrier, const int (&at)[kRank], u16 blocks = 0) {
  if constexpr (kRank == 2) {
    CAM_TMA_LOAD(2, "", "{%4,%5}], [%2]", "r"(at[0]), "r"(at[1]))
  } else if constexpr (kRank == 3) {
    CAM_TMA_LOAD(3, "", "{%4,%5,%6}], [%2]", "r"(at[0]), "r"(at[1]), "r"(at[2]))
  } else if constexpr (kRank == 4) {
    CAM_TMA_LOAD(4, "", "{%4,%5,%6,%7}], [%2]", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]))
  } else {
    CAM_TMA_LOAD(5, "", "{%4,%5,%6,%7,%8}], [%2]", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]))
  }
}

// `at` is (channel, x, y, perhaps z, image) of the first pixel's window; the offsets select the tap.
template <bool kMulticast = false>
CAM_DEVICE void tma_load_im2col(u32 shared, const TensorMap& map, u32 barrier, const int (&at)[4], u16 offset_x,
                                u16 offset_y, u16 blocks = 0) {
  CAM_TMA_LOAD(4, ".im2col", "{%4,%5,%6,%7}], [%2], {%8,%9}", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),
               "h"(offset_x), "h"(offset_y))
}
template <bool kMulticast = false>
CAM_DEVICE void tma_load_im2col(u32 shared, const TensorMap& map, u32 barrier, const int (&at)[5], u16 offset_x,
                                u16 offset_y, u16 offset_z, u16 blocks = 0) {
  CAM_TMA_LOAD(5, ".im2col", "{%4,%5,%6,%7,%8}], [%2], {%9,%10,%11}", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),
               "r"(at[4]), "h"(offset_x), "h"(offset_y), "h"(offset_z))
}
#undef CAM_TMA_LOAD
#undef CAM_TMA
#undef CAM_OWN_BLOCK

#endif  // CAM_ARCH >= 900
#if CAM_ARCH == 900

// ---- Hopper: warpgroup tensor cores
//
// Generated source defines each wgmma that it needs, for 64 rows, N columns and 32 bytes along K. Under
// CAM_EMULATED these call, with A from shared memory or from four registers:
//   emulated_wgmma<In, N, kTransposeB, kTransposeA>(Sum* d, u64 a_descriptor, u64 b_descriptor, bool accumulate)
//   emulated_wgmma<In, N, kTransposeB>(Sum* d, const u32* a, u64 b_descriptor, bool accumulate)

CAM_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
CAM_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPendingGroups>
CAM_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPendingGroups) : "memory");
}
// Keeps the compiler from moving uses of a register across this point, since wgmma writes it asynchronously.
CAM_DEVICE void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
CAM_DEVICE void pin(int& value) { asm volatile("" : "+r"(value)::"memory"); }
CAM_DEVICE void pin(u32& value) { asm volatile("" : "+r"(value)::"memory"); }

template <int kRegisters>
CAM_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
CAM_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

#endif  // CAM_ARCH == 900
#endif  // CAM_EMULATED

// ---- Plain C++ over the primitives

template <class To, class From>
CAM_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

CAM_DEVICE float infinity() { return bit_cast<float>(0x7f800000u); }

CAM_DEVICE u32 divide(u32 n, const Divisor& divisor) {
  return (multiply_high(n, divisor.multiplier) + n) >> divisor.shift;
}

CAM_DEVICE float to_float(float x) { return x; }
CAM_DEVICE float to_float(bf16 x) { return bit_cast<float>(static_cast<u32>(x.bits) << 16); }
CAM_DEVICE u32 pack(f16, float first, float second) { return pack_f16(first, second); }
CAM_DEVICE u32 pack(bf16, float first, float second) { return pack_bf16(first, second); }

// For any type of 4 or 8 bytes.
template <class T>
CAM_DEVICE T shuffle(T value, int lane) {
  auto words = bit_cast<Vector<u32, sizeof(T) / 4>>(value);
  for (u32& word : words.at) word = shuffle_bits(word, lane);
  return bit_cast<T>(words);
}
template <class T>
CAM_DEVICE T shuffle_xor(T value, int mask) {
  auto words = bit_cast<Vector<u32, sizeof(T) / 4>>(value);
  for (u32& word : words.at) word = shuffle_xor_bits(word, mask);
  return bit_cast<T>(words);
}
