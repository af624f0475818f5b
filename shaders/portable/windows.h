// The geometry of neighborhood attention. src: queries, keys and values, each dense [frames, rows, columns, heads, size].
// args has the grids of the queries (outputSize) and of the keys (inputSize), the window (kernelSize), and where the
// first query lies among the keys (before). A group takes one head of a tile of queries.

// The first key of a query's window along an axis. A query past the grid's end stands for the last one.
#define WINDOW_START(axis, query) \
  max(0, min(args.before[axis] + min(query, args.outputSize[axis] - 1) - args.kernelSize[axis] / 2, args.inputSize[axis] - args.kernelSize[axis]))
#define IN_WINDOW(axis, key, start) (UINT((key) - (start)) < UINT(args.kernelSize[axis]))

STRUCT(Tile) {
  int head;
  int frame, row, col;              // of its first query
  int key_frame, key_row, key_col;  // of the box of keys that its windows cover
  int frames, rows, cols;           // of that box
};

// Frames count fastest, so that the groups that run together share the most keys.
FN Tile tile_of(USING int group) {
  int deep = (args.outputSize[0] + QUERY_FRAMES - 1) / QUERY_FRAMES;
  int high = (args.outputSize[1] + QUERY_ROWS - 1) / QUERY_ROWS;
  int wide = (args.outputSize[2] + QUERY_COLS - 1) / QUERY_COLS;
  Tile t;
  t.frame = group % deep * QUERY_FRAMES;
  t.col = group / deep % wide * QUERY_COLS;
  t.row = group / deep / wide % high * QUERY_ROWS;
  t.head = group / deep / wide / high;
  t.key_frame = WINDOW_START(0, t.frame);
  t.key_row = WINDOW_START(1, t.row);
  t.key_col = WINDOW_START(2, t.col);
  t.frames = WINDOW_START(0, t.frame + QUERY_FRAMES - 1) + args.kernelSize[0] - t.key_frame;
  t.rows = WINDOW_START(1, t.row + QUERY_ROWS - 1) + args.kernelSize[1] - t.key_row;
  t.cols = WINDOW_START(2, t.col + QUERY_COLS - 1) + args.kernelSize[2] - t.key_col;
  return t;
}

// The row of a query's head in the queries and in the result. Again a query past the grid stands for the last one.
FN Index query_row(USING int frame, int row, int col, int head) {
  Index rows = INDEX(min(frame, args.outputSize[0] - 1)) * args.outputSize[1] + min(row, args.outputSize[1] - 1);
  return (rows * args.outputSize[2] + min(col, args.outputSize[2] - 1)) * args.heads + head;
}
