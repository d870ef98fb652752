// The way in from Python, which calls it from one thread at a time.
namespace {
Runtime runtime = {
    {}, {}, check_global, fence, signal, read_shared, write_shared, synchronize, shuffle_xor, to_half, from_half,
    copy_async, commit_copies, await_copies, load_matrices, mma,
    publish_shared, begin_wgmma, wgmma, commit_wgmma, await_wgmma,
};

void check_thread_exit() {
  const Copier& copier = copiers[self()];
  if (copier.first != copier.last || queues[self() / WARP].issued) fail("a thread ends with asynchronous work in flight");
}
}  // namespace

// Returns what went wrong, or an empty string.
extern "C" const char* launch(decltype(kernel) entry, const u64* values, const Region* allowed, int allowed_count,
                              u32 blocks, int block_threads, u32 block_shared_bytes, bool cooperates) {
  kernel = entry, arguments = values, regions = allowed, region_count = allowed_count;
  threads = block_threads, shared_bytes = block_shared_bytes, on_fibers = cooperates;
  if (!blocks || blocks >> 31 || threads % WARP || threads > MAX_THREADS || shared_bytes > MAX_SHARED_BYTES)
    return "the launch exceeds the card's limits";
  fault[0] = 0;
  // Backwards, so that a kernel that counts on the natural order fails.
  for (u32 block = blocks; block-- && !fault[0];) {
    runtime.block.x = block, block_start = ++phase;
    run_block();
  }
  if (fault[0]) {
    abandon_threads();
    for (Copier& copier : copiers) copier.first = copier.last;
    for (Queue& queue : queues) queue.begun = false, queue.issued = queue.groups = 0;
  }
  return fault;
}
