/* The average of a whole image. A work group takes COLUMNS quads, and shares out the pixels SPLIT ways. */

KERNEL run(TENSORS) {
  const uint thread = get_local_id(0), group = get_group_id(0), groups = CEIL(OQ, COLUMNS);
  const int image = group / groups, quad = group % groups * COLUMNS + thread % COLUMNS;
  local float4 sums[THREADS];

  float4 sum = 0;
  if (quad < OQ) {
    for (int pixel = thread / COLUMNS; pixel < IH * IW; pixel += SPLIT)
      sum += load(x, image * IH * IW + pixel, quad);
  }
  sums[thread] = sum;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (thread < COLUMNS && quad < OQ) {
    for (int share = 1; share < SPLIT; share++) sum += sums[share * COLUMNS + thread];
    finish(y, operand, image, quad, sum * (1.0f / (IH * IW)));
  }
}
