/* Resizing. The host works out, for each row and then each column of the result, the two source rows or
   columns that it lies between and how far along: (first, second, fraction, unused). */

KERNEL run(TENSORS, global const float4 *restrict between) {
  const uint quad = (uint)get_global_id(0) % OQ, pixel = (uint)get_global_id(0) / OQ;
  if (pixel >= BATCH * OH * OW) return;
  const float4 row = between[pixel / OW % OH], column = between[OH + pixel % OW];
  const int image = pixel / (OH * OW), left = column.x, right = column.y;
  const int above = (image * IH + (int)row.x) * IW, below = (image * IH + (int)row.y) * IW;

  float4 v = load(x, above + left, quad);
#if BILINEAR
  v = mix(mix(v, load(x, above + right, quad), column.z),
          mix(load(x, below + left, quad), load(x, below + right, quad), column.z), row.z);
#endif
  finish(y, operand, pixel, quad, v);
}
