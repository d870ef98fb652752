// The twin of cuda/templates/tensor_cores.cuh.
enum class Factors { S8_S8, S8_U8, U8_S8, U8_U8, FP16, BF16 };

inline u32 shared_address(u32 offset) { return SHARED_ORIGIN + offset; }
template <int BYTES> inline void copy_async(u32 offset, const void* source, u32 bytes) {
  runtime->copy_async(offset, source, BYTES, bytes);
}
inline void commit_copies() { runtime->commit_copies(); }
template <int PENDING> inline void await_copies() { runtime->await_copies(PENDING); }
inline void load_matrices(u32* to, u32 offset) { runtime->load_matrices(to, offset); }
template <Factors FACTORS> inline void mma(void* sums, const u32* left, const u32* right) {
  runtime->mma((int)FACTORS, sums, left, right);
}

inline void publish_shared() { runtime->publish_shared(); }
template <class Sum> inline void pin(Sum&) {}
inline void begin_wgmma() { runtime->begin_wgmma(); }
inline void commit_wgmma() { runtime->commit_wgmma(); }
template <int PENDING> inline void await_wgmma() { runtime->await_wgmma(PENDING); }
template <Factors FACTORS, int COLUMNS> inline void wgmma(void* sums, u64 left, u64 right) {
  runtime->wgmma((int)FACTORS, COLUMNS, sums, left, right);
}

inline u32 __funnelshift_r(u32 low, u32 high, u32 shift) { return ((u64)high << 32 | low) >> shift % 32; }
