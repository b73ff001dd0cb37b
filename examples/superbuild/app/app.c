/* Prints something from each of the five libraries. */
#include <cJSON.h>
#include <fribidi.h>
#include <ogg/ogg.h>
#include <png.h>
#include <stdio.h>
#include <zlib.h>

int main(void) {
  oggpack_buffer bits;
  oggpack_writeinit(&bits);
  oggpack_write(&bits, 5, 11);

  cJSON *report = cJSON_CreateObject();
  cJSON_AddStringToObject(report, "zlib", zlibVersion());
  cJSON_AddStringToObject(report, "png", png_get_libpng_ver(NULL));
  cJSON_AddNumberToObject(report, "ogg bits", oggpack_bits(&bits));
  cJSON_AddBoolToObject(report, "alef is right to left", FRIBIDI_IS_RTL(fribidi_get_bidi_type(0x5d0)));
  puts(cJSON_PrintUnformatted(report));
}
