/* Turns an image's bytes into a model's input. The pairs of scale and offset repeat every `period` values. */

kernel void run(global const uchar *restrict pixels, global float *restrict input,
                global const float2 *restrict scaling, uint period, uint size) {
  const uint first = get_global_id(0) * 4;
  if (first + 4 <= size) {
    const float8 pairs = vload8(0, (global const float *)(scaling + first % period));
    ((global float4 *)input)[first / 4] =
        convert_float4(((global const uchar4 *)pixels)[first / 4]) * pairs.even + pairs.odd;
  } else {
    for (uint i = first; i < size; i++) input[i] = pixels[i] * scaling[i % period].x + scaling[i % period].y;
  }
}
