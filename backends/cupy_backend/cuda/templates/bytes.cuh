// Arithmetic on four int8 lanes in a word. The emulator and cards before sm_72 spell the two instructions out.
#if __CUDA_ARCH__ >= 720
DEVICE i32 dot_of_bytes(i32 a, i32 b, i32 sum) { return __dp4a(a, b, sum); }
DEVICE u32 push_saturated(u32 word, i32 high, i32 low) {
  asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
  return word;
}
#else
DEVICE i32 dot_of_bytes(i32 a, i32 b, i32 sum) {
  for (int shift = 0; shift < 32; shift += 8) sum = add<i32>(sum, (i8)(a >> shift) * (i8)(b >> shift));
  return sum;
}
DEVICE u32 push_saturated(u32 word, i32 high, i32 low) {
  return word << 16 | (u8)clamp(high, -128, 127) << 8 | (u8)clamp(low, -128, 127);
}
#endif

template <int LANES> DEVICE i32 word_of(const Vector<i8, LANES>& vector, int lane) {
  i32 word;
  memcpy(&word, vector.at + lane / 4 * 4, 4);
  return word;
}

// Adds one lane's product. Masking the other lanes of one factor is cheaper than taking both words apart.
template <int LANES>
DEVICE i32 add_lane_product(const Vector<i8, LANES>& a, const Vector<i8, LANES>& b, int lane, i32 sum) {
  return dot_of_bytes(word_of(a, lane), word_of(b, lane) & 0xFFu << lane % 4 * 8, sum);
}

// For each lane, a word of its byte from each vector.
template <int LANES, class Bytes = Vector<i8, LANES>>
DEVICE Vector<i32, LANES> interleaved(const Vector<i8, LANES>& a, const Bytes& b, const Bytes& c, const Bytes& d) {
  Vector<i32, LANES> words;
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) {
    const u32 pairs = lane & 2 ? 0x7362 : 0x5140;
    const u32 low = __byte_perm(word_of(a, lane), word_of(b, lane), pairs);
    const u32 high = __byte_perm(word_of(c, lane), word_of(d, lane), pairs);
    words.at[lane] = __byte_perm(low, high, lane & 1 ? 0x7632 : 0x5410);
  }
  return words;
}
// With fewer vectors, the words' other bytes may be anything.
template <int LANES, class Bytes = Vector<i8, LANES>>
DEVICE Vector<i32, LANES> interleaved(const Vector<i8, LANES>& a, const Bytes& b, const Bytes& c) {
  Vector<i32, LANES> words;
#pragma unroll
  for (int lane = 0; lane < LANES; ++lane) {
    const u32 low = __byte_perm(word_of(a, lane), word_of(b, lane), lane & 2 ? 0x7362 : 0x5140);
    words.at[lane] = __byte_perm(low, word_of(c, lane), (lane & 1 ? 0x432 : 0x410) + lane % 4 * 0x100);
  }
  return words;
}

template <int LANES> DEVICE Vector<i8, LANES> saturated(const Vector<i32, LANES>& wide) {
  Vector<i8, LANES> narrow;
#pragma unroll
  for (int lane = 0; lane < LANES; lane += 4) {
    const i32* four = wide.at + lane;
    const u32 word = push_saturated(push_saturated(0, four[3], four[2]), four[1], four[0]);
    memcpy(narrow.at + lane, &word, 4);
  }
  return narrow;
}
