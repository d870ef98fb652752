// The ways to multiply two tiles in shared memory. All hold a warp's sums as tensor cores do: in fragments of 16 x 8,
// of which lane l has columns l % 4 * 2 and the next, in rows l / 4 and l / 4 + 8.

// Where a byte is among rows of STEP bytes. The same 16 bytes of 8 rows lie in different banks, as wgmma expects.
template <int STEP> DEVICE u32 swizzled(u32 row, u32 byte) {
  return (row * STEP + byte) ^ (row * STEP >> 3 & (STEP - 16));
}

// A block's tile is WARPS_DOWN x WARPS_ACROSS warps, each of DOWN x ACROSS fragments. It advances STEP bytes of depth
// at a time, through STAGES buffers.
template <int WARPS_DOWN, int WARPS_ACROSS, int DOWN_, int ACROSS_, int STEP_, int STAGES_> struct Tiling {
  static constexpr int DOWN = DOWN_, ACROSS = ACROSS_, STEP = STEP_, STAGES = STAGES_;
  static constexpr int THREADS = WARPS_DOWN * WARPS_ACROSS * 32, SUMS = DOWN * ACROSS * 4;
  static constexpr int ROWS = WARPS_DOWN * DOWN * 16, COLUMNS = WARPS_ACROSS * ACROSS * 8;

  static DEVICE u32 lane() { return threadIdx.x % 32; }
  static DEVICE u32 warp_row() { return threadIdx.x / 32 / WARPS_ACROSS * (DOWN * 16); }
  static DEVICE u32 warp_column() { return threadIdx.x / 32 % WARPS_ACROSS * (ACROSS * 8); }
  // Which of a lane's sums is in its `row`th row and `column`th column.
  static DEVICE int sum_at(int row, int column) {
    return (row / 2 * ACROSS + column / 2) * 4 + row % 2 * 2 + column % 2;
  }
  static DEVICE u32 offset(u32 row, u32 byte) { return swizzled<STEP>(row, byte); }

  static DEVICE void load_left(u32* to, u32 tile, int fragment, int byte) {
    load_matrices(to, tile + offset(warp_row() + fragment * 16 + lane() % 16, byte + lane() / 16 * 16));
  }
  // Two fragments side by side.
  static DEVICE void load_right(u32* to, u32 tile, int fragment, int byte) {
    const u32 column = warp_column() + (fragment + lane() / 16) * 8 + lane() % 8;
    load_matrices(to, tile + offset(column, byte + (lane() & 8) * 2));
  }
};

// Each multiplier's `step` adds the product of two tiles, and calls `fetch` where it best overlaps with that.
// It may return with its last LAG steps still running, which `drain` waits for.
template <class Tiles, class Sum_> struct Sums {
  using Sum = Sum_;
  Sum sums[Tiles::SUMS] = {};
  static constexpr int LAG = 0;
  DEVICE void publish() const {}
  DEVICE void drain() const {}
  DEVICE Sum total(int at) const { return sums[at]; }

  // Tensor cores round their float sums toward zero, which would build up over a long depth. So they sum one step
  // from zero, and that is added with proper rounding.
  template <class Multiply> DEVICE void accumulate(Multiply multiply) {
    if constexpr (Sum(0.5) == 0) {
      multiply(sums);
    } else {
      Sum part[Tiles::SUMS] = {};
      multiply(part);
#pragma unroll
      for (int at = 0; at < Tiles::SUMS; ++at) sums[at] += part[at];
    }
  }
};

// Ordinary arithmetic: for fp32, and for cards before sm_80.
template <class Tiles, class Sum, class Element> struct Plain : Sums<Tiles, Sum> {
  static constexpr int LANES = 16 / sizeof(Element);

  static DEVICE Vector<Element, LANES> elements(u32 offset) {
    Vector<Element, LANES> vector;
    const auto piece = read_shared<Piece<16>>(offset);
    memcpy(&vector, &piece, sizeof piece);
    return vector;
  }
  static DEVICE float multiply_add(float a, float b, float sum) { return fmaf(a, b, sum); }
  template <class T> static DEVICE T multiply_add(Element a, Element b, T sum) { return add<T>(sum, a * b); }

  template <class Fetch> DEVICE void step(u32 left, u32 right, Fetch fetch) {
    fetch();
#pragma unroll 2
    for (int byte = 0; byte < Tiles::STEP; byte += 16) {
      Vector<Element, LANES> rows[Tiles::DOWN * 2];
#pragma unroll
      for (int i = 0; i < Tiles::DOWN * 2; ++i)
        rows[i] = elements(left + Tiles::offset(Tiles::warp_row() + i * 8 + Tiles::lane() / 4, byte));
#pragma unroll
      for (int j = 0; j < Tiles::ACROSS * 2; ++j) {
        const u32 place = Tiles::warp_column() + j / 2 * 8 + Tiles::lane() % 4 * 2 + j % 2;
        const auto column = elements(right + Tiles::offset(place, byte));
#pragma unroll
        for (int i = 0; i < Tiles::DOWN * 2; ++i) {
          Sum& sum = this->sums[Tiles::sum_at(i, j)];
#pragma unroll
          for (int k = 0; k < LANES; ++k) sum = multiply_add(rows[i].at[k], column.at[k], sum);
        }
      }
    }
  }
};

// int8, fp16 and bf16 with mma.sync.
template <class Tiles, class Sum, Factors FACTORS> struct Mma : Sums<Tiles, Sum> {
  template <class Fetch> DEVICE void step(u32 left, u32 right, Fetch fetch) {
    fetch();
    this->accumulate([&](Sum* sums) {
#pragma unroll
      for (int byte = 0; byte < Tiles::STEP; byte += 32) {
        u32 rows[Tiles::DOWN][4], columns[4];
#pragma unroll
        for (int i = 0; i < Tiles::DOWN; ++i) Tiles::load_left(rows[i], left, i, byte);
#pragma unroll
        for (int j = 0; j < Tiles::ACROSS; ++j) {
          if (j % 2 == 0) Tiles::load_right(columns, right, j, byte);
#pragma unroll
          for (int i = 0; i < Tiles::DOWN; ++i)
            mma<FACTORS>(sums + Tiles::sum_at(i * 2, j * 2), rows[i], columns + j % 2 * 2);
        }
      }
    });
  }
};

// int16 with mma.sync, as a signed high byte and an unsigned low one. A right operand that is not WIDE fits in its
// low byte, as a signed one. `sums`, `middle` and `high` count in units of 1, 256 and 65536.
template <class Tiles, bool WIDE> struct MmaOfBytes : Sums<Tiles, i32> {
  using Sum = i64;
  i32 middle[Tiles::SUMS] = {}, high[Tiles::SUMS] = {};

  DEVICE i64 total(int at) const { return this->sums[at] + middle[at] * 256ll + high[at] * 65536ll; }

  // This shuffles the depth, but alike in both operands.
  struct Bytes {
    u32 low[4], high[4];
    DEVICE void split(const u32* first, const u32* second) {
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        low[at] = __byte_perm(first[at], second[at], 0x6420);
        high[at] = __byte_perm(first[at], second[at], 0x7531);
      }
    }
  };

  template <class Fetch> DEVICE void step(u32 left, u32 right, Fetch fetch) {
    fetch();
#pragma unroll
    for (int byte = 0; byte < Tiles::STEP; byte += 64) {
      u32 first[4], second[4];
      Bytes rows[Tiles::DOWN], columns;
#pragma unroll
      for (int i = 0; i < Tiles::DOWN; ++i) {
        Tiles::load_left(first, left, i, byte);
        Tiles::load_left(second, left, i, byte + 32);
        rows[i].split(first, second);
      }
#pragma unroll
      for (int j = 0; j < Tiles::ACROSS; ++j) {
        if (j % 2 == 0) {
          Tiles::load_right(first, right, j, byte);
          Tiles::load_right(second, right, j, byte + 32);
          columns.split(first, second);
        }
#pragma unroll
        for (int i = 0; i < Tiles::DOWN; ++i) {
          const int at = Tiles::sum_at(i * 2, j * 2), half = j % 2 * 2;
          mma<WIDE ? Factors::U8_U8 : Factors::U8_S8>(this->sums + at, rows[i].low, columns.low + half);
          mma<WIDE ? Factors::S8_U8 : Factors::S8_S8>(middle + at, rows[i].high, columns.low + half);
          if constexpr (WIDE) {
            mma<Factors::U8_S8>(middle + at, rows[i].low, columns.high + half);
            mma<Factors::S8_S8>(high + at, rows[i].high, columns.high + half);
          }
        }
      }
    }
  }
};

// int8, fp16 and bf16 with Hopper's wgmma. Each warp has 16 whole rows of the tile.
template <class Tiles, class Sum, Factors FACTORS> struct Wgmma : Sums<Tiles, Sum> {
  // The address, 1024 bytes from one group of 8 rows to the next, and the 128-byte swizzle.
  static DEVICE u64 descriptor(u32 offset) {
    return (shared_address(offset) & 0x3FFFF) >> 4 | 1ull << 16 | (1024ull >> 4) << 32 | 1ull << 62;
  }
  static DEVICE void pin_all(Sum* sums) {
#pragma unroll
    for (int at = 0; at < Tiles::SUMS; ++at) pin(sums[at]);
  }
  // A running step keeps its stage, so this needs a fourth. Floats are added up after each step, and so must wait.
  static constexpr int LAG = Tiles::STAGES > 3 && FACTORS == Factors::S8_S8;
  DEVICE void publish() const { publish_shared(); }
  DEVICE void drain() {
    if constexpr (LAG) await_wgmma<0>(), pin_all(this->sums);
  }

  template <class Fetch> DEVICE void step(u32 left, u32 right, Fetch fetch) {
    static_assert(Tiles::STEP == 128 && Tiles::DOWN == 1 && Tiles::ROWS * 2 == Tiles::THREADS);
    this->accumulate([&](Sum* sums) {
      const u64 rows = descriptor(left + threadIdx.x / 128 * 64 * Tiles::STEP), columns = descriptor(right);
      pin_all(sums);
      begin_wgmma();
#pragma unroll
      for (int byte = 0; byte < Tiles::STEP; byte += 32)
        wgmma<FACTORS, Tiles::COLUMNS>(sums, rows + byte / 16, columns + byte / 16);
      commit_wgmma();
      fetch();
      await_wgmma<LAG>();
      pin_all(sums);
    });
  }
};
