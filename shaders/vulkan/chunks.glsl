// Shared memory as chunks of 16 bytes, each ITEMS of `scratch`.
#if ITEMS == 2
void share(int at, uvec4 chunk) { scratch[2 * at] = chunk.xy, scratch[2 * at + 1] = chunk.zw; }
uvec4 shared_chunk(int at) { return uvec4(scratch[2 * at], scratch[2 * at + 1]); }
#define SHARED_WORD(at, word) scratch[2 * (at) + ((word) >> 1)][(word) & 1]
#else
void share(int at, uvec4 chunk) { scratch[at] = SCRATCH_TYPE(chunk); }
uvec4 shared_chunk(int at) { return uvec4(scratch[at]); }
#define SHARED_WORD(at, word) scratch[at][word]
#endif
