// Asynchronous copies and matrix instructions. The emulator never runs these bodies, so keep them free of logic.
enum class Factors { S8_S8, S8_U8, U8_S8, U8_U8, FP16, BF16 };

DEVICE u32 shared_address(u32 offset) { return (u32)__cvta_generic_to_shared(shared_memory()) + offset; }

// Reads `bytes` of the source, which is BYTES or 0, and writes zeros for the rest.
template <int BYTES> DEVICE void copy_async(u32 offset, const void* source, u32 bytes) {
  const u32 target = shared_address(offset);
  const u64 global = __cvta_generic_to_global(source);
  if constexpr (BYTES == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(global), "r"(bytes) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(target), "l"(global), "r"(bytes), "n"(BYTES)
                 : "memory");
}
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> DEVICE void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }

// Four matrices of 8 rows by 16 bytes. Each lane gives the offset of one row.
DEVICE void load_matrices(u32* to, u32 offset) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(offset))
               : "memory");
}

#define SUMS_4(c, at) c(sums[at]), c(sums[at + 1]), c(sums[at + 2]), c(sums[at + 3])
#define SUMS_16(c, at) SUMS_4(c, at), SUMS_4(c, at + 4), SUMS_4(c, at + 8), SUMS_4(c, at + 12)
#define MMA(form, c)                                                                                          \
  asm volatile("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"    \
               : SUMS_4(c, 0)                                                                                 \
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]))

// A warp adds to 16 x 8 sums the products of rows that are 32 bytes deep.
template <Factors FACTORS, class Sum> DEVICE void mma(Sum* sums, const u32* left, const u32* right) {
  if constexpr (FACTORS == Factors::S8_S8) MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
  if constexpr (FACTORS == Factors::S8_U8) MMA("m16n8k32.row.col.s32.s8.u8.s32", "+r");
  if constexpr (FACTORS == Factors::U8_S8) MMA("m16n8k32.row.col.s32.u8.s8.s32", "+r");
  if constexpr (FACTORS == Factors::U8_U8) MMA("m16n8k32.row.col.s32.u8.u8.s32", "+r");
  if constexpr (FACTORS == Factors::FP16) MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  if constexpr (FACTORS == Factors::BF16) MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
}

// The rest is Hopper's.

// Lets wgmma see what this thread has written to shared memory.
DEVICE void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
// Keeps the compiler from moving a use of the register across the instructions on either side.
DEVICE void pin(i32& sum) { asm volatile("" : "+r"(sum)::"memory"); }
DEVICE void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
DEVICE void begin_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> DEVICE void await_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

#define FIRST_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define FIRST_32 FIRST_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FIRST_64                                                                              \
  FIRST_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
           ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define FIRST_128                                                                                    \
  FIRST_64 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"        \
           ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"        \
           ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110"  \
           ", %111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124"    \
           ", %125, %126, %127"
#define SUMS_64(c, at) SUMS_16(c, at), SUMS_16(c, at + 16), SUMS_16(c, at + 32), SUMS_16(c, at + 48)
#define WGMMA(form, ...) \
  asm volatile("wgmma.mma_async.sync.aligned." form ";" : __VA_ARGS__ : "l"(left), "l"(right) : "memory")
#define WGMMA_OF_ANY_WIDTH(form, flags, c)                                                                     \
  if constexpr (COLUMNS == 32) WGMMA("m64n32" form " {" FIRST_16 "}, %16, %17, " flags, SUMS_16(c, 0));        \
  if constexpr (COLUMNS == 64)                                                                                 \
    WGMMA("m64n64" form " {" FIRST_32 "}, %32, %33, " flags, SUMS_16(c, 0), SUMS_16(c, 16));                   \
  if constexpr (COLUMNS == 128) WGMMA("m64n128" form " {" FIRST_64 "}, %64, %65, " flags, SUMS_64(c, 0));      \
  if constexpr (COLUMNS == 256)                                                                                \
    WGMMA("m64n256" form " {" FIRST_128 "}, %128, %129, " flags, SUMS_64(c, 0), SUMS_64(c, 64));

// Four warps start to add to 64 x COLUMNS sums the products of rows that are 32 bytes deep.
template <Factors FACTORS, int COLUMNS, class Sum> DEVICE void wgmma(Sum* sums, u64 left, u64 right) {
  if constexpr (FACTORS == Factors::S8_S8) { WGMMA_OF_ANY_WIDTH("k32.s32.s8.s8", "1", "+r") }
  if constexpr (FACTORS == Factors::FP16) { WGMMA_OF_ANY_WIDTH("k16.f32.f16.f16", "1, 1, 1, 0, 0", "+f") }
  if constexpr (FACTORS == Factors::BF16) { WGMMA_OF_ANY_WIDTH("k16.f32.bf16.bf16", "1, 1, 1, 0, 0", "+f") }
}
