// Combining updates into an array in a fixed order, without atomics.
//
// The items are sorted by their key, the row that they update, so each row's updates form a run.
// The runs are cut at every multiple of CHUNK. The first piece of a run goes into the array, which
// gives each row one writer. The result of each later piece becomes an update of the next launch.
#pragma once

namespace scatter {

constexpr u32 CHUNK = 32;
constexpr u32 BATCH = 4;  // Updates that a thread loads at once.

// The key of an update that is dropped.
template <class Key> constexpr Key nowhere = ~Key(0);

// Finds the key of an update from its batch and its indices, one of each type in `Indices`.
template <class Key, class... Indices> struct Keys {
  u32 per_batch;
  struct { const void* indices; u64 size; } axes[sizeof...(Indices)];

  template <class Index> Key extended(Key key, u32 update, int axis) const {
    const u64 index = i64(static_cast<const Index*>(axes[axis].indices)[update]);
    const u64 size = axes[axis].size;
    return key == nowhere<Key> || index >= size ? nowhere<Key> : Key(key * size + index);
  }

  Key operator[](u32 update) const {
    Key key = update / per_batch;
    int axis = 0;
    ((key = extended<Indices>(key, update, axis++)), ...);
    return key;
  }
};

template <class Finder, class Key>
inline void store_keys(const Finder& finder, Key* keys, u32 count) {
  const u32 update = blockIdx.x * blockDim.x + threadIdx.x;
  if (update < count) keys[update] = finder[update];
}

// Updates in the order of their keys, each with its position among the updates.
template <class Key> struct Items {
  Key* keys;
  u32* positions;
};

// Combine into `sums` the updates of the items from `first` on that have its key, up to `end`.
template <class Op, int WIDTH, class Key, class T>
inline void reduce_piece(T (&sums)[WIDTH], Items<Key> items, u32 first, u32 end,
                         const T* updates, u64 columns) {
  const Key key = items.keys[first];
  for (u32 next = first; next < end && items.keys[next] == key; next += BATCH) {
    Vector<T, WIDTH> vectors[BATCH] = {};
    bool belongs[BATCH];
#pragma unroll
    for (u32 k = 0; k < BATCH; ++k) {
      const u32 item = min(next + k, end - 1), position = items.positions[item];
      belongs[k] = items.keys[item] == key && next + k < end;
      if (belongs[k]) vectors[k] = load<WIDTH>(updates + position * columns);
    }
#pragma unroll
    for (u32 k = 0; k < BATCH; ++k) {
#pragma unroll
      for (int i = 0; i < WIDTH; ++i)
        if (belongs[k]) sums[i] = Op::combine(sums[i], vectors[k].get(i));
    }
  }
}

// There is a thread for each vector of each item. Those at the start of a piece do its work.
// Every chunk leaves one item in `next_items`, and a row in `next_updates` unless it is dropped.
template <class Op, int WIDTH, class Key, class T>
inline void reduce_runs(T* out, Items<Key> items, const T* updates,
                        Items<Key> next_items, T* next_updates, u32 count, u64 columns,
                        T identity) {
  const u64 thread = u64(blockIdx.x) * blockDim.x + threadIdx.x, vectors = columns / WIDTH;
  if (thread >= count * vectors) return;
  const u32 first = thread / vectors, chunk = first / CHUNK;
  const u64 column = (thread - first * vectors) * WIDTH;
  const Key key = items.keys[first];
  const bool starts_run = first == 0 || items.keys[first - 1] != key;
  const bool starts_chunk = first % CHUNK == 0;
  if (starts_chunk && column == 0)
    next_items.keys[chunk] = starts_run ? nowhere<Key> : key, next_items.positions[chunk] = chunk;
  if (key == nowhere<Key> || !(starts_run || starts_chunk)) return;

  T* destination = (starts_run ? out + key * columns : next_updates + chunk * columns) + column;
  T sums[WIDTH];
  fill(sums, identity);
  if (starts_run) {
    const auto old = load<WIDTH>(destination);
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) sums[i] = old.get(i);
  }
  const u32 end = min(count, (chunk + 1) * CHUNK);
  reduce_piece<Op>(sums, items, first, end, updates + column, columns);
  store(destination, Vector<T, WIDTH>::of(sums));
}

}  // namespace scatter
