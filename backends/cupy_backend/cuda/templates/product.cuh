// A batch of matrix products with a fused epilogue. Convolutions are the same: their left rows are windows.

template <class Index_, class Count_> struct Indexing {
  using Index = Index_;
  using Count = Count_;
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
