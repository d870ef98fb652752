// What compiled kernels ask of the emulator. They get it as a table, so they need no linking.
struct Coordinate { u32 x; };
enum class Access { READ, READ_AROUND, WRITE };
struct Runtime {
  Coordinate thread, block;
  void (*check_global)(const void* place, u32 bytes, Access access);
  void (*fence)();
  void (*signal)();
  const void* (*read_shared)(u32 offset, u32 bytes);
  void* (*write_shared)(u32 offset, u32 bytes);
  void (*synchronize)(int line);
  u64 (*shuffle_xor)(u64 value, int lanes);
  i32 (*to_half)(float value);
  float (*from_half)(u16 bits);
  void (*copy_async)(u32 offset, const void* source, u32 size, u32 bytes);
  void (*commit_copies)();
  void (*await_copies)(int pending);
  void (*load_matrices)(u32* to, u32 offset);
  void (*mma)(int factors, void* sums, const u32* left, const u32* right);
  void (*publish_shared)();
  void (*begin_wgmma)();
  void (*wgmma)(int factors, int columns, void* sums, u64 left, u64 right);
  void (*commit_wgmma)();
  void (*await_wgmma)(int pending);
};
// Where shared memory starts. Not 0, so that an offset mistaken for an address fails.
constexpr u32 SHARED_ORIGIN = 1024;
