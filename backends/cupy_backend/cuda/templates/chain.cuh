// What the members of a chain, which one block runs in turn on its own rows, need beyond their own templates.

// A block's ROWS rows of a tensor, at START in shared memory. They lie as a product's left tiles do, each STEP bytes
// of depth after the last, so that tensor cores can read them in place.
template <class T, u32 START, int ROWS, int WIDTH, int STEP> struct Held {
  static constexpr u32 BYTES = WIDTH * sizeof(T), PADDED = (BYTES + STEP - 1) / STEP * STEP;

  static DEVICE u32 offset(u32 row, u32 byte) {
    return START + byte / STEP * (ROWS * STEP) + swizzled<STEP>(row, byte % STEP);
  }
  // The most elements that every thread can move at once.
  template <int LANES, int SIZE = LANES * sizeof(T)>
  static constexpr int AT_ONCE = (SIZE % 16 == 0 ? 16 : SIZE % 8 == 0 ? 8 : 4) / sizeof(T);
  template <int LANES> using Part = Piece<AT_ONCE<LANES> * sizeof(T)>;

  template <int LANES> static DEVICE Vector<T, LANES> read(u32 row, u32 column) {
    return from_pieces<LANES, AT_ONCE<LANES>, T>([&](int lane) {
      return read_shared<Part<LANES>>(offset(row, (column + lane) * sizeof(T)));
    });
  }
  template <int LANES> static DEVICE void write(u32 row, u32 column, const Vector<T, LANES>& vector) {
    to_pieces<AT_ONCE<LANES>>(vector, [&](int lane, Part<LANES> piece) {
      write_shared(offset(row, (column + lane) * sizeof(T)), piece);
    });
  }

  // A product reads whole tiles, so this puts zeros past the width and in the rows from `count` on.
  template <int THREADS> static DEVICE void pad(u32 count) {
    using Zeros = Part<WIDTH>;
#pragma unroll 1
    for (u32 row = threadIdx.x; row < ROWS; row += THREADS)
#pragma unroll 1
      for (u32 byte = row < count ? BYTES : 0; byte < PADDED; byte += sizeof(Zeros))
        write_shared(offset(row, byte), Zeros{});
  }
};

// A stretch of a buffer, from element `start` on, at the start of shared memory.
template <class T> struct Halo {
  i32 start;

  template <int LANES, int WIDTH> DEVICE Vector<T, LANES> read(i32 element) const {
    return from_pieces<LANES, WIDTH, T>([&](int lane) {
      return read_shared<Piece<WIDTH * sizeof(T)>>((element - start + lane) * sizeof(T));
    });
  }
  template <int WIDTH, int LANES> DEVICE void write(i32 element, const Vector<T, LANES>& vector) const {
    to_pieces<WIDTH>(vector, [&](int lane, Piece<WIDTH * sizeof(T)> piece) {
      write_shared((element - start + lane) * sizeof(T), piece);
    });
  }
  // The border is whatever is not written afterwards.
  template <int THREADS, int BYTES> DEVICE void fill(u32 low, u32 high) const {
#pragma unroll 4
    for (u32 byte = threadIdx.x * 16; byte < BYTES; byte += THREADS * 16)
      write_shared(byte, Piece<16>{{low, high, low, high}});
  }
};

// All the columns of a product's rows from `top` on, and before `end` if it is RAGGED.
template <class Problem, bool RAGGED, class Finish, class Count = typename Problem::Count>
DEVICE void chained_product(const void* left, const void* right, Count batch, Count top, Count end, Finish finish) {
  multiply_tiles<Problem>(left, right, batch, top, (Count)0, (Count)0, [&](Count top, Count side, const i32* sums) {
    finish_tile<Problem, RAGGED>(batch, top, end, side, sums, finish);
  });
}
