// What all matmul kernels share: the order of their tiles, and how a convolution reads its input as the rows
// of a matrix [voxels, taps · channels] that is never stored (implicit im2col).

STRUCT(Tile) {
  Index row;
  int col;
};

// Groups go down a band of tiles before they move right, so that those running together share cached operands.
FN Tile tile_of(USING int group) {
  int across = INT((args.cols + TILE_COLS - 1) / TILE_COLS);
  int first = group / (16 * across) * 16;
  int height = min(16, args.groups / across - first);
  int inside = group - first * across;
  Tile tile;
  tile.row = INDEX(first + inside % height) * TILE_ROWS;
  tile.col = inside / height * TILE_COLS;
  return tile;
}

// A position in time, rows and columns, with a channel.
STRUCT(Voxel) {
  int t, y, x, channel;
};

// Where the kernel's first tap lies in the input, for a row of the output.
FN Voxel origin_of(USING Index row) {
  Index line = row / args.outputSize[2];
  Voxel at;
  at.t = INT(line / args.outputSize[1]) * args.stride[0] - args.before[0];
  at.y = INT(line % args.outputSize[1]) * args.stride[1] - args.before[1];
  at.x = INT(row - line * args.outputSize[2]) * args.stride[2] - args.before[2];
  at.channel = 0;
  return at;
}

// Moves a position in the kernel on by some channels, carrying into the next taps.
FN Voxel advanced(USING Voxel tap, int channels) {
  tap.channel += channels;
  while (tap.channel >= args.inputSize[3]) {
    tap.channel -= args.inputSize[3];
    tap.x++;
    if (tap.x == args.kernelSize[2]) {
      tap.x = 0;
      tap.y++;
      if (tap.y == args.kernelSize[1]) {
        tap.y = 0;
        tap.t++;
      }
    }
  }
  return tap;
}

FN Voxel first_tap(USING int channels) {
  Voxel tap;
  tap.t = tap.y = tap.x = tap.channel = 0;
  return advanced(PASS tap, channels);
}

// The number of the input value under a tap, or -1 in the zero padding and past the last tap.
FN Index under_tap(USING Voxel origin, Voxel tap) {
  int t = origin.t + tap.t * args.dilation[0];
  int y = origin.y + tap.y * args.dilation[1];
  int x = origin.x + tap.x * args.dilation[2];
  if (args.before[3] != 0) t = max(0, min(t, args.inputSize[0] - 1));
  bool inside = UINT(t) < UINT(args.inputSize[0]) && UINT(y) < UINT(args.inputSize[1]) &&
                UINT(x) < UINT(args.inputSize[2]) && tap.t < args.kernelSize[0];
  return inside ? (INDEX(t * args.inputSize[1] + y) * args.inputSize[2] + x) * args.inputSize[3] + tap.channel : INDEX(-1);
}
