// A batch of matrix products with a fused epilogue. Convolutions are the same: their left rows are windows.
//
// An operand has ROWS rows, and the depth of each is RUNS runs of RUN contiguous bytes. `row` and `run` give their
// offsets in bytes. In a tile each run takes PITCH bytes, and zeros fill what it leaves.

// Columns are dealt out to a tile's lines so that a lane's sums in four fragments are 8 neighbours in the result.
// This is its own inverse.
DEVICE u32 dealt(u32 line) { return (line & ~30) | (line & 6) << 2 | (line & 24) >> 2; }

template <class Index_, class Count_> struct Indexing {
  using Index = Index_;
  using Count = Count_;
};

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
      words[at] = bytes > 0 && at * 4 < skip + least(bytes, PIECE) ? read((const u32*)(source - skip) + at) : 0;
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

// The sum of (a - za) * (b - zb) is that of a * b, less zb times the sum of a's row and za times that of b's column,
// plus a constant. A line is a row or a column of the tiles, and each thread sums whole lines.
template <class Problem> struct ZeroPointTerms {
  using Tiles = typename Problem::Tiles;
  static constexpr i32 LEFT = Problem::Left::ZERO_POINT, RIGHT = Problem::Right::ZERO_POINT;
  static constexpr int LINES = Tiles::ROWS + Tiles::COLUMNS, PASSES = (LINES + Tiles::THREADS - 1) / Tiles::THREADS;
  i32 line_sums[PASSES] = {};

  static DEVICE i32 factor(u32 line) { return line < Tiles::ROWS ? RIGHT : line < LINES ? LEFT : 0; }

  DEVICE void step(u32 left, u32 right) {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const u32 line = threadIdx.x + pass * Tiles::THREADS;
      if (!factor(line)) continue;
      const u32 tile = line < Tiles::ROWS ? left : right - Tiles::ROWS * Tiles::STEP;
#pragma unroll 2
      for (int byte = 0; byte < Tiles::STEP; byte += 16)
        for (const u32 word : read_shared<Piece<16>>(tile + Tiles::offset(line, byte)).words)
          line_sums[pass] = dot_of_bytes(word, 0x01010101, line_sums[pass]);
    }
  }

  // The terms pass through shared memory at `terms`.
  DEVICE void subtract_from(i32* sums, u32 terms) const {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const u32 line = threadIdx.x + pass * Tiles::THREADS;
      if (line < LINES) write_shared<i32>(terms + line * 4, line_sums[pass] * factor(line));
    }
    __syncthreads();  // every line's term is there
    i32 row_terms[Tiles::DOWN * 2];
#pragma unroll
    for (int i = 0; i < Tiles::DOWN * 2; ++i)
      row_terms[i] = RIGHT ? read_shared<i32>(terms + (Tiles::warp_row() + i * 8 + Tiles::lane() / 4) * 4) : 0;
#pragma unroll
    for (int j = 0; j < Tiles::ACROSS * 2; ++j) {
      const u32 line = Tiles::ROWS + Tiles::warp_column() + j / 2 * 8 + Tiles::lane() % 4 * 2 + j % 2;
      const i32 column_term = LEFT ? read_shared<i32>(terms + line * 4) : 0;
#pragma unroll
      for (int i = 0; i < Tiles::DOWN * 2; ++i)
        sums[Tiles::sum_at(i, j)] = sub<i32>(sums[Tiles::sum_at(i, j)], row_terms[i] + column_term);
    }
  }
};

// Where SPLITS blocks share a tile's depth, the last to finish adds up their sums, in a fixed order.
// Returns whether this is that block. It leaves the count of arrivals at 0 for the next launch.
template <class Tiles, int SPLITS, class Sum> DEVICE bool join_splits(Sum* sums, Sum* partials, u32* arrivals) {
  const u32 tile = blockIdx.x / SPLITS;
  auto partial = [&](u32 split, int at) {
    return partials + ((tile * SPLITS + split) * Tiles::SUMS + at) * Tiles::THREADS + threadIdx.x;
  };
#pragma unroll
  for (int at = 0; at < Tiles::SUMS; ++at) write(partial(blockIdx.x % SPLITS, at), sums[at]);
  __threadfence();
  __syncthreads();  // the whole block has written, and is done with its tiles
  if (threadIdx.x == 0) write_shared<u32>(0, atomicInc(arrivals + tile, SPLITS - 1));
  __syncthreads();  // the count is there
  if (read_shared<u32>(0) != SPLITS - 1) return false;
  __threadfence();
#pragma unroll
  for (int at = 0; at < Tiles::SUMS; ++at) sums[at] = 0;
#pragma unroll 2
  for (int split = 0; split < SPLITS; ++split)
#pragma unroll
    for (int at = 0; at < Tiles::SUMS; ++at) sums[at] = add<Sum>(sums[at], read_fresh(partial(split, at)));
  return true;
}

// `finish(batch, row, column, sums)` gets the sums of LANES columns at a time, straight from the registers.
// Only a RAGGED tile can have rows from `end` on, which are left out.
template <class Problem, bool RAGGED, class Count, class Sum, class Finish>
DEVICE void finish_tile(Count batch, Count top, Count end, Count side, const Sum* sums, Finish finish) {
  using Tiles = typename Problem::Tiles;
  constexpr Count COLUMNS = Problem::Right::ROWS;
#pragma unroll
  for (int j = 0; j < Tiles::ACROSS * 2; j += Problem::LANES) {
    const Count column = side + Tiles::warp_column() + j / 8 * 32 + Tiles::lane() % 4 * 8 + j % 8;
    if (COLUMNS % Tiles::COLUMNS && column >= COLUMNS) break;
#pragma unroll
    for (int i = 0; i < Tiles::DOWN * 2; ++i) {
      const Count row = top + Tiles::warp_row() + i * 8 + Tiles::lane() / 4;
      if (RAGGED && row >= end) break;
      Sum neighbours[Problem::LANES];
#pragma unroll
      for (int lane = 0; lane < Problem::LANES; ++lane) neighbours[lane] = sums[Tiles::sum_at(i, j + lane)];
      finish(batch, row, column, neighbours);
    }
  }
}

// Multiplies SWEEP tiles, in DOWN rows of them, from row `top` and column `side` on. `take` gets each one's first row
// and column, and its sums. Copies run on from one tile to the next, through the stages at START in shared memory. A
// left operand that is HELD there already, one step after another, needs none.
template <class Problem, class Take, class Count = typename Problem::Count>
DEVICE void multiply_tiles(const void* left, const void* right, Count batch, Count top, Count side, Count first_step,
                           Take take) {
  using Tiles = typename Problem::Tiles;
  using Multiplier = typename Problem::Multiplier;
  using Rows = Loader<Problem, typename Problem::Left, Tiles::ROWS, false>;
  using Columns = typename Problem::RightLoader;
  constexpr bool IS_HELD = Problem::HELD >= 0;
  constexpr u32 STEPS = Problem::STEPS, SWEEP = Problem::SWEEP, AHEAD = Tiles::STAGES - 1 - Multiplier::LAG;
  constexpr u32 LEFT_BYTES = Tiles::ROWS * Tiles::STEP, RIGHT_TILE = IS_HELD ? 0 : LEFT_BYTES;
  constexpr u32 STAGE = RIGHT_TILE + Tiles::COLUMNS * Tiles::STEP;
  constexpr u32 ACROSS = SWEEP / Problem::DOWN;
  auto top_of = [&](u32 tile) { return top + (Problem::DOWN > 1 ? tile / ACROSS : 0) * Tiles::ROWS; };
  auto side_of = [&](u32 tile) { return side + (Problem::DOWN > 1 ? tile % ACROSS : tile) * Tiles::COLUMNS; };

  const Rows rows(left, batch, top);
  const Columns columns(right, batch, side);
  auto fetch = [&](u32 turn) {
    if (turn < SWEEP * STEPS) {
      const u32 stage = Problem::START + turn % Tiles::STAGES * STAGE;
      const u32 step = opaque(first_step + (SWEEP > 1 ? turn % STEPS : turn));
      if constexpr (Problem::DOWN > 1) Rows(left, batch, top_of(turn / STEPS)).copy(stage, step);
      else if constexpr (!IS_HELD) rows.copy(stage, step);
      if constexpr (ACROSS > 1) Columns(right, batch, side_of(turn / STEPS)).copy(stage + RIGHT_TILE, step);
      else columns.copy(stage + RIGHT_TILE, step);
    }
    if constexpr (Problem::ASYNCHRONOUS) commit_copies();  // even if empty, since waits count groups
  };

#pragma unroll
  for (int turn = 0; turn < AHEAD; ++turn) fetch(turn);
#pragma unroll 1
  for (u32 tile = 0; tile < SWEEP; ++tile) {
    Multiplier multiplier;
    constexpr bool HAS_ZERO_POINTS = Problem::Left::ZERO_POINT || Problem::Right::ZERO_POINT;
    [[maybe_unused]] ZeroPointTerms<Problem> zero_point_terms;
#pragma unroll 1
    for (u32 step = 0; step < STEPS; ++step) {
      if constexpr (Problem::ASYNCHRONOUS) await_copies<AHEAD - 1>();
      multiplier.publish();
      __syncthreads();  // this stage has arrived, and the next to be fetched is free
      const u32 turn = tile * STEPS + step, stage = Problem::START + turn % Tiles::STAGES * STAGE;
      const u32 left_tile = IS_HELD ? Problem::HELD + step * LEFT_BYTES : stage;
      if constexpr (HAS_ZERO_POINTS) zero_point_terms.step(left_tile, stage + RIGHT_TILE);
      multiplier.step(left_tile, stage + RIGHT_TILE, [&] { fetch(turn + AHEAD); });
    }
    multiplier.drain();

    typename Multiplier::Sum sums[Tiles::SUMS];
#pragma unroll
    for (int at = 0; at < Tiles::SUMS; ++at) sums[at] = multiplier.total(at);
    if constexpr (HAS_ZERO_POINTS)
      zero_point_terms.subtract_from(sums, Problem::START + least<u32>(Tiles::STAGES, SWEEP * STEPS) * STAGE);
    take(top_of(tile), side_of(tile), sums);
  }
}

// A launch in which each block has one tile, or a part of its depth.
template <class Problem, class Finish, class Sum = typename Problem::Multiplier::Sum>
DEVICE void product(const void* left, const void* right, Sum* partials, u32* arrivals, Finish finish) {
  using Tiles = typename Problem::Tiles;
  using Count = typename Problem::Count;
  constexpr Count ROWS = Problem::Left::ROWS, DOWN = (ROWS - 1) / Tiles::ROWS + 1;
  constexpr Count ACROSS = (Problem::Right::ROWS - 1) / Tiles::COLUMNS + 1;
  const Count tile = blockIdx.x / Problem::SPLITS, first_step = blockIdx.x % Problem::SPLITS * Problem::STEPS;
  // Wide results go in bands of tiles, column by column, so that blocks that run together share operands in L2.
  constexpr Count BAND = ACROSS >= 16 && DOWN % 8 == 0 ? 8 : 1;
  const Count down = tile / (BAND * ACROSS) * BAND + tile % BAND, side = tile / BAND % ACROSS * Tiles::COLUMNS;
  const Count batch = down / DOWN, top = down % DOWN * Tiles::ROWS;
  multiply_tiles<Problem>(left, right, batch, top, side, first_step, [&](Count, Count, Sum* sums) {
    if constexpr (Problem::SPLITS > 1)
      if (!join_splits<Tiles, Problem::SPLITS>(sums, partials, arrivals)) return;
    finish_tile<Problem, ROWS % Tiles::ROWS != 0>(batch, top, ROWS, side, sums, finish);
  });
}
