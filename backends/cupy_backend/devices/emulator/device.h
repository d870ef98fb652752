// The twin of cuda/templates/device.cuh, and the CUDA built-ins of kernels. System headers would slow every build.
#define KERNEL(threads) static void
#define DEVICE inline
#define threadIdx (runtime->thread)
#define blockIdx (runtime->block)
#define __syncthreads() runtime->synchronize(__LINE__)
#define memcpy __builtin_memcpy

static const Runtime* runtime;

template <class T> inline T read(const T* place) {
  return runtime->check_global(place, sizeof(T), Access::READ), *place;
}
inline u32 read_around(const u32* place) { return runtime->check_global(place, 4, Access::READ_AROUND), *place; }
template <class T> inline void write(T* place, T value) {
  runtime->check_global(place, sizeof(T), Access::WRITE), *place = value;
}
template <class T> inline T read_fresh(const T* place) { return read(place); }
template <class T> inline T read_shared(u32 offset) { return *(const T*)runtime->read_shared(offset, sizeof(T)); }
template <class T> inline void write_shared(u32 offset, T value) {
  *(T*)runtime->write_shared(offset, sizeof(T)) = value;
}

template <class To, class From> inline To same_bits(From from) {
  To to = 0;
  memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
  return to;
}
template <class T> inline T shuffle_xor(T value, int lanes) {
  return same_bits<T>(runtime->shuffle_xor(same_bits<u64>(value), lanes));
}

inline void __threadfence() { runtime->fence(); }
inline void atomicMin(u32* place, u32 value) { if (value < read(place)) write(place, value); }
inline u32 atomicInc(u32* place, u32 limit) {
  runtime->signal();
  const u32 old = read(place);
  return write(place, old >= limit ? 0 : old + 1), old;
}

inline u32 opaque(u32 value) { return value; }
inline i32 before_shift(i32 value) { return value; }
template <class T> inline T materialized(T value) { return value; }
inline i32 to_half(float value) { return runtime->to_half(value); }
inline float from_half(u16 bits) { return runtime->from_half(bits); }
inline i32 __float_as_int(float value) { return same_bits<i32>(value); }
inline float __int_as_float(i32 bits) { return same_bits<float>(bits); }
inline i32 __double2int_rz(double x) { return x != x ? 0 : x < -0x1p31 ? -0x1p31 : x >= 0x1p31 ? 0x1p31 - 1 : x; }
inline i32 __float2int_rz(float x) { return __double2int_rz(x); }
inline i32 __clz(i32 value) { return value ? __builtin_clz(value) : 32; }
inline i32 __clzll(i64 value) { return value ? __builtin_clzll(value) : 64; }
inline u32 __byte_perm(u32 low, u32 high, u32 selectors) {
  u32 result = 0;
  for (int at = 0; at < 4; ++at) result |= (((u64)high << 32 | low) >> (selectors >> at * 4 & 7) * 8 & 0xFF) << at * 8;
  return result;
}
// The C library's would give NaN for a signalling NaN.
template <class T> inline T fmin(T a, T b) { return a < b || b != b ? a : b; }
template <class T> inline T fmax(T a, T b) { return a > b || b != b ? a : b; }
#define fminf fmin<float>
#define fmaxf fmax<float>
#define fma __builtin_fma
#define fmaf __builtin_fmaf
#define fabs __builtin_fabs
#define fabsf __builtin_fabsf
#define sqrt __builtin_sqrt
#define sqrtf __builtin_sqrtf
#define floor __builtin_floor
#define floorf __builtin_floorf
#define ceil __builtin_ceil
#define ceilf __builtin_ceilf
#define rint __builtin_rint
#define rintf __builtin_rintf
