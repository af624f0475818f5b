// The epilogue of nearly every large matmul, without the loop in epilogue.h: (sum · row scale · column scale + bias),
// an activation, times a gate, and plus or times a matrix, to BF16. Any of them may be absent. The gate may be picked
// for each row through an index. A lane has eight columns, whose vectors it reads once.
// With QUANTIZING the result is codes, and a warp has the 256 columns of one run. Their factors take the gate's place.
#include "cuda/upcast.cuh"
#if QUANTIZING
#include "cuda/quantize_runs.cuh"
#endif

struct FastEpilogue {
  Matrix row_scale, column_scale, bias, gate, other;  // without data if absent
  Address gate_index = 0;
  int activation = FUNC_ADD;  // which is none
  bool multiplies, matches;

  FN bool in_chunks(const Matrix &m) { return m.colStride == 1 && m.data % 16 == 0 && m.stride % 8 == 0; }
  FN bool is_vector(const Matrix &m) { return in_chunks(m) && m.stride == 0 && !m.lookup; }
  FN bool is_gate(const Matrix &m) { return in_chunks(m) && (m.stride == 0 || m.lookup); }
  FN bool is_bf16_matrix(const Matrix &m) { return in_chunks(m) && m.type == TYPE_BF16 && !m.lookup; }
  FN bool is_column(const Matrix &m) { return m.colStride == 0 && m.type == TYPE_F32 && !m.lookup; }

  // If epilogue op i is `func` with an operand that suits, advances i and returns the operand.
  template <bool suits(const Matrix &)>
  FN Matrix take(USING int &i, int func) {
    if (i == args.epilogueOps) return {};
    const Matrix operand = args.epilogue[i].operand;
    if (args.epilogue[i].func != func || operand.type == NO_OPERAND || !suits(operand)) return {};
    i++;
    return operand;
  }

  __device__ __forceinline__ FastEpilogue(const Args &args) {
    int i = 0;
    const auto next_is = [&](int func) { return i < args.epilogueOps && args.epilogue[i].func == func; };
    row_scale = take<is_column>(PASS i, FUNC_MUL);
    column_scale = take<is_vector>(PASS i, FUNC_MUL);
    bias = take<is_vector>(PASS i, FUNC_ADD);
    if (next_is(FUNC_GELU) || next_is(FUNC_EXACT_GELU) || next_is(FUNC_SILU) || next_is(FUNC_SIGMOID)) activation = args.epilogue[i++].func;
    gate = QUANTIZING ? args.src[2] : take<is_gate>(PASS i, FUNC_MUL);
    if (!QUANTIZING && gate.lookup) gate_index = args.epilogue[i - 1].index;
    multiplies = next_is(FUNC_MUL);
    other = take<is_bf16_matrix>(PASS i, multiplies ? FUNC_MUL : FUNC_ADD);
    matches = QUANTIZING || (i == args.epilogueOps && is_bf16_matrix(args.dst));
  }
};

struct Chunk {
  vec4 low, high;
  __device__ Chunk(uvec4 h) : low(from_bf16s(make2u(h.x, h.y))), high(from_bf16s(make2u(h.z, h.w))) {}

  __device__ Chunk(const Matrix &vector, Index col, float absent) : low(splat(absent)), high(low) {
    if (vector.data && vector.type != TYPE_F32) {
      const uvec4 h = load128(POINTER(vector.data), col * 2);
      low = upcast4(vector.type, h.x, h.y), high = upcast4(vector.type, h.z, h.w);
    } else if (vector.data) {
      low = from_f32s(load128(POINTER(vector.data), col * 4)), high = from_f32s(load128(POINTER(vector.data), col * 4 + 16));
    }
  }
};

// The activations of epilogue.h, without the tests for subnormal numbers. -2.302 is -1.596·log2(e).
FN float fast_gelu(float x) { return x * fast_reciprocal(1 + fast_exp2(x * (-2.30220819f - 0.102943240f * x * x))); }
// Twice that, in fewer instructions. Its error of up to 2^-11 of x is less than that of 8-bit codes.
FN float twice_gelu(float x) { return x + x * fast_tanh(x * (0.797884561f + 0.0356774081f * x * x)); }
FN float fast_sigmoid(float x) { return fast_reciprocal(1 + fast_exp2(x * -1.44269504f)); }
FN float fast_silu(float x) { return x * fast_sigmoid(x); }

struct EpilogueColumns {
  int col, gate_row = 0;  // the row of its table that the gate holds
  Chunk scale, bias, gate;

  __device__ EpilogueColumns(const FastEpilogue &s, int col) : col(col), scale(s.column_scale, col, 1), bias(s.bias, col, 0), gate(s.gate, col, 1) {
    if (QUANTIZING && s.activation == FUNC_GELU) gate.low = gate.low * 0.5f, gate.high = gate.high * 0.5f;
  }

  // Runs the epilogue on up to eight consecutive rows, whose BF16 sums lie `pitch` bytes apart in shared memory.
  __device__ __forceinline__ void run_epilogue(USING const FastEpilogue &s, Index row, int count, int from, int pitch) {
    ROLLED while (count > 0) {
      const int alike = s.gate_index ? follow_gate(s, row, count) : count;
      run_rows(PASS s, row, alike, from, pitch);
      row += alike, from += alike * pitch, count -= alike;
    }
  }

  // Loads the first row's gate, and counts the rows from there on that have the same.
  __device__ __forceinline__ int follow_gate(const FastEpilogue &s, Index row, int count) {
    int picks[8];
    UNROLL for (int i = 0; i < 8; i++) picks[i] = INT(look_up(POINTER(s.gate_index), row + min(i, count - 1), s.gate.lookup));
    UNROLL for (int i = 7; i > 0; i--) count = picks[i] == picks[0] ? count : min(count, i);
    if (picks[0] != gate_row) {
      gate_row = picks[0];
      gate = Chunk(s.gate, gate_row * s.gate.stride + col, 1);
    }
    return count;
  }

  // Each stage takes all rows with no branch between them, since few warps are there to hide one another's latency.
  __device__ __forceinline__ void run_rows(USING const FastEpilogue &s, Index row, int count, int from, int pitch) {
#define EVERY_ROW UNROLL for (int i = 0; i < 8; i++)
    uvec4 other[8] = {};
    float row_scale[8];
    EVERY_ROW row_scale[i] = 1;
    if (s.row_scale.data) {
      const Ptr first = POINTER(s.row_scale.data) + row * s.row_scale.stride * 4;
      EVERY_ROW if (i < count) row_scale[i] = float_of(load32(first, i * s.row_scale.stride * 4));
    }
    if (s.other.data) {
      const Ptr first = POINTER(s.other.data) + (row * s.other.stride + col) * 2;
      EVERY_ROW if (i < count) other[i] = load128(first, i * s.other.stride * 2);
    }
    vec4 low[8], high[8];
    EVERY_ROW {
      const Chunk c(*(uvec4 *)(shared_memory + from + min(i, count - 1) * pitch));
      low[i] = c.low * row_scale[i] * scale.low + bias.low, high[i] = c.high * row_scale[i] * scale.high + bias.high;
    }
    if (QUANTIZING && s.activation == FUNC_GELU) {
      EVERY_ROW low[i] = EACH(twice_gelu, low[i]), high[i] = EACH(twice_gelu, high[i]);
    } else if (s.activation == FUNC_GELU) {
      EVERY_ROW low[i] = EACH(fast_gelu, low[i]), high[i] = EACH(fast_gelu, high[i]);
    } else if (s.activation == FUNC_SILU) {
      EVERY_ROW low[i] = EACH(fast_silu, low[i]), high[i] = EACH(fast_silu, high[i]);
    } else if (s.activation == FUNC_SIGMOID) {
      EVERY_ROW low[i] = EACH(fast_sigmoid, low[i]), high[i] = EACH(fast_sigmoid, high[i]);
    } else if (!QUANTIZING && s.activation == FUNC_EXACT_GELU) {
      EVERY_ROW low[i] = EACH(exact_gelu, low[i]), high[i] = EACH(exact_gelu, high[i]);
    }
#if QUANTIZING  // the rows go back to shared memory, from where other lanes take them
    if (s.multiplies) EVERY_ROW low[i] = low[i] * Chunk(other[i]).low, high[i] = high[i] * Chunk(other[i]).high;
    EVERY_ROW {
      const uvec2 a = to_bf16s(low[i] * gate.low), b = to_bf16s(high[i] * gate.high);
      *(uvec4 *)(shared_memory + from + i * pitch) = make4u(a.x, a.y, b.x, b.y);
    }
    __syncwarp();
    const int lane = fresh_lane(), own = from - lane * 16 + (lane >> 2) * pitch;
    uvec4 chunks[8];
    UNROLL for (int i = 0; i < 8; i++) chunks[i] = *(uvec4 *)(shared_memory + own + column_in_run(lane, i) * 2);
    quantize_run(PASS chunks, lane, row + (lane >> 2), col >> 8, INT(args.cols), lane >> 2 < count);
#else
    if (s.multiplies) {
      EVERY_ROW low[i] = low[i] * gate.low * Chunk(other[i]).low, high[i] = high[i] * gate.high * Chunk(other[i]).high;
    } else if (s.gate.data || s.other.data) {
      EVERY_ROW low[i] = low[i] * gate.low + Chunk(other[i]).low, high[i] = high[i] * gate.high + Chunk(other[i]).high;
    }
    const Ptr first = POINTER(args.dst.data) + (row * args.cols + col) * 2;
    EVERY_ROW {
      const uvec2 a = to_bf16s(low[i]), b = to_bf16s(high[i]);
      if (i < count) store128(first, i * args.cols * 2, make4u(a.x, a.y, b.x, b.y));
    }
#endif
  }
};
