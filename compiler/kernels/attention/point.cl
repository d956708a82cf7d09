// The coordinates that attention's generated functions take. Each reads only those that it needs, so the rest
// cost nothing.

typedef struct {
  index_t batch, kv_head, head, query, key, element, page, slot, last_head, last_query, last_key;
  // Zero, or a constant by which `key` lies past an even one. Two keys' loads can then be seen to be one.
  int column;
} Point;

// A group is one head of k and v in one batch, with the heads of q that read it.
INLINE Point group_at(index_t group) {
  Point at = {0};
  at.kv_head = take_digit(&group, KV_HEADS);
  at.batch = group;
  return at;
}

// A group's rows are its queries, each with all of its heads. So a tile reads its keys once for all heads,
// and a few queries still fill it.
INLINE Point pair_at(Point group, index_t row, index_t key) {
  group.head = group.kv_head * GROUP + take_digit(&row, GROUP);
  group.query = row;
  group.key = key;
  return group;
}

#define LARGER(a, b) ((a) > (b) ? (a) : (b))
