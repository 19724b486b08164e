/* The two ends of Winograd's F(4 × 4, 3 × 3), at the points 0, ±NEAR, ±FAR and infinity. Those in
   packing.py leave less than half the rounding error of the usual 1 and 2.

   Going in, each 6 × 6 patch of the source becomes one pixel in each of 36 planes. conv.cl multiplies
   every plane by its own weights. Coming out, those 36 pixels become 4 × 4 of the result.
   A thread takes one quad of one patch. */

#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

#if INWARD
#define PATCHES (OH * OW)

INLINE void transform(float4 *d, int step) {
  const float4 d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step], d4 = d[4 * step];
  const float4 near_even = d4 - FAR2 * d2, near_odd = d3 - FAR2 * d1;
  const float4 far_even = d4 - NEAR2 * d2, far_odd = d3 - NEAR2 * d1;
  d[0] = NEAR2 * FAR2 * d0 - (NEAR2 + FAR2) * d2 + d4;
  d[step] = near_even + NEAR * near_odd;
  d[2 * step] = near_even - NEAR * near_odd;
  d[3 * step] = far_even + FAR * far_odd;
  d[4 * step] = far_even - FAR * far_odd;
  d[5 * step] = NEAR2 * FAR2 * d1 - (NEAR2 + FAR2) * d3 + d[5 * step];
}

KERNEL run(TENSORS) {
  const uint quad = (uint)get_global_id(0) % OQ, patch = (uint)get_global_id(0) / OQ;
  if (patch >= BATCH * PATCHES) return;
  const Corner corner = corner_of(patch);
  float4 d[36];
  UNROLLED(i, 6) UNROLLED(j, 6) d[i * 6 + j] = convert_float4(tap(x, corner, i, j, quad, false));
  UNROLLED(i, 6) transform(d + i * 6, 1);
  UNROLLED(j, 6) transform(d + j, 6);
  UNROLLED(plane, 36) store(y, plane * BATCH * PATCHES + patch, quad, d[plane]);
}

#else
#define PATCHES (IH * IW)

INLINE void transform(float4 *m, int step) {
  const float4 near_sum = m[step] + m[2 * step], near_gap = m[step] - m[2 * step];
  const float4 far_sum = m[3 * step] + m[4 * step], far_gap = m[3 * step] - m[4 * step];
  m[0] += near_sum + far_sum;
  m[step] = NEAR * near_gap + FAR * far_gap;
  m[2 * step] = NEAR2 * near_sum + FAR2 * far_sum;
  m[3 * step] = NEAR2 * NEAR * near_gap + FAR2 * FAR * far_gap + m[5 * step];
}

KERNEL run(TENSORS, Bias restrict bias) {
  const uint quad = (uint)get_global_id(0) % OQ, patch = (uint)get_global_id(0) / OQ;
  if (patch >= BATCH * PATCHES) return;
  const int image = patch / PATCHES, top = patch / IW % IH * 4, left = patch % IW * 4;
  float4 m[36];
  UNROLLED(plane, 36) m[plane] = load(x, plane * BATCH * PATCHES + patch, quad);
  UNROLLED(j, 6) transform(m + j, 6);
  UNROLLED(i, 4) transform(m + i * 6, 1);
  UNROLLED(i, 4) UNROLLED(j, 4) {
    if (top + i < OH && left + j < OW)
      finish(y, operand, (image * OH + top + i) * OW + left + j, quad, m[i * 6 + j] + bias[quad]);
  }
}
#endif
