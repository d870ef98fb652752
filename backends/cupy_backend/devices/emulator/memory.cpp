// Checks every access: global ones for bounds and alignment, shared ones also for races.
namespace {
constexpr u32 MAX_SHARED_BYTES = 227 << 10;  // the most that any card has
constexpr int SEVERAL = -1, IN_FLIGHT = -2, MAX_COPIES = 256;

// The blocks that have used a byte of global memory in this launch, counted from 1.
struct Users { int reader, writer; };
// Only a buffer that the launch both reads and writes has `users`.
struct Region { u64 start, size, writable; Users* users; };
const Region* regions;
int region_count;
u64 block_start;  // a phase
struct Writer { u64 phase; bool fenced; } writers[MAX_THREADS];  // each thread's latest global write

// Blocks run in no order, so none may read what another writes.
void note_use(Users* users, u32 bytes, bool writes) {
  const int block = runtime.block.x + 1;
  for (Users* byte = users; byte < users + bytes; ++byte) {
    int& user = writes ? byte->writer : byte->reader;
    user = user && user != block ? SEVERAL : block;
    if (byte->reader && byte->writer && (byte->reader != block || byte->writer != block))
      fail("race: a block reads global memory that another writes");
  }
}

void check_global(const void* place, u32 bytes, Access access) {
  const bool writes = access == Access::WRITE;
  if ((u64)place & (bytes - 1)) fail("misaligned global access");
  if (writes) writers[self()] = {phase, false};
  for (const Region* region = regions; region < regions + region_count; ++region) {
    const u64 offset = (u64)place - region->start;
    // Unaligned rows are cut out of whole words, and buffers are aligned, so the last word may be read whole.
    const u64 size = access == Access::READ_AROUND ? (region->size + 3) & ~3ull : region->size;
    if (offset >= size || offset + bytes > size || (writes && !region->writable)) continue;
    if (region->users && access != Access::READ_AROUND) note_use(region->users + offset, bytes, writes);
    return;
  }
  fail(writes ? "global write out of bounds" : "global read out of bounds");
}

void fence() { writers[self()].fenced = true; }

// A thread tells other blocks that its own has written.
void signal() {
  for (const Writer* writer = writers; writer < writers + threads; ++writer)
    if (writer->phase >= block_start && (writer->phase == phase || !writer->fenced))
      fail("race: a block signals with no fence and barrier since its writes");
}

// The latest accesses to 4 bytes of shared memory.
struct History {
  u64 written, read;  // phases
  short writer, reader;
  u32 publications;  // how many the writer had made by then
};
struct Copy { u32 offset, size, bytes, group; const void* source; };
struct Copier { u32 first, last, groups, publications; Copy copies[MAX_COPIES]; };

alignas(16) u8 shared[MAX_SHARED_BYTES];
History histories[MAX_SHARED_BYTES / 4];
Copier copiers[MAX_THREADS];
u32 shared_bytes;

History* histories_of(u32 offset, u32 bytes) {
  if (offset & (bytes - 1)) fail("misaligned shared access");
  if ((u64)offset + bytes > shared_bytes) fail("shared access out of bounds");
  return histories + offset / 4;
}

const void* read_shared_as(int reader, u32 offset, u32 bytes) {
  for (History *word = histories_of(offset, bytes), *end = word + bytes / 4; word < end; ++word) {
    if (word->written < block_start) fail("shared memory is read before it is written");
    if (word->writer == IN_FLIGHT) fail("shared memory is read before its copy has been awaited");
    if (word->written == phase && word->writer != reader)
      fail("race: shared memory is read with no barrier since a write");
    word->reader = word->read == phase && word->reader != reader ? SEVERAL : reader;
    word->read = phase;
  }
  return shared + offset;
}
const void* read_shared(u32 offset, u32 bytes) { return read_shared_as(self(), offset, bytes); }

void* write_shared_as(int writer, u32 offset, u32 bytes) {
  for (History *word = histories_of(offset, bytes), *end = word + bytes / 4; word < end; ++word) {
    if (word->read == phase && word->reader != self())
      fail("race: shared memory is written with no barrier since a read");
    if (word->written == phase && word->writer != self() && word->writer != IN_FLIGHT)
      fail("race: two writes to shared memory");
    word->written = phase, word->writer = writer, word->publications = copiers[self()].publications;
  }
  return shared + offset;
}
void* write_shared(u32 offset, u32 bytes) {
  for (History *word = histories_of(offset, bytes), *end = word + bytes / 4; word < end; ++word)
    if (word->written >= block_start && word->writer == IN_FLIGHT)
      fail("race: shared memory is written while a copy to it is in flight");
  return write_shared_as(self(), offset, bytes);
}
void publish_shared() { ++copiers[self()].publications; }

// A copy lands as late as it may.
void copy_async(u32 offset, const void* source, u32 size, u32 bytes) {
  Copier& copier = copiers[self()];
  if (bytes) check_global(source, size, Access::READ);
  if ((u64)source & (size - 1)) fail("misaligned source of a copy");
  if (copier.last - copier.first == MAX_COPIES) fail("too many copies in flight");
  write_shared_as(IN_FLIGHT, offset, size);
  copier.copies[copier.last++ % MAX_COPIES] = {offset, size, bytes, copier.groups, source};
}
void commit_copies() { ++copiers[self()].groups; }
void await_copies(int pending) {
  for (Copier& copier = copiers[self()]; copier.first != copier.last; ++copier.first) {
    const Copy& copy = copier.copies[copier.first % MAX_COPIES];
    if (copier.groups - copy.group <= (u32)pending) break;
    memcpy(memset(write_shared_as(self(), copy.offset, copy.size), 0, copy.size), copy.source, copy.bytes);
  }
}
}  // namespace
