// The tensor-core instructions, after the PTX manual. A mistake shared with the templates would pass every test here,
// which is why a real card must pass a self-test.
#include <math.h>

namespace {
enum Factors { S8_S8, S8_U8, U8_S8, U8_U8, FP16, BF16 };
enum Instruction { LDMATRIX = 100, MMA, WGMMA_BEGIN, WGMMA, WGMMA_COMMIT, WGMMA_AWAIT };
constexpr int DEPTH = 32, MAX_COLUMNS = 256, MAX_PRODUCTS = 8;
using Row = u8[DEPTH];

float from_bits(u32 bits) {
  float value;
  return memcpy(&value, &bits, 4), value;
}
float from_half(u16 bits) {
  const u32 sign = (bits & 0x8000u) << 16, rest = (bits & 0x7FFF) << 13;
  return rest >= 0x7C00 << 13 ? from_bits(sign | 0x7F800000 | rest) : from_bits(sign | rest) * 0x1p112f;
}
i32 to_half(float value) {
  const i32 sign = signbit(value) ? 0x8000 : 0;
  const float size = fabsf(value);
  if (!(size < 65520)) return size != size ? 0x7FFF : sign | 0x7C00;
  const int exponent = size < 0x1p-14f ? -14 : ilogbf(size);
  return sign | (((exponent + 14) << 10) + (i32)rintf(ldexpf(size, 10 - exponent)));
}

// What each thread has given to its warp's instruction.
struct Operands { void* result; const u32 *left, *right; u64 left_place, right_place; } operands[MAX_THREADS];

void load_matrices(u32* to, u32 offset) {
  operands[self()] = {to, nullptr, nullptr, offset};
  as_warp(LDMATRIX, [](int first) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      u32 banks = 0;
      for (int row = 0; row < 8; ++row) {
        const u32 offset = operands[first + matrix * 8 + row].left_place;
        const u32* words = (const u32*)read_shared_as(SEVERAL, offset, 16);
        for (int word = 0; word < 4; ++word) ((u32*)operands[first + row * 4 + word].result)[matrix] = words[word];
        banks |= 1 << offset / 16 % 8;
      }
      if (banks != 0xFF) fail("bank conflict in ldmatrix");  // legal, but never meant
    }
  });
}

// The warp's sum for a row and a column.
template <class Sum> Sum& sum_at(const Operands* lanes, int row, int column) {
  return ((Sum*)lanes[row % 8 * 4 + column % 8 / 2].result)[column / 8 * 4 + row / 8 * 2 + column % 2];
}

void multiply_integers(int factors, const Row* left, const Row* right, int columns, const Operands* lanes) {
  static i16 a[16][DEPTH], b[MAX_COLUMNS][DEPTH];
  auto widen = [](i16* to, const u8* from, int count, bool is_signed) {
    const int sign = is_signed ? 128 : 0;
    for (int at = 0; at < count; ++at) to[at] = (from[at] ^ sign) - sign;
  };
  widen((i16*)a, (const u8*)left, 16 * DEPTH, factors == S8_S8 || factors == S8_U8);
  widen((i16*)b, (const u8*)right, columns * DEPTH, factors == S8_S8 || factors == U8_S8);
  for (int row = 0; row < 16; ++row)
    for (int column = 0; column < columns; ++column) {
      i32 sum = 0;
#pragma GCC unroll 1
      for (int at = 0; at < DEPTH; ++at) sum += a[row][at] * b[column][at];
      sum_at<u32>(lanes, row, column) += sum;
    }
}

// Hardware keeps few bits beyond fp32's and rounds toward zero. This models the rounding, so it is not bit-exact.
void multiply_floats(int factors, const Row* left, const Row* right, int columns, const Operands* lanes) {
  constexpr int COUNT = DEPTH / 2;
  static double a[16][COUNT], b[MAX_COLUMNS][COUNT];
  auto widen = [&](double* to, const u16* from, int count) {
    for (int at = 0; at < count; ++at) to[at] = factors == FP16 ? from_half(from[at]) : from_bits((u32)from[at] << 16);
  };
  widen((double*)a, (const u16*)left, 16 * COUNT);
  widen((double*)b, (const u16*)right, columns * COUNT);
  for (int row = 0; row < 16; ++row)
    for (int column = 0; column < columns; ++column) {
      float& sum = sum_at<float>(lanes, row, column);
      double exact = sum;
      for (int at = 0; at < COUNT; ++at) exact += a[row][at] * b[column][at];
      u64 bits;
      memcpy(&bits, &exact, 8);
      bits &= ~0ull << (52 - 23);
      memcpy(&exact, &bits, 8);
      sum = exact;
    }
}

void multiply(int factors, const Row* left, const Row* right, int columns, const Operands* lanes) {
  (factors < FP16 ? multiply_integers : multiply_floats)(factors, left, right, columns, lanes);
}

void mma(int factors, void* sums, const u32* left, const u32* right) {
  operands[self()] = {sums, left, right};
  as_warp(MMA, [&](int first) {
    alignas(16) Row a[16], b[8];
    for (int lane = 0; lane < WARP; ++lane) {
      const Operands& given = operands[first + lane];
      for (int at = 0; at < 4; ++at) memcpy(&a[lane / 4 + at % 2 * 8][lane % 4 * 4 + at / 2 * 16], given.left + at, 4);
      for (int at = 0; at < 2; ++at) memcpy(&b[lane / 4][lane % 4 * 4 + at * 16], given.right + at, 4);
    }
    multiply(factors, a, b, 8, operands + first);
  });
}

// A wgmma reads its operands when it is issued and again when it is awaited, and only then gives its sums.
struct Product { int factors, columns, group; Operands lanes[WARP]; };
struct Queue { bool begun; int issued, groups; Product products[MAX_PRODUCTS]; } queues[MAX_THREADS / WARP];

void read_rows(Row* rows, u64 descriptor, int first, int count) {
  const u32 start = (descriptor & 0x3FFF) << 4, group_stride = (descriptor >> 32 & 0x3FFF) << 4;
  if (descriptor >> 46 != 1 << 16 || start % 1024 > 96)
    fail("wgmma: only aligned tiles with the 128-byte swizzle are modelled");
  for (int row = first; row < first + count; ++row)
    for (int byte = 0; byte < DEPTH; byte += 16) {
      const u32 plain = start + row / 8 * group_stride + row % 8 * 128 + byte;
      const u32 offset = (plain ^ (plain >> 3 & 0x70)) - SHARED_ORIGIN;
      memcpy(rows[row - first] + byte, read_shared_as(SEVERAL, offset, 16), 16);
      for (const History* word = histories + offset / 4; word < histories + offset / 4 + 4; ++word)
        if (word->publications == copiers[word->writer].publications)
          fail("wgmma reads a write that had no proxy fence");
    }
}

void advance(const Product& product, int first, bool completes) {
  alignas(16) Row left[16], right[MAX_COLUMNS];
  read_rows(left, product.lanes[0].left_place, first / WARP % 4 * 16, 16);
  read_rows(right, product.lanes[0].right_place, 0, product.columns);
  if (completes) multiply(product.factors, left, right, product.columns, product.lanes);
}

void begin_wgmma() { as_warp(WGMMA_BEGIN, [](int first) { queues[first / WARP].begun = true; }); }
void commit_wgmma() { as_warp(WGMMA_COMMIT, [](int first) { ++queues[first / WARP].groups; }); }

void wgmma(int factors, int columns, void* sums, u64 left, u64 right) {
  operands[self()] = {sums, nullptr, nullptr, left, right};
  as_warp(WGMMA, [&](int first) {
    Queue& queue = queues[first / WARP];
    if (!queue.begun || threads % 128) fail("wgmma needs its fence first, and whole groups of four warps");
    if (queue.issued == MAX_PRODUCTS) fail("too many wgmmas in flight");
    Product& product = queue.products[queue.issued++];
    product.factors = factors, product.columns = columns, product.group = queue.groups;
    for (int lane = 0; lane < WARP; ++lane) {
      product.lanes[lane] = operands[first + lane];
      if (product.lanes[lane].left_place != left || product.lanes[lane].right_place != right)
        fail("lanes disagree on a descriptor");
    }
    advance(product, first, false);
  });
}

void await_wgmma(int pending) {
  as_warp(WGMMA_AWAIT, [&](int first) {
    Queue& queue = queues[first / WARP];
    int running = 0;
    for (const Product* product = queue.products; product < queue.products + queue.issued; ++product) {
      if (product->group == queue.groups) fail("a wgmma is awaited before it is committed");
      if (queue.groups - product->group > pending) advance(*product, first, true);
      else queue.products[running++] = *product;
    }
    queue.begun = false, queue.issued = running;
    if (!running) queue.groups = 0;
  });
}
}  // namespace
