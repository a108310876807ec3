// TfextDrawSteps turns random integers into the steps of a program. `draw_steps` in augment.py
// explains its inputs. The fallback takes two dozen graph ops, which cost more than most steps do.
#include <math.h>

#include "augment.h"

enum { WIDTH = 1 + NUM_VALUES, NUM_TERMS = 9 };
// What each of a step's five random integers decides.
enum { CHANCE, PICK, DRAW, Y, X, NUM_WORDS };

// With the probability `p`, a step is one of `count` forms, which lie `stride` apart.
typedef struct {
  double first, count, stride, p;
} Choice;

static const char *draw_steps(Call *call) {
  const Tensor *words = &call->inputs[0], *forms = &call->inputs[1];
  const Tensor *choices = &call->inputs[2], *size = &call->inputs[3];
  int64_t count = choices->count / 4;
  REQUIRE(words->count == NUM_WORDS * count && size->count == 2, "each step takes five words");
  double *out = call_output(call, TF_DOUBLE, 2, (int64_t[]){count, WIDTH});
  REQUIRE(out, OUT_OF_MEMORY);
  double height = ((const int32_t *)size->data)[0], width = ((const int32_t *)size->data)[1];
  for (int64_t step = 0; step < count; step++) {
    double uniform[NUM_WORDS];
    for (int i = 0; i < NUM_WORDS; i++)
      uniform[i] =
          ((((const int64_t *)words->data)[i * count + step] & ((1ll << 52) - 1)) + 0.5) * 0x1p-52;
    Choice choice = ((const Choice *)choices->data)[step];
    double row = uniform[CHANCE] < choice.p
                     ? choice.first + floor(uniform[PICK] * choice.count) * choice.stride
                     : 0;
    REQUIRE(row >= 0 && row < forms->count / (WIDTH * NUM_TERMS), "no such form");
    // In the order of Term in instructions.py.
    const double terms[NUM_TERMS] = {1,
                                     uniform[DRAW],
                                     height,
                                     width,
                                     height * width,
                                     floor(uniform[Y] * height),
                                     floor(uniform[X] * width),
                                     MIN(height / 224, 1),
                                     MIN(width / 224, 1)};
    const double *slope = (const double *)forms->data + (int64_t)row * WIDTH * NUM_TERMS;
    for (int value = 0; value < WIDTH; value++, out++) {
      *out = 0;
      for (int term = 0; term < NUM_TERMS; term++) *out += *slope++ * terms[term];
    }
  }
  return NULL;
}

REGISTER(draw_steps, .name = "TfextDrawSteps",
         .inputs = {"words: int64", "forms: double", "choices: double", "size: int32"},
         .outputs = {"steps: double"})
