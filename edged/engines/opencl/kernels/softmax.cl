/* Softmax over the channels. A work group takes ROWS pixels, and shares out each one's quads SPLIT ways. */

INLINE float4 logits(Source x, int pixel, int quad) {
  const int4 channel = quad * 4 + (int4)(0, 1, 2, 3);
  return select((float4)-INFINITY, load(x, pixel, quad) * BETA, channel < X_CHANNELS);
}

KERNEL run(TENSORS) {
  const uint thread = get_local_id(0), share = thread % SPLIT, first = thread - share;
  const int wanted = get_global_id(0) / SPLIT, pixel = min(wanted, BATCH * OH * OW - 1);
  local float peaks[THREADS], totals[THREADS];

  float4 v = -INFINITY;
  for (int quad = share; quad < OQ; quad += SPLIT) v = fmax(v, logits(x, pixel, quad));
  peaks[thread] = fmax(fmax(v.x, v.y), fmax(v.z, v.w));
  barrier(CLK_LOCAL_MEM_FENCE);
  float peak = -INFINITY;
  for (int other = 0; other < SPLIT; other++) peak = fmax(peak, peaks[first + other]);

  v = 0;
  for (int quad = share; quad < OQ; quad += SPLIT) v += exp(logits(x, pixel, quad) - peak);
  totals[thread] = v.x + v.y + v.z + v.w;
  barrier(CLK_LOCAL_MEM_FENCE);
  float total = 0;
  for (int other = 0; other < SPLIT; other++) total += totals[first + other];

  if (wanted == pixel)
    for (int quad = share; quad < OQ; quad += SPLIT)
      finish(y, operand, pixel, quad, exp(logits(x, pixel, quad) - peak) / total);
}
