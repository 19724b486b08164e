/* What every kernel shares: reading and writing tensors, and sliding a window over one.

   Tensors are NHWC. Kernels work on quads, four channels of one pixel, as real numbers whatever the
   storage. The build constants that sources.py puts in front of this file are:

     X_, R_, Y_   the source, the extra operand and the result, each with TYPE, CHANNELS, SCALE and ZERO
     Y_PITCH, Y_OFFSET           the result's place among the channels of a concatenation
     BATCH, IH, IW, OH, OW       the sizes of the source and the result
     KH, KW, SH, SW, DH, DW      the window's size, stride and dilation
     TOP, LEFT                   the padding before the first pixel
     FINISH       statements that turn the sum v, and the operand r, into the result
     THREADS      the size of a work group
*/

/* Conditions on build constants are how unneeded checks drop out. */
#pragma clang diagnostic ignored "-Wconstant-logical-operand"

#if HALF
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half4 real4;
#define to_real4 convert_half4
#else
typedef float4 real4;
#define to_real4 convert_float4
#endif

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define CEIL(a, b) (((a) + (b) - 1) / (b))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define INLINE static inline __attribute__((always_inline))
#define KERNEL kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

#define OQ CEIL(Y_CHANNELS, 4)

typedef global const X_TYPE *Source;
typedef global const R_TYPE *Operand;
typedef global Y_TYPE *Result;
typedef global const real4 *Weights;
typedef global const float4 *Bias;
#define TENSORS Source restrict x, Operand restrict operand, Result restrict y

/* Lanes past the last channel repeat it: they meet zero weights, or are never stored. */
#define DEFINE_LOAD(name, T, REPEAT)                                                          \
  INLINE float4 name(global const T##_TYPE *tensor, int pixel, int quad) {                    \
    float4 v;                                                                                 \
    if (T##_CHANNELS % 4 == 0 && REPEAT == 1) {                                               \
      global const JOIN(T##_TYPE, 4) *quads = (global const JOIN(T##_TYPE, 4) *)tensor;       \
      v = convert_float4(quads[pixel * (T##_CHANNELS / 4) + quad]);                           \
    } else {                                                                                  \
      global const T##_TYPE *row = tensor + pixel * T##_CHANNELS;                             \
      int first = T##_CHANNELS * REPEAT <= 4 ? 0 : quad * 4;                                  \
      int4 c = min((first + (int4)(0, 1, 2, 3)) / REPEAT, (int4)(T##_CHANNELS - 1));          \
      v = (float4)((float)row[c.x], (float)row[c.y], (float)row[c.z], (float)row[c.w]);       \
    }                                                                                         \
    return sizeof(T##_TYPE) == 1 ? (v - T##_ZERO) * T##_SCALE : v;                            \
  }

/* A depthwise convolution reads each channel MULTIPLIER times. */
DEFINE_LOAD(load, X, MULTIPLIER)
DEFINE_LOAD(load_operand, R, 1)

INLINE void store(Result y, int pixel, int quad, float4 v) {
#if Y_QUANTISED
  JOIN(Y_TYPE, 4) stored = JOIN(JOIN(convert_, Y_TYPE), 4_sat)(round(v * (1 / Y_SCALE)) + Y_ZERO);
#else
  JOIN(Y_TYPE, 4) stored = JOIN(JOIN(convert_, Y_TYPE), 4)(v);
#endif
  if ((Y_CHANNELS | Y_PITCH | Y_OFFSET) % 4 == 0) {
    ((global JOIN(Y_TYPE, 4) *)y)[pixel * (Y_PITCH / 4) + Y_OFFSET / 4 + quad] = stored;
  } else {
    global Y_TYPE *at = y + pixel * Y_PITCH + Y_OFFSET + quad * 4;
    int left = Y_CHANNELS - quad * 4;
    at[0] = stored.x;
    if (left > 1) at[1] = stored.y;
    if (left > 2) at[2] = stored.z;
    if (left > 3) at[3] = stored.w;
  }
}

/* The operand that goes with a quad of the result. One of its pixels serves R_EVERY in a row. */
INLINE float4 operand_at(Operand operand, uint pixel, int quad) {
#if R_PIXELS == 0
  return 0;
#elif R_PIXELS == BATCH * OH * OW
  return load_operand(operand, pixel, quad);
#else
  return load_operand(operand, pixel / R_EVERY % R_PIXELS, quad);
#endif
}

INLINE float4 finished(float4 v, float4 r) {
  FINISH;
  return v;
}

INLINE void finish(Result y, Operand operand, int pixel, int quad, float4 v) {
  store(y, pixel, quad, finished(v, operand_at(operand, pixel, quad)));
}

/* Where the window of a result's pixel starts in the source. It may start in the padding. */
typedef struct {
  int pixel, y, x;
} Corner;

INLINE Corner corner_at(int image, int oy, int ox) {
  Corner corner = {0, oy * SH - TOP, ox * SW - LEFT};
  corner.pixel = (image * IH + corner.y) * IW + corner.x;
  return corner;
}

INLINE Corner corner_of(uint pixel) {
  Corner same = {pixel, 0, 0};
  if (KH * KW * SH * SW == 1 && IH == OH && IW == OW) return same;
  return corner_at(pixel / (OH * OW), pixel / OW % OH, pixel % OW);
}

#define PADS_ROWS (TOP > 0 || (OH - 1) * SH + (KH - 1) * DH >= IH)
#define PADS_COLUMNS (LEFT > 0 || (OW - 1) * SW + (KW - 1) * DW >= IW)

/* What the three kinds of window do with each pixel under them. Padding counts as zero, unless
   SKIPS_PADDING says that it does not count at all. */
#define DEPTHWISE 1
#define AVERAGE 2
#define MAXIMUM 3
#define NOTHING (WINDOW == MAXIMUM ? -INFINITY : 0.0f)
#define PADDING (SKIPS_PADDING ? NOTHING : 0.0f)

/* `ragged` is for tiles that hang over the result's edge, and so over the source's. */
INLINE real4 tap(Source x, Corner corner, int ky, int kx, int quad, bool ragged) {
  bool inside = (!(PADS_ROWS || ragged) || (uint)(corner.y + ky * DH) < IH) &
                (!(PADS_COLUMNS || ragged) || (uint)(corner.x + kx * DW) < IW);
  real4 v = to_real4((float4)PADDING);
  if (inside) v = to_real4(load(x, corner.pixel + ky * DH * IW + kx * DW, quad));
  return v;
}

/* Averages add up in float, as a large window would overflow a half. */
#if WINDOW == DEPTHWISE
typedef real4 Gathered;
#define GATHER(sum, v, weight) sum += (v) * (weight)
#elif WINDOW == AVERAGE
typedef float4 Gathered;
#define GATHER(sum, v, weight) sum += convert_float4(v)
#else
typedef float4 Gathered;
#define GATHER(sum, v, weight) sum = KH * KW == 1 ? convert_float4(v) : fmax(sum, convert_float4(v))
#endif

INLINE float4 window_result(Gathered sum, Corner corner, Bias bias, int quad) {
  float4 v = convert_float4(sum);
  if (WINDOW == DEPTHWISE) return v + bias[quad];
  if (WINDOW == MAXIMUM) return v;
  if (!SKIPS_PADDING || !(PADS_ROWS || PADS_COLUMNS)) return v * (1.0f / (KH * KW));
  int rows = min(corner.y + KH, IH) - max(corner.y, 0), columns = min(corner.x + KW, IW) - max(corner.x, 0);
  return v / (float)(rows * columns);
}

#if KH * KW <= 49
#define OVER_WINDOW UNROLLED
#else
#define OVER_WINDOW(i, count) for (int i = 0; i < (count); i++)
#endif
