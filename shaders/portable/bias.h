// Attention's additive biases, for the kernels that are compiled with BIASED. They are src[3] and on, each
// [queries, heads, keys]. A padding mask is one of them.

// The value of src[i] for a score. Tiles reach past the last query and key, whose values are then read again.
FN float bias_at(USING int i, int query, int head, int key) {
  int last_query = INT(args.rows / args.heads) - 1;
  Index at = INDEX(min(query, last_query)) * args.src[i].stride + head * args.axes[i].from + min(key, INT(args.depth) - 1);
  return read1(POINTER(args.src[i].data), args.src[i].type, at);
}

// Replaces a biased score that hides its key, which may be -infinity, by the kernels' finite MASKED.
FN float masked_if_hidden(float score) { return score <= MASKING_BIAS ? MASKED : score; }

FN float with_biases(USING float score, int query, int head, int key) {
  ROLLED for (int i = 3; i < 3 + args.biasCount; i++) score += bias_at(PASS i, query, head, key);
  return masked_if_hidden(score);
}

// While all of a query's keys so far are masked, MASKED is also its maximum, and exp(score - maximum) would be 1.
FN float zero_if_masked(float weight, float score) { return score == MASKED ? 0.0f : weight; }

// The softmax's denominator. A query that sees no key has the total 0, and its result is to be zeros and not NaNs.
FN float nonzero(float total) { return total == 0.0f ? 1.0f : total; }
