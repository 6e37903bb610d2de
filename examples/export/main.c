// Calls the softmax of examples/tour.py from C. From an empty folder:
//
//     despina export ../examples/tour.py:softmax -t cpu -o kernels -s '*fp32, *fp32, i32, BLOCK=8'
//     cc -O2 -I. ../examples/export/main.c kernels.c -pthread -lm && ./a.out

#include <stdio.h>

#include "kernels.h"

enum { kRows = 2, kColumns = 3 };

int main(void) {
  const float x[kRows][kColumns] = {{0, 0, 0}, {1, 2, 3}};
  float out[kRows][kColumns];
  const int status = kernels_softmax(kRows, 1, 1, out[0], x[0], kColumns);
  if (status != 0) {
    fprintf(stderr, "the launch failed with %d\n", status);
    return 1;
  }
  for (int row = 0; row < kRows; ++row) {
    printf("%.3f %.3f %.3f\n", out[row][0], out[row][1], out[row][2]);
  }
  return 0;
}
