// Memory, threads and conversions. The emulator never runs these bodies, so keep them free of logic.
#ifdef ONE_BLOCK_IS_ENOUGH  // else the compiler may spill registers to fit more blocks on a multiprocessor
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads, 1)
#else
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#endif
#define DEVICE __device__ __forceinline__

template <class T> DEVICE T read(const T* place) { return *place; }
template <class T> DEVICE void write(T* place, T value) { *place = value; }
// For a word of which only some bytes are kept. The others may lie past the buffer, or be another block's to write.
DEVICE u32 read_around(const u32* place) { return *place; }
// For what another block has written during this launch.
template <class T> DEVICE T read_fresh(const T* place) { return __ldcg(place); }

DEVICE u8* shared_memory() {
  extern __shared__ __align__(1024) u8 dynamic_shared[];
  return dynamic_shared;
}
template <class T> DEVICE T read_shared(u32 offset) { return *(const T*)(shared_memory() + offset); }
template <class T> DEVICE void write_shared(u32 offset, T value) { *(T*)(shared_memory() + offset) = value; }

template <class T> DEVICE T shuffle_xor(T value, int lanes) { return __shfl_xor_sync(~0u, value, lanes); }

// Hides where a value came from, which would tempt the compiler to compute with it in 64 bits.
DEVICE u32 opaque(u32 value) {
  asm("" : "+r"(value));
  return value;
}

// From sm_90 on, NVRTC 12.9 and 13.0 drop an operand's negation when they fuse two minima or maxima into VIMNMX3. They
// see through a move, but not through a permutation that leaves each byte in place.
DEVICE i32 materialized(i32 value) {
#if __CUDA_ARCH__ >= 900
  asm("prmt.b32 %0, %0, 0, 0x3210;" : "+r"(value));
#endif
  return value;
}
// NVRTC also folds a negation into LEA.HI, which adds a value shifted right. Negating after that shift would be wrong.
DEVICE i32 before_shift(i32 value) {
  asm("prmt.b32 %0, %0, 0, 0x3210;" : "+r"(value));
  return value;
}
// Only 32 bits are fused, so it is enough that the compiler cannot narrow these.
DEVICE i64 materialized(i64 value) {
  asm("" : "+l"(value));
  return value;
}

DEVICE i32 to_half(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
DEVICE float from_half(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
