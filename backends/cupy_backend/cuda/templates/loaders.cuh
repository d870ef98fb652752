// The ways in which a product's tiles reach shared memory.
//
// An operand has ROWS rows, and the depth of each is RUNS runs of RUN contiguous bytes. `row` and `run` give their
// offsets in bytes. In a tile each run takes PITCH bytes, and zeros fill what it leaves.

// Columns are dealt out to a tile's lines so that a lane's sums in four fragments are 8 neighbours in the result.
// This is its own inverse.
DEVICE u32 dealt(u32 line) { return (line & ~30) | (line & 6) << 2 | (line & 24) >> 2; }

// Copies an operand's tiles to shared memory. Each thread keeps to one PIECE of some rows.
template <class Problem, class Operand, int TILE_ROWS, bool COLUMNS> struct Loader {
  using Tiles = typename Problem::Tiles;
  using Count = typename Problem::Count;
  static constexpr int PIECE = Operand::PIECE, PIECES = Tiles::STEP / PIECE, AT_ONCE = Tiles::THREADS / PIECES;
  static constexpr int PASSES = (TILE_ROWS + AT_ONCE - 1) / AT_ONCE;
  const u8* operand;
  typename Problem::Index starts[PASSES];

  static DEVICE u32 tile_row(int pass) { return threadIdx.x / PIECES + pass * AT_ONCE; }

  DEVICE Loader(const void* data, Count batch, Count first) : operand((const u8*)data) {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const u32 row = COLUMNS ? dealt(tile_row(pass)) : tile_row(pass);
      starts[pass] = Operand::row(batch, least<Count>(first + row, Operand::ROWS - 1));
    }
  }

  // The first `bytes` from any address, cut out of the aligned words that hold them.
  static DEVICE Piece<PIECE> unaligned(const u8* source, int bytes) {
    const int skip = (u64)source % 4;
    u32 words[PIECE / 4 + 1];
#pragma unroll
    for (int at = 0; at <= PIECE / 4; ++at)
      words[at] = bytes > 0 && at * 4 < skip + least(bytes, PIECE) ? read_around((const u32*)(source - skip) + at) : 0;
    Piece<PIECE> piece;
#pragma unroll
    for (int at = 0; at < PIECE / 4; ++at) {
      const u32 wanted = (1ull << clamp(bytes - at * 4, 0, 4) * 8) - 1;
      piece.words[at] = __funnelshift_r(words[at], words[at + 1], skip * 8) & wanted;
    }
    return piece;
  }

  DEVICE void copy(u32 tile, u32 step) const {
    const u32 byte = threadIdx.x % PIECES * PIECE;
    const Count depth = (Count)step * Tiles::STEP + byte;
    const Count run = least<Count>(depth / Operand::PITCH, Operand::RUNS - 1), within = depth - run * Operand::PITCH;
    const int bytes = within < Operand::RUN ? least<Count>(Operand::RUN - within, PIECE) : 0;
    const u8* const sources = operand + (Operand::run(run) + (typename Problem::Index)within);
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      if (TILE_ROWS < AT_ONCE && tile_row(pass) >= TILE_ROWS) break;
      const u8* const source = sources + starts[pass];
      const u32 target = tile + Tiles::offset(tile_row(pass), byte);
      if constexpr (!Operand::ALIGNED) write_shared(target, unaligned(source, bytes));
      else if constexpr (Problem::ASYNCHRONOUS) copy_async<PIECE>(target, source, bytes ? PIECE : 0);
      else write_shared(target, bytes ? read((const Piece<PIECE>*)source) : Piece<PIECE>{});
    }
  }
};

// Copies the tiles of a right operand of int8 whose columns are contiguous, so that each run is one byte. A thread
// takes 16 columns at four depths, and transposes them in its registers.
template <class Problem> struct TransposingLoader {
  using Tiles = typename Problem::Tiles;
  using Count = typename Problem::Count;
  using Operand = typename Problem::Right;
  static constexpr int WORDS = Tiles::STEP / 4, PATCHES = WORDS * Tiles::COLUMNS / 16;
  const i8* operand;
  Count batch, first;

  DEVICE TransposingLoader(const void* data, Count batch, Count first)
      : operand((const i8*)data), batch(batch), first(first) {}

  DEVICE void copy(u32 tile, u32 step) const {
#pragma unroll 1
    for (u32 patch = threadIdx.x; patch < PATCHES; patch += Tiles::THREADS) {
      const u32 byte = patch % WORDS * 4, column = patch / WORDS * 16;
      const i8* const source = operand + Operand::row(batch, least<Count>(first + column, Operand::ROWS - 16));
      Vector<i8, 16> lines[4] = {};
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        const Count depth = (Count)step * Tiles::STEP + byte + at;
        if (depth < Operand::RUNS) lines[at] = read_vector<16, 16>(source + Operand::run(depth));
      }
      const auto words = interleaved(lines[0], lines[1], lines[2], lines[3]);
#pragma unroll
      for (int at = 0; at < 16; ++at) write_shared(tile + Tiles::offset(dealt(column + at), byte), words.at[at]);
    }
  }
};
